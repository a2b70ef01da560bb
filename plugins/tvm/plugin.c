/* The TVM plug-in: libraries that TVM or tvm-ffi built, as Galop modules. galop_module_load sends
 * them here. While they run, Galop stands in for Disco, and for TVM's pools and CUDA loader. */
#include "disco.h"
#include "globals.h"
#include "model.h"

#include <string.h>

static FUNCTION(check) {
  GALOP_TRY(galop_unpack(args, count, ""));
  GALOP_TRY(globals_start());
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
  galop_status_t status = globals_start();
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

static FUNCTION(get_global) {
  const char *name;
  galop_function_t *function;
  GALOP_TRY(galop_unpack(args, count, "s", &name));
  GALOP_TRY(globals_find(name, ON_CURRENT_STREAM, &function));
  *result = galop_object(function);
  return GALOP_OK;
}

/* The _metadata of a module, on any host: a library for GPUs needs none for this. */
static FUNCTION(metadata) {
  const galop_value_t *module;
  GALOP_TRY(galop_unpack(args, count, "v", &module));
  const model_t *model = module->type == GALOP_TYPE_OBJECT ? model_of(module->as.object) : NULL;
  if (!model)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "TVM did not build it");
  return model_call_on_host(model, "_metadata", result);
}

static galop_status_t convert(const galop_value_t *args, int32_t count, side_t side,
                              galop_value_t *result) {
  const galop_value_t *value;
  GALOP_TRY(galop_unpack(args, count, "v", &value));
  GALOP_TRY(globals_start());
  return bridge_convert(value, side, result);
}

static FUNCTION(to_tvm) {
  return convert(args, count, TO_TVM, result);
}

static FUNCTION(from_tvm) {
  return convert(args, count, TO_GALOP, result);
}

GALOP_MODULE({"check", check}, {"from_tvm", from_tvm}, {"get_global", get_global},
             {"load_vm_module", disco_load_vm_module}, {"metadata", metadata},
             {"open_library", open_library}, {"to_tvm", to_tvm})
