/* The memory behind an allreduce in a user's kernel. */
#include "base/object.h"
#include "comm/comm.h"
#include "comm/watchdog.h"
#include "device/device.h"

#include <galop/device_comm.h>
#include <galop/symmetric.h>

struct galop_device_comm {
  galop_object_t header;
  galop_comm_t *comm;
  galop_symmetric_t *inboxes;
  galop_tensor_t *watch;
  watchdog_t *watchdog;
  galop_device_view_t view;
};

static void destroy_device_comm(void *self) {
  galop_device_comm_t *device_comm = self;
  galop_release(device_comm->watchdog);
  galop_release(device_comm->watch);
  galop_release(device_comm->inboxes);
  galop_release(device_comm->comm);
}

static galop_status_t make_inboxes(galop_device_comm_t *self) {
  galop_comm_t *comm = self->comm;
  galop_device_view_t *view = &self->view;
  size_t bytes = 2 * (size_t)view->size * 2 * (size_t)view->pairs * sizeof **view->inboxes;
  galop_symmetric_heap_t *heap = NULL;
  galop_stream_t *stream;
  GALOP_TRY(galop_stream_borrow(comm->device, NULL, &stream));
  galop_status_t status;
  if (!(status = galop_symmetric_heap_create(comm->bootstrap, comm->device, &heap)) &&
      !(status = galop_symmetric_alloc(heap, bytes, stream, &self->inboxes)) &&
      !(status = galop_fill(self->inboxes->data[view->rank], 0, bytes, stream)))
    status = galop_comm_sync(comm, stream);
  for (int rank = 0; rank < view->size && status == GALOP_OK; rank++)
    view->inboxes[rank] = self->inboxes->data[rank];
  object_discard(heap);
  object_discard(stream);
  return status;
}

static galop_status_t make_watch(galop_device_comm_t *self) {
  galop_resource_t *pinned;
  int64_t bytes = sizeof *self->view.watch;
  GALOP_TRY(galop_plain_resource_create((DLDevice){kDLCUDAHost, 0}, &pinned));
  galop_status_t status = galop_tensor_create(GALOP_UINT8, 1, &bytes, pinned, NULL, &self->watch);
  object_discard(pinned);
  if (status == GALOP_OK)
    *(self->view.watch = self->watch->dl.data) = (galop_device_watch_t){.clock = 1};
  return status;
}

static void abandon(const galop_device_comm_t *self) {
  __atomic_store_n(&self->view.watch->abandoned, 1, __ATOMIC_RELAXED);
}

static void keep_watch(void *context) {
  const galop_device_comm_t *self = context;
  self->view.watch->clock++;
  if (watchdog_sees_failure(self->comm))
    abandon(self);
}

static galop_status_t connect_ranks(galop_device_comm_t *self) {
  GALOP_TRY(make_watch(self));
  GALOP_TRY(watchdog_start(keep_watch, self, &self->watchdog));
  GALOP_TRY(make_inboxes(self));
  return galop_comm_barrier(self->comm); /* so that nobody writes to an inbox before it is clear */
}

static galop_status_t create(galop_comm_t *comm, int32_t pairs, galop_device_comm_t **out) {
  static const galop_class_t device_comm_class = {"device communicator", destroy_device_comm};
  const galop_bootstrap_t *bootstrap = comm->bootstrap;
  if (pairs < 1 || pairs > 1 << 24)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "a device communicator takes 1 to 2^24 pairs, not %d",
                      pairs);
  if (comm->device.device_type != kDLCUDA)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "a device communicator needs a communicator with a GPU");
  if (bootstrap->size > 1 && comm->engines[MAIN_ENGINE].backend != &cuda_backend)
    return GALOP_FAIL(GALOP_ERR_UNAVAILABLE,
                      "a device communicator needs the cuda back end, and these ranks use %s",
                      galop_comm_backend(comm));
  galop_device_comm_t *self = object_new(&device_comm_class, sizeof *self);
  if (!self)
    return FAIL_MEMORY();
  self->comm = galop_retain(comm);
  self->view = (galop_device_view_t){.rank = bootstrap->rank,
                                     .size = bootstrap->size,
                                     .pairs = pairs,
                                     .processors = MAX(comm->topology.processors_each, 1),
                                     .shares_gpu = comm->topology.gpu_is_shared,
                                     .timeout = bootstrap->timeout_ns / WATCHDOG_PERIOD_NS + 1};
  RETURN_OBJECT(connect_ranks(self), self, out);
}

galop_status_t galop_device_comm_create(galop_comm_t *comm, int32_t pairs,
                                        galop_device_comm_t **out) {
  REQUIRE(comm && out);
  return bootstrap_abort_on(comm->bootstrap, create(comm, pairs, out));
}

const galop_device_view_t *galop_device_comm_view(const galop_device_comm_t *device_comm) {
  return &device_comm->view;
}

galop_status_t galop_device_comm_sync(galop_device_comm_t *self, galop_stream_t *stream) {
  REQUIRE(self);
  galop_status_t status = galop_comm_sync(self->comm, stream);
  if (status != GALOP_OK)
    abandon(self);
  else if (__atomic_load_n(&self->view.watch->abandoned, __ATOMIC_RELAXED))
    status = bootstrap_abort_on(
        self->comm->bootstrap,
        GALOP_FAIL(GALOP_ERR_TIMEOUT, "a kernel of rank %d gave up waiting, so its results are NaN",
                   self->view.rank));
  return status;
}
