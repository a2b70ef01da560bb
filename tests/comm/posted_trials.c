/* Posted operations, tags, groups and subsets, on the worker's device. */
#include "conformance.h"

#include <stdlib.h>

enum { MOST_RANKS = 8, MOST_HELD = 256, LARGE = 300000 };

typedef struct rig {
  const galop_worker_t *worker;
  galop_comm_t *comm;
  int rank, size, next, previous;
  void *held[MOST_HELD]; /* released at the end */
  int held_count;
} rig_t;

static void *hold(rig_t *r, void *object) {
  return r->held[r->held_count++] = object;
}

static galop_status_t fill(const rig_t *r, galop_tensor_t *x, int32_t first) {
  int64_t count = x->dl.shape[0];
  int32_t *values = malloc((size_t)count * sizeof *values + 1);
  for (int64_t i = 0; i < count; i++)
    values[i] = first + (int32_t)i;
  galop_status_t status =
      galop_copy(x->dl.data, values, (size_t)count * sizeof *values, r->worker->stream);
  if (status == GALOP_OK)
    status = galop_stream_sync(r->worker->stream, 0);
  free(values);
  return status;
}

/* Of int32, counting up from `first`. NULL on failure, which then fails its operation. */
static const DLTensor *ramp(rig_t *r, int64_t count, int32_t first) {
  galop_tensor_t *x;
  if (galop_tensor_create(GALOP_INT32, 1, &count, r->worker->resource, r->worker->stream, &x))
    return NULL;
  return fill(r, hold(r, x), first) == GALOP_OK ? &x->dl : NULL;
}

static galop_status_t expect(const rig_t *r, const char *trial, const DLTensor *x, int32_t first,
                             int32_t step) {
  int64_t count = x->shape[0], wrong = 0;
  int32_t *values = calloc((size_t)count + 1, sizeof *values);
  galop_status_t status = galop_comm_sync(r->comm, r->worker->stream);
  if (status == GALOP_OK)
    status = galop_copy(values, x->data, (size_t)count * sizeof *values, r->worker->stream);
  if (status == GALOP_OK)
    status = galop_stream_sync(r->worker->stream, 0);
  for (int64_t i = 0; i < count; i++)
    wrong += values[i] != first + step * (int32_t)i;
  free(values);
  GALOP_TRY(status);
  return wrong ? GALOP_FAIL(GALOP_ERR_FUNCTION, "%s: %d of %d elements are wrong", trial,
                            (int)wrong, (int)count)
               : GALOP_OK;
}

static galop_op_t transfer(const rig_t *r, galop_op_kind_t kind, const DLTensor *x, int peer,
                           int tag) {
  return (galop_op_t){sizeof(galop_op_t),
                      r->comm,
                      kind,
                      .send = kind == GALOP_OP_SEND ? x : NULL,
                      .recv = kind == GALOP_OP_RECV ? x : NULL,
                      .stream = r->worker->stream,
                      .root = peer,
                      .tag = tag};
}

static galop_status_t post(rig_t *r, galop_op_t op, galop_request_t **out) {
  GALOP_TRY(galop_comm_post(&op, 1, 0, out));
  hold(r, *out);
  return GALOP_OK;
}

static galop_status_t run(galop_op_t op) {
  return galop_comm_post(&op, 1, 0, NULL);
}

static galop_status_t all_send_first(rig_t *r, int64_t count, bool posts_receive) {
  const DLTensor *in = ramp(r, count, -1);
  galop_request_t *sent, *received;
  GALOP_TRY(post(r, transfer(r, GALOP_OP_SEND, ramp(r, count, r->rank), r->next, 0), &sent));
  if (posts_receive) {
    GALOP_TRY(post(r, transfer(r, GALOP_OP_RECV, in, r->previous, 0), &received));
    GALOP_TRY(galop_request_wait(sent));
    GALOP_TRY(galop_request_wait(received));
  } else {
    GALOP_TRY(galop_comm_recv(r->comm, in, r->previous, r->worker->stream));
    GALOP_TRY(galop_request_wait(sent));
  }
  return expect(r, "all send first", in, r->previous, 1);
}

