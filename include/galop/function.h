/* Functions that take and return values, and the process-wide registry of them. */
#ifndef GALOP_FUNCTION_H
#define GALOP_FUNCTION_H

#include <galop/value.h>

typedef struct galop_function galop_function_t;

/* Arguments are borrowed. `*result` starts as None, and the caller owns what is left there.
 * Returns GALOP_OK, or a status from GALOP_FAIL. This is tvm-ffi's safe-call signature. */
typedef galop_status_t galop_callback_t(void *context, const galop_value_t *args, int32_t count,
                                        galop_value_t *result);

/* `name` appears in errors. `destroy`, if given, gets `context` when the function goes; it is not
 * called if this fails. */
GALOP_API galop_status_t galop_function_create(const char *name, galop_callback_t *callback,
                                               void *context, void (*destroy)(void *context),
                                               galop_function_t **out);

/* Runs on the calling thread, under no lock. A failure leaves None in `*result`. */
GALOP_API galop_status_t galop_function_call(galop_function_t *function, const galop_value_t *args,
                                             int32_t count, galop_value_t *result);

/* Binds `name` and retains the function, in place of any earlier one; NULL removes the binding.
 * Thread workers see the controller's registry; a process worker has its own. */
GALOP_API galop_status_t galop_function_register(const char *name, galop_function_t *function);

/* Finds a registered function. The built-in ones are in galop_builtin_module. */
GALOP_API galop_status_t galop_function_lookup(const char *name, galop_function_t **out);

#endif
