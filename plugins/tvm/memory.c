#include "memory.h"

#include "disco.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct workspace {
  struct workspace *next;
  galop_resource_t *pool;
  galop_stream_t *stream;
  void *data;
  size_t bytes;
} workspace_t;

static __typeof__(memory_alloc_workspace) *their_alloc_workspace;
static __typeof__(memory_free_workspace) *their_free_workspace;

void memory_start(void) {
  *(void **)&their_alloc_workspace = dlsym(tvm.library, "TVMBackendAllocWorkspace");
  *(void **)&their_free_workspace = dlsym(tvm.library, "TVMBackendFreeWorkspace");
}

static bool same_device(DLDevice a, DLDevice b) {
  return a.device_type == b.device_type && a.device_id == b.device_id;
}

/* NULL if the present call has none for that device. */
static galop_resource_t *pool_for(DLDevice device) {
  const frame_t *frame = frame_innermost();
  if (frame && frame->worker && same_device(frame->worker->device, device))
    return frame->worker->resource;
  return frame && frame->vm && same_device(frame->vm->device, device) ? frame->vm->pool : NULL;
}

static galop_status_t create_tensor(DLDevice device, DLDataType dtype, int ndim,
                                    const int64_t *shape, galop_tensor_t **out) {
  galop_stream_t *stream;
  galop_resource_t *resource = galop_retain(pool_for(device));
  if (!resource)
    GALOP_TRY(galop_default_resource_retain(device, &resource));
  galop_status_t status = frame_stream(device, &stream);
  if (status == GALOP_OK)
    status = galop_tensor_create(dtype, ndim, shape, resource, stream, out);
  galop_release(resource);
  return status;
}

FUNCTION(memory_alloc_storage) {
  const frame_t *frame = frame_innermost();
  const galop_value_t *machine;
  const galop_shape_t *shape;
  int64_t device_index;
  DLDataType dtype;
  const char *scope;
  galop_tensor_t *storage;
  GALOP_TRY(galop_unpack(args, count, "vhids", &machine, &shape, &device_index, &dtype, &scope));
  bool is_plain = !*scope || strcmp(scope, "global") == 0;
  if (!frame || !frame->vm || device_index != 0 ||
      !is_plain) /* the VM's other device is the host */
    return runtime_call(context, args, count, result);
  GALOP_TRY(create_tensor(frame->vm->device, dtype, (int)shape->ndim, shape->dims, &storage));
  *result = galop_object(storage);
  return GALOP_OK;
}

static FUNCTION(view_storage) {
  const DLTensor *storage;
  int64_t offset;
  const galop_shape_t *shape;
  DLDataType dtype;
  const char *scope;
  galop_tensor_t *tensor;
  GALOP_TRY(galop_unpack(args, count, "tihd|s", &storage, &offset, &shape, &dtype, &scope));
  GALOP_TRY(galop_tensor_view(args[0].as.pointer, (size_t)offset, dtype, (int)shape->ndim,
                              shape->dims, &tensor));
  *result = galop_object(tensor);
  return GALOP_OK;
}

FUNCTION(memory_alloc_tensor) {
  if (count == 0 || args[0].type != GALOP_TYPE_TENSOR)
    return runtime_call(context, args, count, result);
  return call_leniently(view_storage, NULL, args, count, result);
}

int memory_allocate_tensor(DLTensor *like, DLManagedTensorVersioned **out, void *context,
                           tvm_error_setter_t *set_error) {
  galop_tensor_t *tensor = NULL;
  galop_status_t status =
      create_tensor(like->device, like->dtype, like->ndim, like->shape, &tensor);
  if (status == GALOP_OK)
    status = galop_tensor_export(tensor, out);
  if (status != GALOP_OK)
    set_error(context, status == GALOP_ERR_MEMORY ? "MemoryError" : "ValueError",
              galop_error_message());
  galop_release(tensor);
  return status == GALOP_OK ? 0 : -1;
}

static galop_status_t add_workspace(frame_t *frame, DLDevice device, size_t bytes) {
  workspace_t made = {frame->workspaces, pool_for(device), NULL, NULL, bytes};
  GALOP_TRY(frame_stream(device, &made.stream));
  workspace_t *workspace = malloc(sizeof *workspace);
  galop_status_t status =
      workspace ? galop_alloc(made.pool, bytes, made.stream, &made.data) : FAIL_MEMORY();
  if (status != GALOP_OK) {
    free(workspace);
    return status;
  }
  galop_retain(made.stream);
  *workspace = made;
  frame->workspaces = workspace;
  return GALOP_OK;
}

void *memory_alloc_workspace(int device_type, int device_id, uint64_t bytes, int code, int bits) {
  DLDevice device = {(DLDeviceType)device_type, device_id};
  if (!pool_for(device))
    return their_alloc_workspace(device_type, device_id, bytes, code, bits);
  galop_status_t status = add_workspace(frame_innermost(), device, bytes ? bytes : 1);
  if (status == GALOP_OK)
    return frame_innermost()->workspaces->data;
  runtime_raise(status, "scratch memory");
  return NULL;
}

static void drop_workspace(workspace_t **link) {
  workspace_t *workspace = *link;
  *link = workspace->next;
  galop_free(workspace->pool, workspace->data, workspace->bytes, workspace->stream);
  galop_release(workspace->stream);
  free(workspace);
}

int memory_free_workspace(int device_type, int device_id, void *pointer) {
  frame_t *frame = frame_innermost();
  for (workspace_t **link = frame ? &frame->workspaces : NULL; link && *link; link = &(*link)->next)
    if ((*link)->data == pointer) {
      drop_workspace(link);
      return 0;
    }
  return their_free_workspace(device_type, device_id, pointer);
}

void memory_drop_workspaces(frame_t *frame) {
  while (frame->workspaces)
    drop_workspace(&frame->workspaces);
}
