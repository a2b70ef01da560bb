/* Checking a launch, and turning packed arguments into one. Nothing here needs the driver. */
#ifndef GALOP_MODULE_LAUNCH_H
#define GALOP_MODULE_LAUNCH_H

#include "module/signature.h"

typedef union converted {
  float real32;
  double real64;
  const void *pointer;
} converted_t;

/* The caller gives both lists room for the signature's parameters. */
typedef struct packed {
  galop_launch_t launch;
  bool is_complete; /* it has only a grid, a block and shared memory, and no extent is 0 */
  void **parameters;
  converted_t *converted;
} packed_t;

/* `out` points into its lists and into `args`. Tensors must be addressable from `device`. */
galop_status_t launch_pack(const signature_t *signature, const galop_value_t *args, int32_t count,
                           DLDevice device, packed_t *out);

/* Replaces extents of 0 where they mean 1, and checks what does not depend on the GPU. */
galop_status_t launch_complete(galop_launch_t *launch);

/* Appends "grid 4x1x1, block 128x1x1, 0 shared bytes", and whatever else is set. */
void launch_describe(const galop_launch_t *launch, char *text, size_t capacity);

#endif