/* With a collective among them, in another place on each rank. */
static galop_status_t group_of_all_pairs(rig_t *r, int64_t count, bool takes_request) {
  galop_op_t ops[2 * MOST_RANKS + 1], *op = ops;
  const DLTensor *in[MOST_RANKS], *sum = ramp(r, 5, 0);
  galop_request_t *request;
  for (int peer = 0; peer < r->size; peer++) {
    *op++ = transfer(r, GALOP_OP_RECV, in[peer] = ramp(r, count + peer, -1), peer, 0);
    *op++ = transfer(r, GALOP_OP_SEND, ramp(r, count + r->rank, 10 * r->rank + peer), peer, 0);
    if (peer == r->rank)
      *op++ = (galop_op_t){sizeof *op, r->comm, GALOP_OP_ALLREDUCE,         GALOP_SUM,
                           sum,        sum,     .stream = r->worker->stream};
  }
  GALOP_TRY(galop_comm_post(ops, (int)(op - ops), 0, takes_request ? &request : NULL));
  if (takes_request)
    GALOP_TRY(galop_request_wait(hold(r, request)));
  for (int peer = 0; peer < r->size; peer++)
    GALOP_TRY(expect(r, "a group", in[peer], 10 * peer + r->rank, 1));
  return expect(r, "a group's collective", sum, 0, r->size);
}

static galop_status_t tags_out_of_order(rig_t *r) {
  static const struct {
    int tag, count;
  } messages[] = {{1, LARGE}, {2, 3}, {1, 7}, {3, LARGE}};
  static const int order[] = {1, 3, 0, 2};
  galop_request_t *sent[4];
  for (int i = 0; i < 4; i++)
    GALOP_TRY(post(r,
                   transfer(r, GALOP_OP_SEND, ramp(r, messages[i].count, 10 * r->rank + i), r->next,
                            messages[i].tag),
                   &sent[i]));
  for (const int *i = order; i < order + 4; i++) {
    const DLTensor *in = ramp(r, messages[*i].count, -1);
    GALOP_TRY(run(transfer(r, GALOP_OP_RECV, in, r->previous, messages[*i].tag)));
    GALOP_TRY(expect(r, "tags", in, 10 * r->previous + *i, 1));
  }
  for (int i = 0; i < 4; i++)
    GALOP_TRY(galop_request_wait(sent[i]));
  return GALOP_OK;
}

static galop_status_t any_source(rig_t *r, int tag) {
  galop_request_t *sent, *received;
  unsigned seen = 0;
  int senders = r->size - (tag == 0); /* with a tag, rank 0 is one too */
  if (r->rank || tag)
    GALOP_TRY(post(r, transfer(r, GALOP_OP_SEND, ramp(r, 40000, r->rank), 0, tag), &sent));
  for (int i = 0; r->rank == 0 && i < senders; i++) {
    const DLTensor *in = ramp(r, 40000, -1);
    GALOP_TRY(post(r, transfer(r, GALOP_OP_RECV, in, GALOP_ANY_SOURCE, tag), &received));
    GALOP_TRY(galop_request_wait(received));
    GALOP_TRY(expect(r, "any source", in, galop_request_source(received), 1));
    seen |= 1u << galop_request_source(received);
  }
  if (r->rank == 0 && __builtin_popcount(seen) != senders)
    return GALOP_FAIL(GALOP_ERR_FUNCTION, "the sources were %#x", seen);
  return r->rank || tag ? galop_request_wait(sent) : GALOP_OK;
}

/* On CPU tensors, since GPU work on one stream cannot pass other work. */
static galop_status_t two_communicators_in_different_orders(rig_t *r) {
  enum { COUNT = 50000 };
  static _Thread_local int32_t data[3][COUNT];
  galop_comm_t *comms[2] = {r->comm};
  galop_request_t *requests[2];
  DLTensor x[3];
  int64_t count = COUNT;
  GALOP_TRY(galop_comm_split(r->comm, 0, 0, &comms[1]));
  hold(r, comms[1]);
  for (int i = 0; i < 3; i++) {
    x[i] = (DLTensor){data[i], {kDLCPU, 0}, 1, GALOP_INT32, .shape = &count};
    data[i][COUNT - 1] = i + 1;
  }
  for (int step = 0; step < 2; step++) {
    int i = (step + r->rank) % 2;
    GALOP_TRY(post(r,
                   (galop_op_t){sizeof(galop_op_t), comms[i], GALOP_OP_ALLREDUCE, .send = &x[i],
                                .recv = &x[i]},
                   &requests[i]));
  }
  GALOP_TRY(
      galop_comm_allreduce(r->comm, &x[0], &x[2], GALOP_SUM, NULL)); /* follows the posted one */
  GALOP_TRY(galop_request_wait(requests[1]));
  GALOP_TRY(galop_request_wait(requests[0]));
  bool right = data[0][COUNT - 1] == r->size && data[1][COUNT - 1] == 2 * r->size &&
               data[2][COUNT - 1] == r->size * r->size;
  return right ? GALOP_OK : GALOP_FAIL(GALOP_ERR_FUNCTION, "posted sums are wrong");
}

