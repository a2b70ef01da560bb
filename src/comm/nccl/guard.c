#include "comm/nccl/guard.h"

#include "base/object.h"
#include "comm/poison.h"
#include "device/cuda_extras.h"

#include <galop/kernel.h>

/* From guard.cu, embedded by the build. */
extern const char nccl_guard_image[], nccl_guard_image_end[];

static galop_kernel_t *begin_kernel, *end_kernel;

static galop_status_t find_kernels(void) {
  static galop_module_t *module;
  size_t bytes = (uintptr_t)nccl_guard_image_end - (uintptr_t)nccl_guard_image;
  if (!module)
    GALOP_TRY(galop_cuda_module_create(nccl_guard_image, bytes, &module));
  if (!begin_kernel)
    GALOP_TRY(galop_module_kernel(module, "galop_nccl_begin", &begin_kernel));
  return end_kernel ? GALOP_OK : galop_module_kernel(module, "galop_nccl_end", &end_kernel);
}

static galop_status_t load_kernels(DLDevice device) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&lock);
  galop_status_t status = find_kernels();
  pthread_mutex_unlock(&lock);
  GALOP_TRY(status);
  GALOP_TRY(galop_kernel_preload(begin_kernel, device));
  return galop_kernel_preload(end_kernel, device);
}

galop_status_t guard_open(galop_bootstrap_t *bootstrap, DLDevice device, nccl_guard_t *guard) {
  size_t bytes = sizeof(guard_page_t) + (size_t)bootstrap->size * sizeof *guard->page->ranks;
  GALOP_TRY(bootstrap_agree(bootstrap, load_kernels(device)));
  GALOP_TRY(bootstrap_spans_hosts(bootstrap)
                ? bootstrap_abort_on(bootstrap, region_create(bytes, &guard->region))
                : bootstrap_share_region(bootstrap, bytes, &guard->region));
  guard->rank = bootstrap->rank;
  guard->page = guard->region->base;
  return bootstrap_agree(bootstrap,
                         cuda_pin_region(guard->region, device.device_id, (void **)&guard->on_gpu));
}

static galop_status_t launch(galop_kernel_t *kernel, uint32_t threads, void *argument,
                             galop_stream_t *stream) {
  galop_launch_t shape = {.struct_size = sizeof shape, .block = {threads}};
  return galop_kernel_launch(kernel, &shape, &argument, stream);
}

static int64_t awaits_of(const collective_t *calls, int count) {
  const signature_t *first = &calls->signature;
  for (int i = 1; i < count; i++)
    if (calls[i].signature.root != first->root)
      return AWAITS_SOME;
  if (is_pairwise(first->operation))
    return 1 + first->root;
  bool joins_all = first->operation == OP_ALLREDUCE || first->operation == OP_REDUCE_SCATTER ||
                   first->operation == OP_ALLGATHER || first->operation == OP_ALL_TO_ALL;
  return joins_all && !(first->flags & SIGNATURE_UNEVEN) ? AWAITS_ALL : AWAITS_SOME;
}

galop_status_t guard_begin(const nccl_guard_t *guard, const collective_t *calls, int count) {
  call_begin_t call = {&guard->on_gpu->ranks[guard->rank].log, awaits_of(calls, count),
                       calls->timeout_ns};
  return launch(begin_kernel, 1, &call, calls->stream);
}

static call_end_t end_of(const nccl_guard_t *guard, const collective_t *c) {
  call_end_t call = {.aborted = (const uint32_t *)&guard->on_gpu->aborted,
                     .poison = poison_of(c->signature.dtype),
                     .outputs = {c->recv},
                     .bytes = {c->recv ? c->recv_bytes : 0}};
  if (c->reduces || !c->send || !c->recv || !c->from[guard->rank].bytes)
    return call;
  span_t own = c->from[guard->rank]; /* which is right, and may be the only copy */
  call.bytes[0] = own.offset;
  call.outputs[1] = c->recv + own.offset + own.bytes;
  call.bytes[1] = c->recv_bytes - own.offset - own.bytes;
  return call;
}

galop_status_t guard_end(nccl_guard_t *guard, const collective_t *calls, int count) {
  const uint32_t threads = 1024;
  for (const collective_t *c = calls; c < calls + count - 1; c++) {
    call_end_t call = end_of(guard, c);
    if (c->recv)
      GALOP_TRY(launch(end_kernel, threads, &call, c->stream));
  }
  call_end_t last = end_of(guard, &calls[count - 1]);
  last.log = &guard->on_gpu->ranks[guard->rank].log;
  last.is_outside_graphs = !stream_capture_id(calls->stream);
  GALOP_TRY(launch(end_kernel, threads, &last, calls->stream));
  guard->queued += last.is_outside_graphs;
  return GALOP_OK;
}
