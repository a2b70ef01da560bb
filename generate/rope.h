/* The kinds of rotary position embedding (RoPE). */
#ifndef GALOP_GENERATE_ROPE_H
#define GALOP_GENERATE_ROPE_H

#include "config.h"
#include "settings.h"

/* Given `head_dim` and `max_positions`, fills in `rope`, and extends `max_positions` as it allows.
 */
galop_status_t rope_read(const json_object *root, config_t *config);

#endif
