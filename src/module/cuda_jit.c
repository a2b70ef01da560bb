/* Compiling a module of source when its code is first needed. */
#include "base/error.h"
#include "base/value.h"
#include "module/cuda_image.h"
#include "module/cuda_module.h"

galop_status_t cuda_source_image_locked(cuda_module_t *module, int capability, const char **out) {
  galop_bytes_t image;
  if (module->compiled_for != capability) {
    arch_t arch;
    galop_value_t compiled;
    GALOP_TRY(nvrtc_arch_for(capability, &arch));
    GALOP_TRY(nvrtc_compile(module->base.origin, module->image, arch.text, NULL, &compiled));
    galop_value_clear(&module->compiled);
    module->compiled = compiled;
    module->compiled_for = capability;
  }
  value_as_bytes(&module->compiled, &image);
  *out = image.data;
  return cuda_image_check_table(module->base.origin, image, &module->table, false);
}

static galop_status_t names_locked(const cuda_module_t *module, galop_value_t *out) {
  galop_bytes_t image;
  if (value_as_bytes(&module->compiled, &image))
    return cuda_image_names(module->base.origin, image, out);
  if (module->table.count) /* which spares a compilation */
    return table_names(&module->table, out);
  galop_value_t ptx;
  GALOP_TRY(nvrtc_compile(module->base.origin, module->image, NULL, NULL, &ptx));
  value_as_bytes(&ptx, &image);
  galop_status_t status = cuda_image_names(module->base.origin, image, out);
  galop_value_clear(&ptx);
  return status;
}

galop_status_t cuda_source_names(cuda_module_t *module, galop_value_t *out) {
  pthread_mutex_lock(&module->lock);
  galop_status_t status = names_locked(module, out);
  pthread_mutex_unlock(&module->lock);
  return status;
}
