/* The part of tvm-ffi's C interface that the plug-in uses, in Galop's types. layout.c checks it. */
#ifndef GALOP_PLUGINS_TVM_ABI_H
#define GALOP_PLUGINS_TVM_ABI_H

#include <galop/function.h>

enum { ABI_MAJOR = 0, ABI_MINOR = 1 };
enum { TVM_TYPE_MODULE = 73 };

typedef struct tvm_version {
  uint32_t major, minor, patch;
} tvm_version_t;

typedef struct tvm_error {
  galop_object_t header;
  galop_bytes_t kind, message;
} tvm_error_t;

/* tvm::runtime::DiscoWorker, which has no virtual functions. tests/tvm/engine.cpp checks it. */
typedef struct tvm_disco_worker {
  int worker_id, local_worker_id, num_workers, num_groups;
  DLDevice default_device;
  galop_value_t ccl;
  void *worker_zero_data, *channel, *register_file[3];
} tvm_disco_worker_t;

typedef void tvm_error_setter_t(void *context, const char *kind, const char *message);
typedef int tvm_allocator_t(DLTensor *like, DLManagedTensorVersioned **out, void *context,
                            tvm_error_setter_t *set_error);

/* X(result, name after "TVMFFI", parameters). An int result is 0, or -1 with an error raised. */
#define TVM_FUNCTIONS(X)                                                                           \
  X(void, GetVersion, (tvm_version_t *))                                                           \
  X(int, FunctionCreate, (void *, galop_callback_t *, void (*)(void *), void **))                  \
  X(int, FunctionCall, (void *, const galop_value_t *, int32_t, galop_value_t *))                  \
  X(int, FunctionGetGlobal, (const galop_bytes_t *, void **))                                      \
  X(int, FunctionSetGlobal, (const galop_bytes_t *, void *, int))                                  \
  X(void, ErrorSetRaisedFromCStr, (const char *, const char *))                                    \
  X(void, ErrorMoveFromRaised, (tvm_error_t **))                                                   \
  X(void *, EnvGetStream, (int32_t, int32_t))                                                      \
  X(int, EnvSetStream, (int32_t, int32_t, void *, void **))                                        \
  X(int, EnvSetDLPackManagedTensorAllocator, (tvm_allocator_t *, int, tvm_allocator_t **))         \
  X(int, EnvModLookupFromImports, (void *, const char *, void **))

#endif
