#include "model.h"

#include "builtins.h"
#include "globals.h"

#include <stdlib.h>
#include <string.h>

enum { NAIVE_ALLOCATOR = 1, POOLED_ALLOCATOR = 2 };

struct model {
  model_t *next;
  const galop_module_t *module; /* which owns it */
  const library_t *library;
  DLDevice device;
  vm_t *vm; /* NULL until started; under the runtime's lock */
};

static model_t *models; /* under the runtime's lock */

static void destroy_vm(void *self) {
  vm_t *vm = self;
  galop_release(vm->module);
  galop_release(vm->pool);
  pthread_mutex_destroy(&vm->lock);
}

static galop_status_t create_pool(DLDevice device, galop_resource_t **out) {
  galop_resource_t *upstream;
  GALOP_TRY(galop_default_resource_retain(device, &upstream));
  galop_status_t status = galop_pool_create(upstream, NULL, out);
  galop_release(upstream);
  return status;
}

/* TVM's allocator is left with the model's constants and the host's small needs. On a GPU it must
 * not pool: a VM's constants may be in use when it ends, and only a real free waits for that. */
static galop_status_t initialise(vm_t *vm, void *function) {
  bool on_gpu = vm->device.device_type == kDLCUDA;
  galop_value_t nothing;
  GALOP_TRY(runtime_call(function,
                         ARGS(galop_int(vm->device.device_type), galop_int(vm->device.device_id),
                              galop_int(on_gpu ? NAIVE_ALLOCATOR : POOLED_ALLOCATOR),
                              galop_int(kDLCPU), galop_int(0), galop_int(POOLED_ALLOCATOR)),
                         &nothing));
  return on_gpu ? builtins_finish_copies(vm->device) : GALOP_OK;
}

static galop_status_t start_vm(vm_t *vm, const library_t *library) {
  galop_value_t module;
  void *function = NULL;
  GALOP_TRY(create_pool(vm->device, &vm->pool));
  for (size_t i = 0; i < library->callees.count; i++)
    GALOP_TRY(globals_offer(library->callees.names[i]));
  GALOP_TRY(runtime_call_method(library->module, "vm_load_executable", NULL, 0, &module));
  if (module.type >= GALOP_TYPE_OBJECT) {
    vm->module = module.as.object;
    GALOP_TRY(runtime_module_function(vm->module, "vm_initialization", &function));
  }
  if (!function)
    return GALOP_FAIL(GALOP_ERR_FORMAT, "it is no Relax model: what its vm_load_executable gives "
                                        "has no vm_initialization");
  galop_status_t status = initialise(vm, function);
  galop_release(function);
  return status;
}

/* Call it under the runtime's lock. */
static galop_status_t create_vm(const library_t *library, DLDevice device, vm_t **out) {
  static const galop_class_t vm_class = {"VM", destroy_vm};
  vm_t *vm;
  GALOP_TRY(galop_object_create(&vm_class, sizeof *vm, (void **)&vm));
  vm->device = device;
  vm->lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
  galop_status_t status = start_vm(vm, library);
  if (status == GALOP_OK) {
    *out = vm;
    return GALOP_OK;
  }
  galop_release(vm);
  return GALOP_FAIL(status, "cannot start %s: %s", library->path, galop_error_message());
}

static galop_status_t start(model_t *model) {
  const library_t *library = model->library;
  if (library->kernels && model->device.device_type != kDLCUDA)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT,
                      "cannot start %s: it was compiled for CUDA: run it on workers on a GPU",
                      library->path);
  runtime_lock();
  galop_status_t status = model->vm ? GALOP_OK : create_vm(library, model->device, &model->vm);
  runtime_unlock();
  return status;
}

model_t *model_of(const void *object) {
  runtime_lock();
  model_t *model = models;
  while (model && model->module != object)
    model = model->next;
  runtime_unlock();
  return model;
}

