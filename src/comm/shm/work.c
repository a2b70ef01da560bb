#include "comm/shm/work.h"

typedef struct job {
  const shm_t *shm;
  const collective_t *c;
  copy_t *copy;
  char *to, *slot;
  const char *from;
} job_t;

static void share(shm_t *shm, part_t *part, const job_t *job, size_t bytes) {
  if (is_helped(shm, bytes))
    helpers_share(&shm->helpers, shm->threads, part, job, bytes);
  else
    part(job, 0, bytes);
}

static void copy_part(const void *context, size_t offset, size_t bytes) {
  const job_t *job = context;
  job->copy(job->to + offset, job->from + offset, bytes);
}

void copy_with_helpers(shm_t *shm, copy_t *copy, char *to, const char *from, size_t bytes) {
  share(shm, copy_part, &(job_t){.copy = copy, .to = to, .from = from}, bytes);
}

static void reduce_part(const void *context, size_t offset, size_t bytes) {
  const job_t *job = context;
  const char *inputs[GALOP_MAX_HOST_RANKS];
  for (int rank = 0; rank < job->shm->size; rank++)
    inputs[rank] = job->shm->inputs[rank] + offset;
  reduce_list(job->shm, job->c, job->to + offset, inputs, bytes);
}

void reduce_with_helpers(shm_t *shm, const collective_t *c, char *out, size_t bytes) {
  share(shm, reduce_part, &(job_t){shm, c, .to = out}, bytes);
}

/* Where no loop both reduces and copies, small blocks stay in the nearest cache in between. */
static void reduce_part_in_slot(const void *context, size_t offset, size_t bytes) {
  const size_t block = 16384;
  const job_t *job = context;
  const shm_t *shm = job->shm;
  const collective_t *c = job->c;
  sum_in_slot_t *sum_in_slot = shm->loops->sum_in_slot[number_of(c->signature.dtype)];
  if (sum_in_slot && c->signature.reduction == GALOP_SUM && !writes_past_cache(shm, c)) {
    sum_in_slot(job->slot + offset, job->to + offset, job->from + offset, bytes);
    return;
  }
  copy_t *copy = writes_past_cache(shm, c) ? shm->loops->copy_past_cache : copy_plainly;
  for (size_t at = offset, end = offset + bytes; at < end; at += block) {
    const char *inputs[2];
    inputs[shm->rank] = job->from + at;
    inputs[1 - shm->rank] = job->slot + at;
    reduce_list(shm, c, job->slot + at, inputs, MIN(block, end - at));
    copy(job->to + at, job->slot + at, MIN(block, end - at));
  }
}

void reduce_in_slot(shm_t *shm, const collective_t *c, span_t slice, char *slot) {
  job_t job = {shm, c, .to = c->recv + slice.offset, .slot = slot, .from = c->send + slice.offset};
  share(shm, reduce_part_in_slot, &job, slice.bytes);
}
