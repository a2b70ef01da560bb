#include "base/object.h"
#include "memory/export.h"

static void destroy_import(void *self) {
  import_t *import = self;
  if (!import->base)
    return;
  if (import->layout.is_block) {
    import->ops->close_block(import->id, import->base);
    return;
  }
  if (import->mapped_bytes)
    import->ops->unmap(import->id, import->base, import->mapped_bytes);
  import->ops->unreserve(import->id, import->base, import->layout.bytes);
}

galop_status_t import_create(DLDevice device, const export_layout_t *layout, import_t **out) {
  static const galop_class_t import_class = {"imported memory", destroy_import};
  import_t *import = object_new(&import_class, sizeof *import);
  if (!import)
    return FAIL_MEMORY();
  import->id = device.device_id;
  import->layout = *layout;
  galop_status_t status = device_open(device, &import->ops);
  if (status == GALOP_OK && !layout->is_block)
    status = import->ops->reserve(import->id, layout->bytes, &import->base);
  RETURN_OBJECT(status, import, out);
}

galop_status_t import_add(import_t *import, const export_piece_t *piece, int fd) {
  REQUIRE(piece->bytes && piece->bytes <= import->layout.bytes - import->mapped_bytes);
  GALOP_TRY(import->layout.is_block
                ? import->ops->open_block(import->id, &piece->handle, &import->base)
                : import->ops->map_exported(import->id, import->base + import->mapped_bytes,
                                            piece->bytes, fd, piece->offset));
  import->mapped_bytes += piece->bytes;
  return GALOP_OK;
}
