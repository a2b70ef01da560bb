#include "comm/shm/work.h"

#include "comm/shm/step.h"

typedef struct job {
  const shm_t *shm;
  const collective_t *c;
  copy_t *copy;
  char *to;
  const char *from;
} job_t;

static void share(shm_t *shm, part_t *part, const job_t *job, size_t bytes) {
  if (is_helped(shm, bytes))
    helpers_share(&shm->helpers, shm->threads, shm->rank, part, job, bytes);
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
static void reduce_part_in_slots(const void *context, size_t offset, size_t bytes) {
  const job_t *job = context;
  const shm_t *shm = job->shm;
  sum_in_slots_t *sum = sum_in_slots_for(shm, job->c);
  const size_t block = sum ? bytes : 16384;
  const char *inputs[GALOP_MAX_HOST_RANKS];
  char *outputs[GALOP_MAX_HOST_RANKS];
  for (size_t at = offset, end = offset + bytes; at < end; at += block) {
    inputs[shm->rank] = job->from + at;
    outputs[shm->rank] = job->to + at;
    FOR_EACH_PEER(shm, peer)
      inputs[peer] = outputs[peer] = slot_to(shm, peer)->large + at;
    if (sum) {
      sum(outputs, inputs, shm->size, bytes);
      return;
    }
    reduce_list(shm, job->c, job->to + at, inputs, MIN(block, end - at));
    FOR_EACH_PEER(shm, peer)
      memcpy(outputs[peer], job->to + at, MIN(block, end - at));
  }
}

void reduce_in_slots(shm_t *shm, const collective_t *c, span_t slice) {
  job_t job = {shm, c, .to = c->recv + slice.offset, .from = c->send + slice.offset};
  share(shm, reduce_part_in_slots, &job, slice.bytes);
}
