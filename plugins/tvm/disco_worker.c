#include "disco_worker.h"

#include "bridge.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

/* The thread-local pointer in tvm::runtime::ThreadLocalDiscoWorker::Get(). */
#define POINTER_SYMBOL "_ZZN3tvm7runtime22ThreadLocalDiscoWorker3GetEvE6worker"
#define CREATE_CACHE "vm.builtin.paged_attention_kv_cache_create"

static _Thread_local tvm_disco_worker_t self;     /* zero until a worker is adopted */
static _Thread_local tvm_disco_worker_t **theirs; /* NULL if this TVM has no Disco */

static void point_at(tvm_disco_worker_t *worker) {
  if (theirs)
    *theirs = worker;
}

static void forget(void *unused) {
  point_at(NULL);
  self = (tvm_disco_worker_t){0};
}

galop_status_t disco_worker_adopt(const galop_worker_t *worker) {
  if (self.num_workers)
    return GALOP_OK;
  GALOP_TRY(galop_worker_defer(forget, NULL));
  self = (tvm_disco_worker_t){.worker_id = worker->id,
                              .local_worker_id = worker->id,
                              .num_workers = worker->workers,
                              .num_groups = worker->groups,
                              .default_device = worker->device,
                              .ccl = {GALOP_TYPE_SMALL_STRING, strlen("nccl"), {.small = "nccl"}}};
  theirs = dlsym(RTLD_DEFAULT, POINTER_SYMBOL);
  point_at(&self);
  return GALOP_OK;
}

/* The second argument has the first layer of each group, and then the end. The cache would pick its
 * group's two, but in TVM's wheel it has its own copy of the pointer above, which stays null. So it
 * gets only those two, and in any build of TVM sees no worker. */
static FUNCTION(create_cache) {
  const galop_worker_t *worker = this_worker();
  const galop_shape_t *layers =
      count > 1 && args[1].type == GALOP_TYPE_SHAPE ? args[1].as.pointer : NULL;
  if (!worker || !layers)
    return runtime_call(context, args, count, result);
  if (layers->ndim != 2 && layers->ndim != (size_t)worker->groups + 1)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT,
                      "the model has %zu pipeline stages, so it needs as many groups, not %d",
                      layers->ndim - 1, worker->groups);
  galop_value_t *own = calloc((size_t)count, sizeof *own);
  if (!own)
    return FAIL_MEMORY();
  memcpy(own, args, (size_t)count * sizeof *own);
  galop_status_t status =
      galop_shape_create(layers->dims + (layers->ndim == 2 ? 0 : worker->group_id), 2, &own[1]);
  if (status == GALOP_OK) {
    point_at(NULL);
    status = runtime_call(context, own, count, result);
    point_at(&self);
    galop_value_clear(&own[1]);
  }
  free(own);
  return status;
}

galop_status_t disco_worker_start(void) {
  return bridge_replace(CREATE_CACHE, create_cache, ON_CURRENT_STREAM);
}
