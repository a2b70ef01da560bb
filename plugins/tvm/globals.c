#include "globals.h"

#include "builtins.h"
#include "disco.h"
#include "disco_worker.h"
#include "library.h"
#include "mlc.h"

#include <string.h>

#define DEFINE_LENIENT(name, callback)                                                             \
  static FUNCTION(lenient_##callback) {                                                            \
    return call_leniently(disco_##callback, context, args, count, result);                         \
  }
DISCO_COLLECTIVES(DEFINE_LENIENT)
DISCO_ALIASES(DEFINE_LENIENT)
DISCO_OTHERS(DEFINE_LENIENT)

#define EXPORT(name, callback) {DISCO name, lenient_##callback},
#define EXPORT_AS_NCCL(name, callback) {DISCO "nccl." name, lenient_##callback},

/* These replace TVM's from the start. */
static const galop_export_t disco_functions[] = {DISCO_COLLECTIVES(EXPORT) DISCO_COLLECTIVES(
    EXPORT_AS_NCCL) DISCO_ALIASES(EXPORT) DISCO_OTHERS(EXPORT)};

static FUNCTION(get_module_function) {
  const galop_value_t *module;
  const char *name;
  bool query_imports; /* they always are */
  galop_function_t *function;
  GALOP_TRY(galop_unpack(args, count, "vs|b", &module, &name, &query_imports));
  GALOP_TRY(module_function(*module, name, &function));
  *result = galop_object(function);
  return GALOP_OK;
}

/* A Disco program was written for workers whose stream is CUDA's legacy one. */
static FUNCTION(get_disco_function) {
  const char *name;
  galop_function_t *function;
  GALOP_TRY(galop_unpack(args, count, "s", &name));
  GALOP_TRY(globals_find(name, ON_LEGACY_STREAM, &function));
  *result = galop_object(function);
  return GALOP_OK;
}

static FUNCTION(is_tensor) {
  *result = galop_bool(count == 1 && args->type == GALOP_TYPE_TENSOR);
  return GALOP_OK;
}

/* TVM gets these only when a model calls one that it lacks: a library that registered the same
 * name afterwards, as MLC-LLM's does, would end the process. */
static const galop_export_t other_functions[] = {
    {"ffi.ModuleGetFunction", get_module_function},
    {"galop.disco.get_global_func", get_disco_function},
    {"galop.disco.is_tensor", is_tensor},
    {"galop.mlc.open", mlc_open},
    {"galop.mlc.load", mlc_load},
    {"mlc.multi_gpu.DispatchFunctionByGroup", mlc_dispatch_by_group},
    {"mlc.multi_gpu.SendFromLastGroupToWorker0", mlc_send_to_worker0},
    {"mlc.multi_gpu.LoadMultiGPU", mlc_load_all},
    {"mlc.multi_gpu.LoadMultiGPUPresharded", mlc_load_all}};

static galop_callback_t *find_in(const galop_export_t *table, size_t count, const char *name) {
  for (size_t i = 0; i < count; i++)
    if (strcmp(table[i].name, name) == 0)
      return table[i].callback;
  return NULL;
}

static galop_status_t start_locked(void) {
  GALOP_TRY(runtime_open());
  for (size_t i = 0; i < LENGTH(disco_functions); i++)
    GALOP_TRY(
        bridge_override(disco_functions[i].name, disco_functions[i].callback, ON_WORKER_STREAM));
  if (!tvm.library)
    return GALOP_OK;
  GALOP_TRY(builtins_override());
  GALOP_TRY(disco_worker_start());
  return library_start();
}

galop_status_t globals_start(void) {
  static bool started;
  runtime_lock();
  galop_status_t status = started ? GALOP_OK : start_locked();
  started = status == GALOP_OK;
  runtime_unlock();
  return status;
}

galop_status_t globals_offer(const char *name) {
  GALOP_TRY(bridge_offer(name));
  galop_callback_t *ours = find_in(other_functions, LENGTH(other_functions), name);
  void *theirs = ours ? runtime_global(name) : NULL;
  galop_release(theirs);
  return ours && !theirs ? bridge_override(name, ours, ON_WORKER_STREAM) : GALOP_OK;
}

galop_status_t globals_find(const char *name, stream_use_t use, galop_function_t **out) {
  if (galop_function_lookup(name, out) == GALOP_OK)
    return GALOP_OK;
  galop_callback_t *ours = find_in(disco_functions, LENGTH(disco_functions), name);
  if (ours || (ours = find_in(other_functions, LENGTH(other_functions), name)))
    return galop_function_create(name, ours, NULL, NULL, out);
  if (globals_start() != GALOP_OK)
    return GALOP_FAIL(GALOP_ERR_NOT_FOUND, "Galop has no function '%s', and %s", name,
                      galop_error_message());
  void *function = runtime_global(name);
  if (!function)
    return GALOP_FAIL(GALOP_ERR_NOT_FOUND, "neither Galop nor TVM has a function '%s'", name);
  bool is_builtin = strstr(name, "vm.builtin.") == name;
  galop_status_t status =
      bridge_import(name, function, NULL, is_builtin ? ON_CURRENT_STREAM : use, out);
  galop_release(function);
  return status;
}

galop_status_t module_function(galop_value_t module, const char *name, galop_function_t **out) {
  *out = NULL;
  if (module.type == TVM_TYPE_MODULE) {
    void *function;
    GALOP_TRY(globals_start());
    GALOP_TRY(runtime_module_function(module.as.object, name, &function));
    galop_status_t status =
        function ? bridge_import(name, function, NULL, ON_CURRENT_STREAM, out) : GALOP_OK;
    galop_release(function);
    return status;
  }
  if (module.type == GALOP_TYPE_NONE)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "expected a module, got None");
  galop_value_t found;
  GALOP_TRY(
      call_builtin("get_function", ARGS(module, galop_string(name), galop_bool(true)), &found));
  *out = found.as.pointer;
  return GALOP_OK;
}

galop_status_t module_function_or_global(galop_value_t module, const char *name,
                                         galop_function_t **out) {
  *out = NULL;
  if (module.type != GALOP_TYPE_NONE)
    GALOP_TRY(module_function(module, name, out));
  return *out ? GALOP_OK : globals_find(name, ON_LEGACY_STREAM, out);
}
