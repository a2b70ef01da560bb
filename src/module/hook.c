#include "module/hook.h"

#include "base/error.h"
#include "base/sized.h"

#include <galop/kernel.h>

#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static galop_module_hook_t hook;
static hooked_t *modules;

static galop_status_t tell_loaded(hooked_t *entry) {
  if (!hook.loaded ||
      CUDA_RESULT(entry->gpu, cuModuleGetGlobal, NULL, &(size_t){0}, entry->module, hook.symbol))
    return GALOP_OK;
  cuda_scope_t scope = cuda_enter(entry->gpu);
  galop_status_t status = hook.loaded(hook.context, entry->module);
  cuda_leave(&scope, CUDA_SUCCESS);
  entry->heard = status == GALOP_OK;
  return status;
}

static void tell_unloading(hooked_t *entry) {
  if (entry->heard && hook.unloading) {
    cuda_scope_t scope = cuda_enter(entry->gpu);
    hook.unloading(hook.context, entry->module);
    cuda_leave(&scope, CUDA_SUCCESS);
  }
  entry->heard = false;
}

galop_status_t hook_announce(hooked_t *entry, int gpu, CUmodule module) {
  pthread_mutex_lock(&lock);
  *entry = (hooked_t){modules, module, gpu, false};
  galop_status_t status = tell_loaded(entry);
  if (status == GALOP_OK)
    modules = entry;
  pthread_mutex_unlock(&lock);
  return status;
}

void hook_forget(hooked_t *entry) {
  pthread_mutex_lock(&lock);
  tell_unloading(entry);
  hooked_t **link = &modules;
  while (*link != entry)
    link = &(*link)->next;
  *link = entry->next;
  pthread_mutex_unlock(&lock);
}

galop_status_t galop_module_hook_set(const galop_module_hook_t *replacement) {
  galop_module_hook_t chosen;
  GALOP_TRY(sized_struct_read(&chosen, sizeof chosen, replacement));
  REQUIRE(!replacement || (chosen.symbol && chosen.loaded));
  pthread_mutex_lock(&lock);
  for (hooked_t *entry = modules; entry; entry = entry->next)
    tell_unloading(entry);
  hook = chosen;
  galop_status_t status = GALOP_OK;
  for (hooked_t *entry = modules; entry && status == GALOP_OK; entry = entry->next)
    status = tell_loaded(entry);
  pthread_mutex_unlock(&lock);
  return status;
}
