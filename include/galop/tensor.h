/* Tensors. Functions that only read or write one take a `const DLTensor *`, so memory of any
 * framework can be passed without a wrapper. They need it dense and row-major, and do not retain
 * it: keep it until the work that they queue is done. */
#ifndef GALOP_TENSOR_H
#define GALOP_TENSOR_H

#include <galop/function.h>
#include <galop/memory.h>

#define GALOP_MAX_DIMS 64

typedef struct galop_tensor {
  galop_object_t header;
  DLTensor dl; /* read-only; strides are always filled in */
} galop_tensor_t;

#ifdef __cplusplus
#define GALOP_DTYPE(code, bits) (DLDataType{(code), (bits), 1})
#else
#define GALOP_DTYPE(code, bits) ((DLDataType){(code), (bits), 1})
#endif
#define GALOP_UINT8 GALOP_DTYPE(kDLUInt, 8)
#define GALOP_INT32 GALOP_DTYPE(kDLInt, 32)
#define GALOP_INT64 GALOP_DTYPE(kDLInt, 64)
#define GALOP_FLOAT16 GALOP_DTYPE(kDLFloat, 16)
#define GALOP_BFLOAT16 GALOP_DTYPE(kDLBfloat, 16)
#define GALOP_FLOAT32 GALOP_DTYPE(kDLFloat, 32)
#define GALOP_FLOAT64 GALOP_DTYPE(kDLFloat, 64)

static inline bool galop_dtype_equal(DLDataType a, DLDataType b) {
  return a.code == b.code && a.bits == b.bits && a.lanes == b.lanes;
}

static inline size_t galop_dtype_size(DLDataType dtype) {
  return (size_t)dtype.bits * dtype.lanes / 8;
}

/* Names are NumPy's and PyTorch's: "float32", "bfloat16", "uint8", "bool", "float8_e5m2". The
 * name of any other type is valid until this thread has asked for four more. */
GALOP_API const char *galop_dtype_name(DLDataType dtype);
GALOP_API galop_status_t galop_dtype_parse(const char *name, DLDataType *out);

/* The address of the first element. */
static inline void *galop_tensor_data(const DLTensor *tensor) {
  return tensor->byte_offset ? (char *)tensor->data + tensor->byte_offset : tensor->data;
}

static inline int64_t galop_tensor_count(const DLTensor *tensor) {
  int64_t count = 1;
  for (int axis = 0; axis < tensor->ndim; axis++)
    count *= tensor->shape[axis];
  return count;
}

static inline size_t galop_tensor_bytes(const DLTensor *tensor) {
  return (size_t)galop_tensor_count(tensor) * galop_dtype_size(tensor->dtype);
}

static inline bool galop_tensor_is_dense(const DLTensor *tensor) {
  if (!tensor->strides)
    return true;
  int64_t stride = 1;
  for (int axis = tensor->ndim - 1; axis >= 0; axis--) {
    if (tensor->shape[axis] != 1 && tensor->strides[axis] != stride)
      return galop_tensor_count(tensor) == 0;
    stride *= tensor->shape[axis];
  }
  return true;
}

/* An uninitialised dense tensor, allocated and later freed on `stream`. A NULL resource means the
 * default one of the stream's device. */
GALOP_API galop_status_t galop_tensor_create(DLDataType dtype, int ndim, const int64_t *shape,
                                             galop_resource_t *resource, galop_stream_t *stream,
                                             galop_tensor_t **out);

/* Part of a dense tensor's memory under another type and shape. Keeps `base` alive. */
GALOP_API galop_status_t galop_tensor_view(galop_tensor_t *base, size_t byte_offset,
                                           DLDataType dtype, int ndim, const int64_t *shape,
                                           galop_tensor_t **out);

/* Copies between tensors of one dtype and element count, in stream order. If either is on a GPU,
 * the stream must be too. */
GALOP_API galop_status_t galop_tensor_copy(const DLTensor *to, const DLTensor *from,
                                           galop_stream_t *stream);

/* Says that `stream` uses the tensor too. Once the tensor is released, its memory is not reused
 * until that stream has done the work that it had then. Unless the memory is a pool's, the release
 * waits for that. Any thread may call it. */
GALOP_API galop_status_t galop_tensor_record_use(galop_tensor_t *tensor, galop_stream_t *stream);

/* For memory whose owner tracks changes, as PyTorch's autograd does. `observer` is retained, and is
 * called with no arguments for each announced write to the tensor or a view of it. The tensor must
 * be new: with one reference, and no observer yet. */
GALOP_API galop_status_t galop_tensor_observe_writes(galop_tensor_t *tensor,
                                                     galop_function_t *observer);

/* Says that work on `stream` will write to the tensor; during a capture, at each launch. Sessions
 * and built-in functions announce their writes. What takes a plain DLTensor cannot. */
GALOP_API galop_status_t galop_tensor_announce_write(galop_tensor_t *tensor,
                                                     galop_stream_t *stream);

/* DLPack exchange, with no copy and no ordering of streams. An import takes over `managed` on
 * success only, and refuses a read-only tensor. An export retains the tensor until its deleter is
 * called. The `legacy` pair is for the struct from before DLPack 1.0. */
GALOP_API galop_status_t galop_tensor_import(DLManagedTensorVersioned *managed,
                                             galop_tensor_t **out);
GALOP_API galop_status_t galop_tensor_export(galop_tensor_t *tensor,
                                             DLManagedTensorVersioned **out);
GALOP_API galop_status_t galop_tensor_import_legacy(DLManagedTensor *managed, galop_tensor_t **out);
GALOP_API galop_status_t galop_tensor_export_legacy(galop_tensor_t *tensor, DLManagedTensor **out);

#endif
