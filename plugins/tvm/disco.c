/* Those of Disco's functions that Galop's built-in ones do the work of, and the forms that all of
 * them take arguments in. */
#include "disco.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static bool is_list_of_ints(const galop_value_t *value) {
  const galop_array_t *array = value->type == GALOP_TYPE_ARRAY ? value->as.pointer : NULL;
  for (int64_t i = 0; array && i < array->size; i++)
    if (array->items[i].type != GALOP_TYPE_INT)
      return false;
  return array;
}

static galop_status_t shape_from(const galop_array_t *array, galop_value_t *out) {
  int64_t *dims = calloc((size_t)array->size + 1, sizeof *dims);
  if (!dims)
    return FAIL_MEMORY();
  for (int64_t i = 0; i < array->size; i++)
    dims[i] = array->items[i].as.integer;
  galop_status_t status = galop_shape_create(dims, (size_t)array->size, out);
  free(dims);
  return status;
}

static bool is_string(const galop_value_t *value) {
  return value->type == GALOP_TYPE_BORROWED_STRING || value->type == GALOP_TYPE_SMALL_STRING ||
         value->type == GALOP_TYPE_STRING;
}

static galop_status_t dtype_from(const galop_value_t *string, galop_value_t *out) {
  const char *name;
  DLDataType dtype;
  GALOP_TRY(galop_unpack(string, 1, "s", &name));
  GALOP_TRY(galop_dtype_parse(name, &dtype));
  *out = galop_dtype(dtype);
  return GALOP_OK;
}

/* Converts the first argument that needs it, and starts again. */
galop_status_t call_leniently(galop_callback_t *callback, void *context, const galop_value_t *args,
                              int32_t count, galop_value_t *result) {
  galop_value_t converted[8]; /* more than any of these functions takes */
  for (int32_t i = 0; i < count && count <= (int32_t)LENGTH(converted); i++) {
    bool is_dtype = i > 0 && args[i - 1].type == GALOP_TYPE_SHAPE && is_string(&args[i]);
    if (!is_dtype && !is_list_of_ints(&args[i]))
      continue;
    memcpy(converted, args, (size_t)count * sizeof *args);
    GALOP_TRY(is_dtype ? dtype_from(&args[i], &converted[i])
                       : shape_from(args[i].as.pointer, &converted[i]));
    galop_status_t status = call_leniently(callback, context, converted, count, result);
    galop_value_clear(&converted[i]);
    return status;
  }
  return callback(context, args, count, result);
}

galop_status_t call_in_module(galop_module_t *module, const char *name, const galop_value_t *args,
                              int32_t count, galop_value_t *result) {
  galop_function_t *function;
  GALOP_TRY(galop_module_function(module, name, &function));
  galop_status_t status = galop_function_call(function, args, count, result);
  galop_release(function);
  return status;
}

galop_status_t call_builtin(const char *name, const galop_value_t *args, int32_t count,
                            galop_value_t *result) {
  galop_module_t *builtins;
  GALOP_TRY(galop_builtin_module(&builtins));
  galop_status_t status = call_in_module(builtins, name, args, count, result);
  galop_release(builtins);
  return status;
}

/* Looks a built-in function up at its first call, and keeps it in `slot`. */
static galop_status_t call_cached(galop_function_t *_Atomic *slot, const char *name,
                                  const galop_value_t *args, int32_t count, galop_value_t *result) {
  if (!atomic_load_explicit(slot, memory_order_acquire)) {
    galop_function_t *found, *none = NULL;
    galop_module_t *builtins;
    GALOP_TRY(galop_builtin_module(&builtins));
    galop_status_t status = galop_module_function(builtins, name, &found);
    galop_release(builtins);
    GALOP_TRY(status);
    if (!atomic_compare_exchange_strong(slot, &none, found))
      galop_release(found);
  }
  return galop_function_call(atomic_load_explicit(slot, memory_order_acquire), args, count, result);
}

#define DEFINE_ALIAS(name, builtin)                                                                \
  FUNCTION(disco_##builtin) {                                                                      \
    static galop_function_t *_Atomic function;                                                     \
    return call_cached(&function, #builtin, args, count, result);                                  \
  }
DISCO_ON_WHOLES(DEFINE_ALIAS)
DISCO_ALIASES(DEFINE_ALIAS)

/* Disco goes by the number of elements alone, where Galop also wants the parts to be rows of the
 * whole. It asks that of no flat tensor, so the one that is sent becomes one. */
static galop_status_t call_flattened(galop_function_t *_Atomic *slot, const char *name,
                                     const galop_value_t *args, int32_t count,
                                     galop_value_t *result) {
  const DLTensor *send = NULL;
  if (count != 3 || galop_unpack(args, 1, "?t", &send) != GALOP_OK || !send ||
      !galop_tensor_is_dense(send))
    return call_cached(slot, name, args, count, result);
  int64_t length = galop_tensor_count(send);
  DLTensor flat = {send->data, send->device, 1, send->dtype, &length, NULL, send->byte_offset};
  galop_value_t borrowed = {GALOP_TYPE_BORROWED_TENSOR, 0, {.pointer = &flat}};
  return call_cached(slot, name, ARGS(borrowed, args[1], args[2]), result);
}

#define DEFINE_FLATTENING(name, builtin)                                                           \
  FUNCTION(disco_##builtin) {                                                                      \
    static galop_function_t *_Atomic function;                                                     \
    return call_flattened(&function, #builtin, args, count, result);                               \
  }
DISCO_ON_PARTS(DEFINE_FLATTENING)

/* A shape of one, so that compiled code can bind it to a symbolic variable. */
FUNCTION(disco_worker_id) {
  const galop_worker_t *worker;
  GALOP_TRY(galop_unpack(args, count, ""));
  GALOP_TRY(galop_worker_current(&worker));
  return galop_shape_create(&(int64_t){worker->id}, 1, result);
}

/* Programs ask this for the name to give init_ccl. */
FUNCTION(disco_compiled_ccl) {
  GALOP_TRY(galop_unpack(args, count, ""));
  return galop_string_create("nccl", strlen("nccl"), result);
}

/* Disco has these two so that its users can try transfers with no compiled code. */
FUNCTION(disco_pass_to_next_group) {
  const galop_worker_t *worker;
  GALOP_TRY(galop_worker_current(&worker));
  return (worker->group_id ? disco_recv_from_prev_group : disco_send_to_next_group)(NULL, args,
                                                                                    count, result);
}

FUNCTION(disco_pass_from_worker2) {
  const galop_value_t *tensor;
  GALOP_TRY(galop_unpack(args, count, "v", &tensor));
  return call_builtin(
      "send_recv", ARGS(*tensor, galop_bool(false), *tensor, galop_int(2), galop_int(0)), result);
}
