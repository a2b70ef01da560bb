/* A graph in which every kind of collective feeds the next, so that one stale value shows at the
 * end. Every tensor is float32, and holds whole numbers that depend on the round. */
#include "conformance.h"

#include <math.h>
#include <stdlib.h>
#include <time.h>

enum { SMALL = 1024, LARGE = 288 * SMALL }; /* goes through lanes for any ranks, and for none */

typedef struct rig {
  const galop_worker_t *w;
  galop_symmetric_t *symmetric;
  float *memory, *host;
  float *input, *large, *shared, *passed, *small, *all, *residual, *normed;
  size_t count;
} rig_t;

#define AT(rig, data, count)                                                                       \
  (&(DLTensor){data, (rig)->w->device, 1, GALOP_FLOAT32, (int64_t[]){count}, NULL, 0})

static galop_status_t queue_chain(const rig_t *r) {
  galop_comm_t *comm = r->w->world;
  galop_stream_t *s = r->w->stream;
  int id = r->w->id, last = r->w->workers - 1;
  DLTensor *large = AT(r, r->large, LARGE), *shared = AT(r, r->shared, LARGE);
  DLTensor *passed = AT(r, r->passed, LARGE), *small = AT(r, r->small, SMALL);
  GALOP_TRY(galop_comm_allreduce(comm, AT(r, r->input, LARGE), large, GALOP_SUM, s));
  GALOP_TRY(galop_comm_allreduce(comm, large, shared, GALOP_SUM, s));
  GALOP_TRY(galop_comm_allreduce(comm, shared, shared, GALOP_MAX, s));
  GALOP_TRY(galop_comm_allreduce(comm, shared, large, GALOP_MIN, s));
  GALOP_TRY(id ? galop_comm_recv(comm, passed, id - 1, s) : galop_comm_send(comm, large, 1, s));
  if (id && id < last)
    GALOP_TRY(galop_comm_send(comm, passed, id + 1, s));
  GALOP_TRY(galop_comm_broadcast(comm, passed, passed, last, s));
  GALOP_TRY(
      galop_comm_allreduce(comm, AT(r, r->passed + LARGE - SMALL, SMALL), small, GALOP_SUM, s));
  GALOP_TRY(
      galop_comm_allgather(comm, small, AT(r, r->all, (int64_t)SMALL * r->w->workers), NULL, s));
  GALOP_TRY(galop_fill(r->residual, 0, SMALL * sizeof(float), s));
  return galop_comm_allreduce_rms_norm(comm, AT(r, r->all + (size_t)last * SMALL, SMALL),
                                       AT(r, r->residual, SMALL), AT(r, r->input, SMALL), 0,
                                       AT(r, r->normed, SMALL), s);
}

static float pattern(int round, int i) {
  return (float)((i + 7 * round) % 61 + 1);
}

static galop_status_t check(const rig_t *r, int round) {
  float n = (float)r->w->workers, offset = n * (n - 1) / 2, squares = 0;
  const float *passed = r->host + (r->passed - r->memory),
              *normed = r->host + (r->normed - r->memory);
  const float *residual = r->host + (r->residual - r->memory);
  int wrong = 0;
  for (int i = 0; i < LARGE; i++)
    wrong += passed[i] != n * (n * pattern(round, i) + offset);
  for (int i = 0; i < SMALL; i++) {
    wrong += residual[i] != n * n * passed[LARGE - SMALL + i];
    squares += residual[i] * residual[i];
  }
  for (int i = 0; i < SMALL; i++) {
    float expected = residual[i] / sqrtf(squares / SMALL) * (pattern(round, i) + (float)r->w->id);
    wrong += !(fabsf(normed[i] / expected - 1) < 1e-4f);
  }
  return wrong ? GALOP_FAIL(GALOP_ERR_FUNCTION, "%d elements are wrong in round %d", wrong, round)
               : GALOP_OK;
}

static void dawdle(void *unused) {
  nanosleep(&(struct timespec){0, 300000}, NULL);
}

/* Every tenth round runs outside the graph, since both ways share the same counters. */
static galop_status_t run_rounds(const rig_t *r, galop_graph_t *graph, int rounds) {
  galop_stream_t *s = r->w->stream;
  for (int round = 0; round < rounds; round++) {
    for (int i = 0; i < LARGE; i++)
      r->host[i] = pattern(round, i) + (float)r->w->id;
    GALOP_TRY(galop_copy(r->input, r->host, LARGE * sizeof(float), s));
    if (round % r->w->workers == r->w->id)
      GALOP_TRY(galop_stream_call(s, dawdle, NULL));
    GALOP_TRY(round % 10 == 9 ? queue_chain(r) : galop_graph_launch(graph, s));
    GALOP_TRY(galop_comm_sync(r->w->world, s));
    GALOP_TRY(galop_copy(r->host, r->memory, r->count * sizeof(float), s));
    GALOP_TRY(galop_stream_sync(s, 0));
    GALOP_TRY(check(r, round));
  }
  return GALOP_OK;
}

static galop_status_t capture_and_run(rig_t *r, int rounds) {
  r->input = r->memory;
  r->large = r->input + LARGE;
  r->passed = r->large + LARGE;
  r->small = r->passed + LARGE;
  r->residual = r->small + SMALL;
  r->normed = r->residual + SMALL;
  r->all = r->normed + SMALL;
  r->shared = r->symmetric ? r->symmetric->data[r->w->id] : r->large;
  galop_graph_t *graph = NULL;
  GALOP_TRY(galop_graph_begin(r->w->stream));
  galop_status_t status = queue_chain(r), ended = galop_graph_end(r->w->stream, &graph);
  status = status ? status : ended ? ended : run_rounds(r, graph, rounds);
  galop_release(graph);
  return status;
}

galop_status_t replay_collectives(void *unused, const galop_value_t *args, int32_t count,
                                  galop_value_t *result) {
  rig_t r = {0};
  int64_t rounds;
  GALOP_TRY(galop_worker_current(&r.w));
  GALOP_TRY(galop_unpack(args, count, "i", &rounds));
  r.count = 3 * (size_t)LARGE + (3 + (size_t)r.w->workers) * SMALL;
  size_t bytes = r.count * sizeof(float);
  GALOP_TRY(galop_alloc(r.w->resource, bytes, r.w->stream, (void **)&r.memory));
  r.host = malloc(bytes);
  galop_status_t status =
      r.host ? make_symmetric(r.w, LARGE * sizeof(float), &r.symmetric) : GALOP_ERR_MEMORY;
  if (status == GALOP_OK)
    status = capture_and_run(&r, (int)rounds);
  galop_release(r.symmetric);
  free(r.host);
  galop_free(r.w->resource, r.memory, bytes, r.w->stream);
  return status;
}
