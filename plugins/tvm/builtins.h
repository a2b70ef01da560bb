#ifndef GALOP_PLUGINS_TVM_BUILTINS_H
#define GALOP_PLUGINS_TVM_BUILTINS_H

#include <galop/device.h>
#include <galop/value.h>

/* Overrides those of the VM's built-in functions that would not respect a worker's stream. */
galop_status_t builtins_override(void);

/* The stream for a kernel: TVM's current one, on the GPU that compiled code has last selected. */
galop_status_t builtins_launch_stream(void *unused, galop_stream_t **out);

/* Waits for CUDA's legacy default stream, where TVM queues its own copies. */
galop_status_t builtins_finish_copies(DLDevice device);

/* Calls a closure of a VM. `first` and then `rest` hold the VM, the closure and its arguments. */
galop_status_t builtins_invoke_closure(const galop_value_t *first, int32_t count,
                                       const galop_array_t *rest, galop_value_t *result);

#endif
