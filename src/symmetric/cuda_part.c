#include "symmetric/cuda_part.h"

#include "base/object.h"
#include "device/cuda_pages.h"
#include "symmetric/sleep.h"

#include <stdlib.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, part) parts; /* those that were made in full */

uint64_t part_this_thread(void) {
  static _Atomic uint64_t threads;
  static _Thread_local uint64_t number;
  return number ? number : (number = ++threads);
}

static galop_status_t export_pages(void *self, void *unused, uint64_t question, void *answer,
                                   int *fd) {
  const part_t *part = self;
  GALOP_TRY(check_awake(part->spec.address));
  return cuda_export_pages(part->spec.gpu, part->spec.address, fd);
}

static galop_status_t import_pages(const part_spec_t *spec) {
  loan_t *loan;
  int fd;
  GALOP_TRY(loan_take(&spec->loan, spec->timeout_ns, &loan));
  galop_status_t status = loan_ask(loan, 0, NULL, 0, &fd);
  object_discard(loan);
  GALOP_TRY(status);
  status = cuda_map_exported(spec->gpu, spec->address, spec->bytes, fd, 0);
  close(fd);
  return status;
}

static galop_status_t map_part(part_t *part) {
  const part_spec_t *spec = &part->spec;
  GALOP_TRY(spec->kind == PART_OWN         ? cuda_map(spec->gpu, spec->address, spec->bytes)
            : spec->kind == PART_OF_THREAD ? cuda_grant(spec->gpu, spec->address, spec->bytes)
                                           : import_pages(spec));
  part->is_mapped = true;
  return GALOP_OK;
}

static void unmap_part(part_t *part) {
  if (part->is_mapped && part->spec.kind != PART_OF_THREAD)
    cuda_unmap(part->spec.gpu, part->spec.address, part->spec.bytes);
  part->is_mapped = false;
}

static void destroy_part(void *self) {
  part_t *part = self;
  loan_withdraw(&part->offer);
  pthread_mutex_lock(&lock);
  if (part->all.le_prev)
    LIST_REMOVE(part, all);
  pthread_mutex_unlock(&lock);
  asleep_remove(&part->sleeping);
  unmap_part(part);
  if (part->spec.address && part->spec.kind != PART_OF_THREAD)
    cuda_unreserve(part->spec.gpu, part->spec.address, part->spec.bytes);
  free(part->saved);
}

static galop_status_t open_part(part_t *part) {
  if (part->spec.kind != PART_OF_THREAD)
    GALOP_TRY(cuda_reserve(part->spec.gpu, part->spec.bytes, &part->spec.address));
  GALOP_TRY(map_part(part));
  pthread_mutex_lock(&lock);
  LIST_INSERT_HEAD(&parts, part, all);
  pthread_mutex_unlock(&lock);
  return GALOP_OK;
}

galop_status_t part_create(const part_spec_t *spec, part_t **out) {
  static const galop_class_t part_class = {"symmetric part", destroy_part};
  static const lender_ops_t ops = {.answer = export_pages};
  part_t *part = object_new(&part_class, sizeof *part);
  if (!part)
    return FAIL_MEMORY();
  part->spec = *spec;
  part->offer = (loan_offer_t){.ops = &ops, .subject = part};
  RETURN_OBJECT(open_part(part), part, out);
}

/* This goes past galop_copy, which refuses memory that is asleep. */
static galop_status_t copy_part(const part_t *part, void *to, const void *from,
                                galop_stream_t *stream) {
  GALOP_TRY(
      stream->ops->copy(stream->device.device_id, stream->handle, to, from, part->spec.bytes));
  return galop_stream_sync(stream, 0);
}

static galop_status_t put_to_sleep(part_t *part, galop_stream_t *stream) {
  if (part->spec.kind == PART_OWN && part->is_mapped) {
    if (!part->saved && !(part->saved = malloc(part->spec.bytes)))
      return FAIL_MEMORY();
    GALOP_TRY(copy_part(part, part->saved, part->spec.address, stream));
  }
  if (part->spec.kind != PART_OF_THREAD)
    asleep_add(&part->sleeping, part->spec.address, part->spec.bytes);
  unmap_part(part);
  return GALOP_OK;
}

static galop_status_t wake_if_own(part_t *part, galop_stream_t *stream) {
  if (part->spec.kind != PART_OWN || part->is_mapped)
    return GALOP_OK;
  GALOP_TRY(map_part(part));
  galop_status_t status = copy_part(part, part->spec.address, part->saved, stream);
  if (status != GALOP_OK) {
    unmap_part(part);
    return status;
  }
  free(part->saved);
  part->saved = NULL;
  asleep_remove(&part->sleeping);
  return GALOP_OK;
}

static galop_status_t wake_if_peers(part_t *part, galop_stream_t *unused) {
  if (part->is_mapped)
    return GALOP_OK;
  galop_status_t status = map_part(part);
  /* Its owner has let go or died, but this rank's work may still write to it. */
  if (status == GALOP_ERR_NOT_FOUND || status == GALOP_ERR_PEER_LOST) {
    status = cuda_map(part->spec.gpu, part->spec.address, part->spec.bytes);
    part->is_mapped = status == GALOP_OK;
  }
  if (status == GALOP_OK)
    asleep_remove(&part->sleeping);
  return status;
}

static galop_status_t for_this_threads_parts(galop_status_t (*step)(part_t *, galop_stream_t *),
                                             galop_stream_t *stream) {
  galop_status_t status = GALOP_OK;
  pthread_mutex_lock(&lock);
  for (part_t *part = LIST_FIRST(&parts); part && !status; part = LIST_NEXT(part, all))
    if (part->spec.thread == part_this_thread())
      status = step(part, stream);
  pthread_mutex_unlock(&lock);
  return status;
}

galop_status_t symmetric_sleep(galop_stream_t *stream) {
  return for_this_threads_parts(put_to_sleep, stream);
}

galop_status_t symmetric_wake_own(galop_stream_t *stream) {
  return for_this_threads_parts(wake_if_own, stream);
}

galop_status_t symmetric_wake_peers(void) {
  return for_this_threads_parts(wake_if_peers, NULL);
}
