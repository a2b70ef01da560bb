#include "memory/backup.h"

#include "base/error.h"

galop_status_t backup_reserve(backup_t *backup, int gpu, size_t bytes) {
  if (bytes <= backup->bytes)
    return GALOP_OK;
  backup_free(backup);
  GALOP_TRY(galop_plain_resource_create((DLDevice){kDLCUDAHost, gpu}, &backup->source));
  galop_status_t status = galop_alloc(backup->source, bytes, NULL, (void **)&backup->base);
  if (status != GALOP_OK)
    return GALOP_FAIL(status, "cannot pin %zu bytes of host memory for the pool's contents: %s",
                      bytes, galop_error_message());
  backup->bytes = bytes;
  return GALOP_OK;
}

void backup_free(backup_t *backup) {
  if (backup->bytes)
    galop_free(backup->source, backup->base, backup->bytes, NULL);
  galop_release(backup->source);
  *backup = (backup_t){0};
}
