/* Calls between Galop and TVM. Values cross as they are, except functions: each side's are wrapped
 * for the other, so that errors and the stream cross with the call. */
#ifndef GALOP_PLUGINS_TVM_BRIDGE_H
#define GALOP_PLUGINS_TVM_BRIDGE_H

#include "frame.h"

/* Makes later work on `later` wait for what `earlier` has been given. */
galop_status_t bridge_order(galop_stream_t *earlier, galop_stream_t *later);

/* Wraps a function of TVM's for Galop. `vm` may be NULL. */
galop_status_t bridge_import(const char *name, void *function, vm_t *vm, galop_function_t **out);

/* Which stream a function of Galop's works on. If TVM's current one is not the worker's, the two
 * are ordered around a call of the first kind. */
typedef enum stream_use { ON_WORKER_STREAM, ON_CURRENT_STREAM } stream_use_t;

/* Wraps a function of Galop's for TVM. */
galop_status_t bridge_export(const char *name, galop_function_t *function, stream_use_t use,
                             void **out);

/* Makes `callback` TVM's global function `name`. Its context is the function that it replaces, or
 * NULL. That one still takes the calls that have nothing to do with Galop. */
galop_status_t bridge_override(const char *name, galop_callback_t *callback, stream_use_t use);

/* If TVM has no global `name` and Galop's registry has, lets TVM call that. */
galop_status_t bridge_offer(const char *name);

/* As runtime_call_global, but in a frame, so that the overrides apply on any thread. */
galop_status_t bridge_call_global(const char *name, const galop_value_t *args, int32_t count,
                                  galop_value_t *result);

#endif
