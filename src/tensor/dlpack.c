/* Exchanging tensors with other frameworks. */
#include "base/error.h"
#include "device/asleep.h"
#include "tensor/tensor.h"

#include <stdlib.h>

static void drop_imported(void *owner) {
  DLManagedTensorVersioned *managed = owner;
  if (managed->deleter)
    managed->deleter(managed);
}

static void drop_imported_legacy(void *owner) {
  DLManagedTensor *managed = owner;
  if (managed->deleter)
    managed->deleter(managed);
}

galop_status_t galop_tensor_import(DLManagedTensorVersioned *managed, galop_tensor_t **out) {
  REQUIRE(managed && out);
  if (managed->version.major != 1)
    return GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "the tensor is of DLPack %u, and Galop reads 1",
                      managed->version.major);
  if (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the tensor is read-only: import a copy");
  return tensor_wrap(&managed->dl_tensor, drop_imported, managed, out);
}

galop_status_t galop_tensor_import_legacy(DLManagedTensor *managed, galop_tensor_t **out) {
  REQUIRE(managed && out);
  return tensor_wrap(&managed->dl_tensor, drop_imported_legacy, managed, out);
}

static void delete_exported(DLManagedTensorVersioned *managed) {
  galop_release(managed->manager_ctx);
  free(managed);
}

static void delete_exported_legacy(DLManagedTensor *managed) {
  galop_release(managed->manager_ctx);
  free(managed);
}

galop_status_t galop_tensor_export(galop_tensor_t *tensor, DLManagedTensorVersioned **out) {
  REQUIRE(tensor && out);
  GALOP_TRY(check_awake(tensor->dl.data));
  DLManagedTensorVersioned *managed = malloc(sizeof *managed);
  if (!managed)
    return FAIL_MEMORY();
  *managed = (DLManagedTensorVersioned){.version = {1, 1},
                                        .manager_ctx = galop_retain(tensor),
                                        .deleter = delete_exported,
                                        .dl_tensor = tensor->dl};
  *out = managed;
  return GALOP_OK;
}

galop_status_t galop_tensor_export_legacy(galop_tensor_t *tensor, DLManagedTensor **out) {
  REQUIRE(tensor && out);
  GALOP_TRY(check_awake(tensor->dl.data));
  DLManagedTensor *managed = malloc(sizeof *managed);
  if (!managed)
    return FAIL_MEMORY();
  *managed = (DLManagedTensor){tensor->dl, galop_retain(tensor), delete_exported_legacy};
  *out = managed;
  return GALOP_OK;
}
