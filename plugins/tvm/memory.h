/* Memory for TVM's code, from Galop's pools.
 *
 * TVM's own allocators are process-wide and know nothing of streams, so they could hand one VM a
 * block that another's kernels still use. Here each worker has its pool, in its stream's order. */
#ifndef GALOP_PLUGINS_TVM_MEMORY_H
#define GALOP_PLUGINS_TVM_MEMORY_H

#include "frame.h"

/* For bridge_override. A VM's storage is a tensor, and its tensors are views of that. */
FUNCTION(memory_alloc_storage);
FUNCTION(memory_alloc_tensor);

/* What TVMFFIEnvTensorAlloc calls. */
tvm_allocator_t memory_allocate_tensor;

/* The scratch memory of compiled functions, with the signatures of TVMBackendAllocWorkspace and
 * TVMBackendFreeWorkspace. Call memory_start first. */
void memory_start(void);
void *memory_alloc_workspace(int device_type, int device_id, uint64_t bytes, int code, int bits);
int memory_free_workspace(int device_type, int device_id, void *pointer);

/* Frees the scratch memory that a failed function has left. */
void memory_drop_workspaces(frame_t *frame);

#endif