galop_status_t model_tvm_module(model_t *model, galop_value_t *out) {
  bool is_relax = model->library->is_relax;
  if (is_relax)
    GALOP_TRY(start(model));
  *out = galop_object(galop_retain(is_relax ? model->vm->module : model->library->module));
  return GALOP_OK;
}

galop_status_t model_call_on_host(const model_t *model, const char *name, galop_value_t *result) {
  vm_t *vm;
  if (!name_list_has(&model->library->entries, name))
    return GALOP_FAIL(GALOP_ERR_NOT_FOUND, "%s has no function '%s'", model->library->path, name);
  runtime_lock();
  galop_status_t status = create_vm(model->library, (DLDevice){kDLCPU, 0}, &vm);
  runtime_unlock();
  GALOP_TRY(status);
  status = runtime_call_method(vm->module, name, NULL, 0, result);
  galop_release(vm);
  return status;
}

/* Relax functions come first, then compiled ones, then the VM's own such as `invoke_closure`. */
static galop_status_t find_function(void *self, const char *name, galop_function_t **out) {
  model_t *model = self;
  const library_t *library = model->library;
  void *function = NULL;
  vm_t *vm = NULL;
  if (!name_list_has(&library->entries, name))
    GALOP_TRY(runtime_module_function(library->module, name, &function));
  if (!function && library->is_relax && !name_list_has(&library->callees, name)) {
    GALOP_TRY(start(model));
    vm = model->vm;
    pthread_mutex_lock(&vm->lock);
    galop_status_t status = runtime_module_function(vm->module, name, &function);
    pthread_mutex_unlock(&vm->lock);
    GALOP_TRY(status);
  }
  *out = NULL;
  galop_status_t status =
      function ? bridge_import(name, function, vm, ON_CURRENT_STREAM, out) : GALOP_OK;
  galop_release(function);
  return status;
}

static int compare_names(const void *a, const void *b) {
  return strverscmp(((const galop_value_t *)a)->as.string, ((const galop_value_t *)b)->as.string);
}

/* Leaves out the operators that a model's Relax functions are made of. */
static galop_status_t list_functions(void *self, galop_value_t *out) {
  const library_t *library = ((model_t *)self)->library;
  galop_value_t *names = calloc(library->entries.count + library->exports.count + 1, sizeof *names);
  size_t count = 0;
  if (!names)
    return FAIL_MEMORY();
  for (size_t i = 0; i < library->entries.count; i++)
    names[count++] = galop_string(library->entries.names[i]);
  for (size_t i = 0; i < library->exports.count; i++) {
    const char *name = library->exports.names[i];
    if (!name_list_has(&library->callees, name) && !name_list_has(&library->entries, name))
      names[count++] = galop_string(name);
  }
  qsort(names, count, sizeof *names, compare_names);
  galop_status_t status = galop_array_create(names, count, out);
  free(names);
  return status;
}

static void destroy_model(void *self) {
  model_t *model = self, **link = &models;
  runtime_lock();
  while (*link && *link != model)
    link = &(*link)->next;
  if (*link)
    *link = model->next;
  runtime_unlock();
  galop_release(model->vm);
  free(model);
}

galop_status_t model_create(const library_t *library, DLDevice device, bool start_now,
                            galop_module_t **out) {
  galop_library_ops_t ops = {sizeof ops, library->is_relax ? "relax" : "tvm-ffi", list_functions,
                             find_function, destroy_model};
  model_t *model = malloc(sizeof *model);
  if (!model)
    return FAIL_MEMORY();
  *model = (model_t){.library = library, .device = device};
  galop_status_t status = start_now ? start(model) : GALOP_OK;
  if (status == GALOP_OK)
    status = galop_library_create(library->path, &ops, model, out);
  if (status != GALOP_OK) {
    destroy_model(model);
    return status;
  }
  runtime_lock();
  model->module = *out;
  model->next = models;
  models = model;
  runtime_unlock();
  return GALOP_OK;
}
