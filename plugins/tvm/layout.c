/* Values cross between Galop and TVM as they are. This file compiles only if that is sound. */
#include <tvm/ffi/extra/c_env_api.h>

#include "abi.h"

#include <galop/tensor.h>

#define SAME(ours, theirs) _Static_assert((size_t)(ours) == (size_t)(theirs), #ours)

#define FIELD_SIZE(type, field) sizeof(__typeof__(((type *)NULL)->field))
#define FIELD_AT(start, ours, our_field, theirs, their_field)                                      \
  SAME(offsetof(ours, our_field), (start) + offsetof(theirs, their_field));                        \
  SAME(FIELD_SIZE(ours, our_field), FIELD_SIZE(theirs, their_field))
#define FIELD(...) FIELD_AT(0, __VA_ARGS__)
#define BODY_FIELD(...) FIELD_AT(sizeof(TVMFFIObject), __VA_ARGS__)

SAME(ABI_MAJOR, TVM_FFI_VERSION_MAJOR);
SAME(ABI_MINOR, TVM_FFI_VERSION_MINOR);

SAME(GALOP_TYPE_NONE, kTVMFFINone);
SAME(GALOP_TYPE_INT, kTVMFFIInt);
SAME(GALOP_TYPE_BOOL, kTVMFFIBool);
SAME(GALOP_TYPE_FLOAT, kTVMFFIFloat);
SAME(GALOP_TYPE_POINTER, kTVMFFIOpaquePtr);
SAME(GALOP_TYPE_DTYPE, kTVMFFIDataType);
SAME(GALOP_TYPE_DEVICE, kTVMFFIDevice);
SAME(GALOP_TYPE_BORROWED_TENSOR, kTVMFFIDLTensorPtr);
SAME(GALOP_TYPE_BORROWED_STRING, kTVMFFIRawStr);
SAME(GALOP_TYPE_BORROWED_BYTES, kTVMFFIByteArrayPtr);
SAME(GALOP_TYPE_SMALL_STRING, kTVMFFISmallStr);
SAME(GALOP_TYPE_SMALL_BYTES, kTVMFFISmallBytes);
SAME(GALOP_TYPE_OBJECT, kTVMFFIStaticObjectBegin);
SAME(GALOP_TYPE_OBJECT, kTVMFFIObject);
SAME(GALOP_TYPE_STRING, kTVMFFIStr);
SAME(GALOP_TYPE_BYTES, kTVMFFIBytes);
SAME(GALOP_TYPE_FUNCTION, kTVMFFIFunction);
SAME(GALOP_TYPE_SHAPE, kTVMFFIShape);
SAME(GALOP_TYPE_TENSOR, kTVMFFITensor);
SAME(GALOP_TYPE_ARRAY, kTVMFFIArray);
SAME(TVM_TYPE_MODULE, kTVMFFIModule);

SAME(sizeof(galop_value_t), sizeof(TVMFFIAny));
FIELD(galop_value_t, type, TVMFFIAny, type_index);
FIELD(galop_value_t, small_size, TVMFFIAny, small_str_len);
FIELD(galop_value_t, as, TVMFFIAny, v_int64);

SAME(sizeof(galop_object_t), sizeof(TVMFFIObject));
FIELD(galop_object_t, counts, TVMFFIObject, combined_ref_count);
FIELD(galop_object_t, type, TVMFFIObject, type_index);
FIELD(galop_object_t, deleter, TVMFFIObject, deleter);

SAME(sizeof(galop_bytes_t), sizeof(TVMFFIByteArray));
FIELD(galop_bytes_t, data, TVMFFIByteArray, data);
FIELD(galop_bytes_t, size, TVMFFIByteArray, size);

BODY_FIELD(galop_shape_t, dims, TVMFFIShapeCell, data);
BODY_FIELD(galop_shape_t, ndim, TVMFFIShapeCell, size);
BODY_FIELD(galop_array_t, items, TVMFFISeqCell, data);
BODY_FIELD(galop_array_t, size, TVMFFISeqCell, size);
BODY_FIELD(tvm_error_t, kind, TVMFFIErrorCell, kind);
BODY_FIELD(tvm_error_t, message, TVMFFIErrorCell, message);
SAME(offsetof(galop_tensor_t, dl), sizeof(TVMFFIObject));
SAME(offsetof(TVMFFIFunctionCell, safe_call), 0);
SAME(sizeof(tvm_version_t), sizeof(TVMFFIVersion));

_Static_assert(__builtin_types_compatible_p(tvm_allocator_t *, DLPackManagedTensorAllocator),
               "tvm_allocator_t");
