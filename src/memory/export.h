/* Showing a pool's memory to another process. The exporter pins it, and the importer maps the
 * pieces that hold it side by side. */
#ifndef GALOP_MEMORY_EXPORT_H
#define GALOP_MEMORY_EXPORT_H

#include "device/device.h"

/* Where the pieces lie in the exporter. */
typedef struct export_layout {
  char *base;
  size_t bytes;
  bool is_block; /* it is one piece, from the device's own allocator; otherwise they are pages */
} export_layout_t;

typedef struct export_piece {
  size_t bytes;
  uint64_t offset;       /* of pages, in their descriptor */
  block_handle_t handle; /* of a block */
} export_piece_t;

typedef struct pin pin_t;

/* Keeps sleep from taking the pages of part of a live block, which must outlive the pin. On a CPU
 * the block must be in shared memory: `may_move` puts it there, in place, and then nothing may be
 * writing to it. */
galop_status_t pin_create(const void *address, size_t bytes, bool may_move, pin_t **out);

export_layout_t pin_layout(const pin_t *pin);

/* The piece that begins at `offset` in the layout. For pages, `*fd` gets a descriptor to close. */
galop_status_t pin_piece(const pin_t *pin, size_t offset, export_piece_t *out, int *fd);

/* Releasing it unmaps it, with no wait for work. */
typedef struct import {
  galop_object_t header;
  const device_ops_t *ops;
  int id;
  export_layout_t layout;
  char *base;
  size_t mapped_bytes;
} import_t;

galop_status_t import_create(DLDevice device, const export_layout_t *layout, import_t **out);

/* Maps the next piece. `fd` stays the caller's. */
galop_status_t import_add(import_t *import, const export_piece_t *piece, int fd);

#endif
