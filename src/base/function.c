#include "base/function.h"

#include "base/object.h"

#include <stdio.h>

struct galop_function {
  galop_object_t header;
  galop_callback_t *safe_call; /* takes the function itself as its context */
  void *cpp_call;              /* tvm-ffi's layout; NULL sends its callers to safe_call */
  /* A function that another library made has none of what follows. */
  galop_callback_t *callback;
  void *context;
  void (*destroy)(void *context);
  label_t label;
};

static void destroy_function(void *self) {
  galop_function_t *function = self;
  if (function->destroy)
    function->destroy(function->context);
}

static const galop_class_t function_class = {"function", destroy_function};

static galop_status_t call_callback(void *self, const galop_value_t *args, int32_t count,
                                    galop_value_t *result) {
  const galop_function_t *function = self;
  return function->callback(function->context, args, count, result);
}

galop_status_t galop_function_create(const char *name, galop_callback_t *callback, void *context,
                                     void (*destroy)(void *context), galop_function_t **out) {
  REQUIRE(name && callback && out);
  galop_function_t *function =
      object_new_typed(&function_class, GALOP_TYPE_FUNCTION, sizeof *function);
  if (!function)
    return FAIL_MEMORY();
  function->safe_call = call_callback;
  function->callback = callback;
  function->context = context;
  function->destroy = destroy;
  snprintf(function->label.text, sizeof function->label.text, "%s", name);
  *out = function;
  return GALOP_OK;
}

const label_t *function_label(const galop_function_t *function) {
  static const label_t foreign = {"a foreign function"};
  return function->safe_call == call_callback ? &function->label : &foreign;
}

galop_status_t galop_function_call(galop_function_t *function, const galop_value_t *args,
                                   int32_t count, galop_value_t *result) {
  REQUIRE(function && count >= 0 && (args || !count) && result);
  *result = galop_none();
  error_clear();
  galop_status_t status = function->safe_call == call_callback /* saves an indirect jump */
                              ? call_callback(function, args, count, result)
                              : function->safe_call(function, args, count, result);
  if (status == GALOP_OK)
    return GALOP_OK;
  if (result->type >= GALOP_TYPE_OBJECT)
    object_discard(result->as.object);
  *result = galop_none();
  if (!*galop_error_message())
    galop_error_set("returned %d with no message", status);
  return status > 0 && status <= GALOP_ERR_PEER_LOST ? status : GALOP_ERR_FUNCTION;
}
