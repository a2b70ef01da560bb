/* The TVM plug-in: libraries that TVM or tvm-ffi built, as Galop modules. galop_module_load sends
 * them here. While they run, Galop stands in for Disco, and for TVM's pools and CUDA loader. */
#include "bridge.h"
#include "builtins.h"
#include "disco.h"
#include "model.h"

#include <string.h>

#define EXPORT(name, callback) {DISCO name, disco_##callback},
#define EXPORT_AS_NCCL(name, callback) {DISCO "nccl." name, disco_##callback},

static const galop_export_t disco_functions[] = {DISCO_COLLECTIVES(EXPORT) DISCO_COLLECTIVES(
    EXPORT_AS_NCCL) DISCO_ALIASES(EXPORT) DISCO_OTHERS(EXPORT)};

static galop_status_t start_locked(void) {
  GALOP_TRY(runtime_open());
  for (size_t i = 0; i < LENGTH(disco_functions); i++)
    GALOP_TRY(
        bridge_override(disco_functions[i].name, disco_functions[i].callback, ON_WORKER_STREAM));
  if (!tvm.library)
    return GALOP_OK;
  GALOP_TRY(builtins_override());
  return library_start();
}

static galop_status_t start(void) {
  static bool started;
  runtime_lock();
  galop_status_t status = started ? GALOP_OK : start_locked();
  started = status == GALOP_OK;
  runtime_unlock();
  return status;
}

static FUNCTION(check) {
  GALOP_TRY(galop_unpack(args, count, ""));
  GALOP_TRY(start());
  return galop_string_create(tvm.version, strlen(tvm.version), result);
}

static DLDevice default_device(void) {
  const galop_worker_t *worker;
  return galop_worker_current(&worker) == GALOP_OK ? worker->device : (DLDevice){kDLCPU, 0};
}

/* Set by load_vm_module for its load: where to start a Relax model at once. */
static _Thread_local DLDevice vm_device;

/* For galop_module_load, which has checked the file. The arguments are those of library_open. */
static FUNCTION(open_library) {
  const char *path, *loader_path;
  DLDevice asked = vm_device;
  vm_device = (DLDevice){0};
  const galop_array_t *symbols;
  const library_t *library;
  galop_module_t *module;
  GALOP_TRY(galop_unpack(args, count, "ssa", &path, &loader_path, &symbols));
  galop_status_t status = start();
  if (status != GALOP_OK)
    return GALOP_FAIL(status, "%s was built with TVM, but %s", path, galop_error_message());
  GALOP_TRY(library_open(path, loader_path, symbols, &library));
  bool starts = asked.device_type && library->is_relax;
  GALOP_TRY(model_create(library, starts ? asked : default_device(), starts, &module));
  *result = galop_object(module);
  return GALOP_OK;
}

static galop_status_t check_device(DLDevice device) {
  const galop_worker_t *worker;
  if (device.device_type == kDLCPU && device.device_id == 0)
    return GALOP_OK;
  if (device.device_type != kDLCUDA)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "a VM runs on cpu:0 or on a CUDA device");
  if (galop_worker_current(&worker) == GALOP_OK &&
      (worker->device.device_type != kDLCUDA || worker->device.device_id != device.device_id))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "worker %d is not on cuda:%d", worker->id,
                      device.device_id);
  return GALOP_OK;
}

FUNCTION(disco_load_vm_module) {
  const char *path;
  DLDevice device = {0};
  galop_module_t *module;
  GALOP_TRY(galop_unpack(args, count, "s|D", &path, &device));
  device = device.device_type ? device : default_device();
  GALOP_TRY(check_device(device));
  vm_device = device;
  galop_status_t status = galop_module_load(path, &module);
  vm_device = (DLDevice){0};
  GALOP_TRY(status);
  *result = galop_object(module);
  return GALOP_OK;
}

galop_status_t find_global(const char *name, galop_function_t **out) {
  if (galop_function_lookup(name, out) == GALOP_OK)
    return GALOP_OK;
  for (size_t i = 0; i < LENGTH(disco_functions); i++)
    if (strcmp(disco_functions[i].name, name) == 0)
      return galop_function_create(name, disco_functions[i].callback, NULL, NULL, out);
  galop_status_t status = start();
  if (status != GALOP_OK)
    return GALOP_FAIL(status, "Galop has no function '%s', and %s", name, galop_error_message());
  void *function = runtime_global(name);
  if (!function)
    return GALOP_FAIL(GALOP_ERR_NOT_FOUND, "neither Galop nor TVM has a function '%s'", name);
  status = bridge_import(name, function, NULL, out);
  galop_release(function);
  return status;
}

static FUNCTION(get_global) {
  const char *name;
  galop_function_t *function;
  GALOP_TRY(galop_unpack(args, count, "s", &name));
  GALOP_TRY(find_global(name, &function));
  *result = galop_object(function);
  return GALOP_OK;
}

GALOP_MODULE({"check", check}, {"get_global", get_global}, {"load_vm_module", disco_load_vm_module},
             {"open_library", open_library})
