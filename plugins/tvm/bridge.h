/* Calls between Galop and TVM. Values cross as they are, with two exceptions. Each side's functions
 * are wrapped for the other, so that errors and the stream cross with the call. A module that TVM
 * built goes back to TVM as its own ffi.Module. */
#ifndef GALOP_PLUGINS_TVM_BRIDGE_H
#define GALOP_PLUGINS_TVM_BRIDGE_H

#include "frame.h"

/* Makes later work on `later` wait for what `earlier` has been given. */
galop_status_t bridge_order(galop_stream_t *earlier, galop_stream_t *later);

/* Which stream a function works on. */
typedef enum stream_use {
  ON_CURRENT_STREAM, /* TVM's current one */
  ON_WORKER_STREAM,  /* of Galop's functions: if TVM's current one differs, events order the two */
  ON_LEGACY_STREAM,  /* of TVM's: perhaps on CUDA's legacy stream too, so the host waits for each
                      * stream before the other is used */
} stream_use_t;

typedef enum side { TO_GALOP, TO_TVM } side_t;

/* Gives an owned value as that side needs it. */
galop_status_t bridge_convert(const galop_value_t *value, side_t side, galop_value_t *out);

/* Wraps a function of TVM's for Galop. `vm` may be NULL. */
galop_status_t bridge_import(const char *name, void *function, vm_t *vm, stream_use_t use,
                             galop_function_t **out);

/* Wraps a function of Galop's for TVM. */
galop_status_t bridge_export(const char *name, galop_function_t *function, stream_use_t use,
                             void **out);

/* Makes `callback` TVM's global function `name`. Its context is the function that it replaces, or
 * NULL. That one still takes the calls that have nothing to do with Galop. */
galop_status_t bridge_override(const char *name, galop_callback_t *callback, stream_use_t use);

/* The same, but a function that this TVM lacks stays absent. */
galop_status_t bridge_replace(const char *name, galop_callback_t *callback, stream_use_t use);

/* If TVM has no global `name` and Galop's registry has, lets TVM call that. */
galop_status_t bridge_offer(const char *name);

/* As runtime_call_global, but in a frame, so that the overrides apply on any thread. */
galop_status_t bridge_call_global(const char *name, const galop_value_t *args, int32_t count,
                                  galop_value_t *result);

#endif