static galop_status_t uneven_collective(rig_t *r) {
  int64_t counts[MOST_RANKS], total = 0, before = 0;
  galop_request_t *request;
  for (int peer = 0; peer < r->size; peer++) {
    total += counts[peer] = 1000 * peer + 1;
    before += peer < r->rank ? counts[peer] : 0;
  }
  const DLTensor *whole = ramp(r, total, -5);
  GALOP_TRY(post(r,
                 (galop_op_t){sizeof(galop_op_t), r->comm, GALOP_OP_ALLGATHER,
                              .send = ramp(r, counts[r->rank], (int32_t)before), .recv = whole,
                              .stream = r->worker->stream, .counts = counts},
                 &request));
  memset(counts, 0xff, sizeof counts); /* the post has taken what it needs */
  GALOP_TRY(galop_request_wait(request));
  return expect(r, "a posted allgather", whole, 0, 1);
}

/* Of all but rank 1, backwards; twice, since the same list must give a new one. */
static galop_status_t subset(rig_t *r) {
  int ranks[MOST_RANKS] = {0}, count = 0;
  for (int rank = r->size - 1; rank >= 0; rank--)
    if (rank != 1)
      ranks[count++] = rank;
  for (int round = 0; round < 2 && r->rank != 1; round++) {
    galop_comm_t *part;
    const DLTensor *x = ramp(r, 9, r->rank);
    GALOP_TRY(galop_comm_subset(r->comm, ranks, count, &part));
    GALOP_TRY(galop_comm_broadcast(hold(r, part), x, x, 0, r->worker->stream));
    GALOP_TRY(expect(r, "a subset", x, ranks[0], 1));
  }
  return GALOP_OK;
}

static galop_status_t try_all(rig_t *r) {
  static const int64_t counts[] = {0, 8, 9, LARGE};
  for (int i = 0; i < 4; i++) {
    GALOP_TRY(all_send_first(r, counts[i], true));
    GALOP_TRY(all_send_first(r, counts[i], false));
    GALOP_TRY(group_of_all_pairs(r, counts[i], i % 2));
  }
  GALOP_TRY(tags_out_of_order(r));
  GALOP_TRY(any_source(r, 7));
  GALOP_TRY(any_source(r, 0));
  GALOP_TRY(two_communicators_in_different_orders(r));
  GALOP_TRY(uneven_collective(r));
  GALOP_TRY(subset(r));
  return galop_comm_barrier(r->comm);
}

galop_status_t try_posting(void *unused, const galop_value_t *args, int32_t count,
                           galop_value_t *result) {
  rig_t r = {0};
  GALOP_TRY(galop_worker_current(&r.worker));
  r.comm = r.worker->world;
  r.rank = galop_comm_rank(r.comm);
  r.size = galop_comm_size(r.comm);
  r.next = (r.rank + 1) % r.size;
  r.previous = (r.rank + r.size - 1) % r.size;
  GALOP_TRY(try_all(&r)); /* after a failure, posted work may still use what is held */
  while (r.held_count)
    galop_release(r.held[--r.held_count]);
  return GALOP_OK;
}

galop_status_t leave_posted(void *unused, const galop_value_t *args, int32_t count,
                            galop_value_t *result) {
  static _Thread_local int32_t data[3];
  const galop_worker_t *worker;
  galop_request_t *request;
  GALOP_TRY(galop_worker_current(&worker));
  DLTensor x[3];
  for (int i = 0; i < 3; i++)
    x[i] = (DLTensor){&data[i], {kDLCPU, 0}, .dtype = GALOP_INT32};
  int next = (worker->id + 1) % worker->workers;
  galop_op_t ops[] = {
      {sizeof *ops, worker->world, GALOP_OP_RECV, .recv = &x[0], .root = GALOP_ANY_SOURCE},
      {sizeof *ops, worker->world, GALOP_OP_SEND, .send = &x[1], .root = next, .tag = 1},
      {sizeof *ops, worker->world, GALOP_OP_ALLREDUCE, .send = &x[2], .recv = &x[2]}};
  GALOP_TRY(galop_comm_post(ops, worker->id ? 2 : 3, 0, &request));
  galop_release(request);
  return GALOP_OK;
}
