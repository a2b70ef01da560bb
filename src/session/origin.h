/* Where a worker's weight came from. A call may change a weight in place, and its file then cannot
 * restore it. Nothing shows that but a comparison, which survivors make in a recovery. */
#ifndef GALOP_SESSION_ORIGIN_H
#define GALOP_SESSION_ORIGIN_H

#include <galop/weights.h>

/* As galop_weights_read, and the tensor remembers the arguments. */
galop_status_t origin_read(galop_weights_t *weights, const galop_weight_info_t *info,
                           const galop_slice_t *slice, galop_resource_t *resource,
                           galop_stream_t *stream, galop_tensor_t **out);

/* True if `value` was read that way, and reading it again fails or gives other bytes. */
bool origin_differs(const galop_value_t *value, galop_stream_t *stream);

#endif
