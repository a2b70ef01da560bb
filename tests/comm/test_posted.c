/* Requests, and what becomes of posted operations. posted_trials.c has their results. */
#include "ranks.h"

#include <math.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { RANKS = 3, LARGE = 500000 };

#define OP(comm, kind, ...) ((galop_op_t){sizeof(galop_op_t), comm, GALOP_OP_##kind, __VA_ARGS__})
#define INTS(data, count) HOST(data, GALOP_INT32, count)
#define SUM_OF(comm, x, count) OP(comm, ALLREDUCE, .send = INTS(x, count), .recv = INTS(x, count))

static galop_comm_t *comms[RANKS];

static void open_ranks(double timeout) {
  assert_ok(galop_comm_create_all(RANKS, NULL, NULL, timeout, comms));
  for (int rank = 0; rank < RANKS; rank++)
    until_the_end(comms[rank]);
}

static galop_request_t *post(galop_op_t op, double timeout) {
  galop_request_t *request;
  assert_ok(galop_comm_post(&op, 1, timeout, &request));
  return until_the_end(request);
}

static void note_status(void *seen, galop_status_t status) {
  atomic_store((_Atomic int *)seen, 1 + status);
}

static int await_status(const _Atomic int *seen) {
  while (!*seen)
    sleep_seconds(0.001);
  return *seen - 1;
}

TEST(work_advances_while_the_caller_makes_no_call) {
  static int32_t sums[RANKS][LARGE], sent[LARGE], received[LARGE];
  _Atomic int seen[RANKS + 1] = {0};
  open_ranks(0);
  sent[LARGE - 1] = 7;
  post(OP(comms[0], SEND, .send = INTS(sent, LARGE), .root = 1), 0);
  galop_request_t *request = post(OP(comms[1], RECV, .recv = INTS(received, LARGE)), 0);
  assert_ok(galop_request_on_done(request, note_status, &seen[RANKS]));
  assert_fails(galop_request_on_done(request, note_status, NULL), GALOP_ERR_STATE, "already has");
  for (int rank = 0; rank < RANKS; rank++) {
    sums[rank][LARGE - 1] = rank + 1;
    assert_ok(galop_request_on_done(post(SUM_OF(comms[rank], sums[rank], LARGE), 0), note_status,
                                    &seen[rank]));
  }
  for (int i = 0; i <= RANKS; i++)
    assert_int_equal(await_status(&seen[i]), GALOP_OK);
  assert_int_equal(sums[2][LARGE - 1], 6);
  assert_int_equal(received[LARGE - 1], 7);
}

TEST_ON(one_thread_drives_all_ranks_in_a_group, DEVICES) {
  enum { BYTES = 3 << 20 };
  DLDevice devices[RANKS] = {test_device(), test_device(), test_device()};
  galop_stream_t *streams[RANKS];
  galop_tensor_t *x[RANKS][3];
  galop_op_t ops[RANKS][3];
  assert_ok(galop_comm_create_all(RANKS, devices, NULL, 30, comms));
  for (int rank = 0; rank < RANKS; rank++) {
    galop_stream_t *stream = streams[rank] = open_stream();
    for (int i = 0; i < 3; i++) {
      assert_ok(galop_tensor_create(GALOP_UINT8, 1, (int64_t[]){BYTES}, NULL, stream, &x[rank][i]));
      until_the_end(x[rank][i]);
      assert_ok(galop_fill(x[rank][i]->dl.data, (uint8_t)(rank + 1), BYTES, stream));
    }
    galop_comm_t *comm = until_the_end(comms[rank]);
    ops[rank][0] =
        OP(comm, SEND, .send = &x[rank][0]->dl, .stream = stream, .root = (rank + 1) % RANKS);
    ops[rank][1] =
        OP(comm, RECV, .recv = &x[rank][1]->dl, .stream = stream, .root = (rank + 2) % RANKS);
    ops[rank][2] =
        OP(comm, ALLREDUCE, .send = &x[rank][2]->dl, .recv = &x[rank][2]->dl, .stream = stream);
  }
  assert_ok(galop_comm_post(*ops, 3 * RANKS, 0, NULL));
  for (int rank = 0; rank < RANKS; rank++) {
    assert_ok(galop_comm_sync(comms[rank], streams[rank]));
    assert_filled(x[rank][1]->dl.data, (uint8_t)((rank + 2) % RANKS + 1), BYTES, streams[rank]);
    assert_filled(x[rank][2]->dl.data, 6, BYTES, streams[rank]);
  }
}

TEST_ON(a_request_has_its_own_deadline, "collective receive") {
  int32_t x = 0;
  _Atomic int seen = 0;
  open_ranks(200);
  bool receives = *test_variant() == 'r';
  galop_request_t *request = post(
      receives ? OP(comms[0], RECV, .recv = INTS(&x, 1), .root = 1) : SUM_OF(comms[0], &x, 1), 0.1);
  assert_ok(galop_request_on_done(request, note_status, &seen));
  assert_int_equal(await_status(&seen), GALOP_ERR_TIMEOUT);
  assert_fails(galop_request_wait(request), GALOP_ERR_TIMEOUT,
               receives ? "from rank 1) is not done after 0.1 s" : "0.1 s; rank 1 has not arrived");
  assert_fails(galop_comm_status(comms[2]), GALOP_ERR_TIMEOUT, "aborted by rank 0");
}

TEST(a_request_may_outlast_the_communicators_deadline) {
  int32_t x[RANKS] = {1, 2, 3}, y = 0;
  bool done;
  open_ranks(0.3);
  galop_request_t *sum = post(SUM_OF(comms[0], x, 1), INFINITY);
  galop_request_t *receive = post(OP(comms[0], RECV, .recv = INTS(&y, 1), .root = 1), 60);
  sleep_seconds(1);
  assert_ok(galop_request_test(sum, &done));
  assert_false(done);
  assert_int_equal(galop_request_source(receive), -1);
  assert_ok(galop_comm_post((galop_op_t[]){SUM_OF(comms[1], x + 1, 1), SUM_OF(comms[2], x + 2, 1)},
                            2, 60, NULL));
  assert_ok(galop_comm_send(comms[1], INTS(x + 1, 1), 0, NULL));
  assert_ok(galop_request_wait(sum));
  assert_ok(galop_request_wait(receive));
  assert_int_equal(*x + y, 12);
  assert_fails(galop_request_wait(post(OP(comms[0], RECV, .recv = INTS(&y, 1), .root = 2), 0)),
               GALOP_ERR_TIMEOUT, "rank 2 has not arrived after 0.3 s");
}

TEST(an_abort_ends_all_requests) {
  static int32_t x[2][LARGE];
  open_ranks(200);
  galop_request_t *requests[] = {post(SUM_OF(comms[0], x[0], 1), 0),
                                 post(OP(comms[0], BARRIER, .root = 0), INFINITY),
                                 post(OP(comms[0], SEND, .send = INTS(x[1], LARGE), .root = 1), 0)};
  galop_comm_abort(comms[2], "enough");
  for (size_t i = 0; i < COUNT_OF(requests); i++)
    assert_fails(galop_request_wait(requests[i]), GALOP_ERR_CANCELLED, "by rank 2: enough");
}

static bool call_again(void *comm) {
  assert_fails(galop_comm_barrier(comm), GALOP_ERR_STATE, "in use by an outer call");
  return false;
}

TEST(an_interrupt_callback_cannot_enter_the_collective_that_it_interrupts) {
  open_ranks(200);
  galop_interrupt_set(call_again, comms[0]);
  assert_fails(galop_comm_post(&OP(comms[0], BARRIER, .root = 0), 1, 100, NULL), GALOP_ERR_STATE,
               "outer call");
  galop_interrupt_set(NULL, NULL);
}

TEST(a_receive_from_any_source_fails_only_when_all_have_left) {
  int32_t x = 5, y = 0;
  assert_ok(galop_comm_create_all(RANKS, NULL, NULL, 200, comms));
  galop_op_t receive =
      OP(until_the_end(comms[0]), RECV, .recv = INTS(&y, 1), .root = GALOP_ANY_SOURCE);
  galop_request_t *request = post(receive, 0);
  galop_release(comms[1]);
  sleep_seconds(0.1);
  assert_ok(galop_comm_send(comms[2], INTS(&x, 1), 0, NULL));
  galop_release(comms[2]);
  assert_ok(galop_request_wait(request));
  assert_int_equal(galop_request_source(request), 2);
  assert_int_equal(y, 5);
  assert_fails(galop_request_wait(post(receive, 0)), GALOP_ERR_PEER_LOST, "no rank can send");
}

TEST(releasing_a_communicator_cancels_its_receives_and_aborts_nothing) {
  int32_t x = 0;
  _Atomic int seen = 0;
  galop_request_t *request;
  assert_ok(galop_comm_create_all(2, NULL, NULL, 200, comms));
  assert_ok(galop_comm_post(&OP(comms[0], RECV, .recv = INTS(&x, 1), .root = 1), 1, 0, &request));
  assert_ok(galop_request_on_done(request, note_status, &seen));
  release_all(comms[0], request);
  assert_int_equal(seen, 1 + GALOP_ERR_CANCELLED);
  assert_ok(galop_comm_status(until_the_end(comms[1])));
  assert_true(galop_comm_rank_is_lost(comms[1], 0));
}

static void release_request(void *request, galop_status_t status) {
  galop_release(request);
}

TEST_ON(a_callback_may_release_the_communicator, "collective receive") {
  int32_t x[2] = {0};
  galop_request_t *request;
  bool receives = *test_variant() == 'r';
  assert_ok(galop_comm_create_all(2, NULL, NULL, 200, comms));
  galop_op_t op = receives ? OP(comms[0], RECV, .root = 1) : OP(comms[0], BARRIER, .root = 0);
  DLTensor tensor = *INTS(x, 1);
  op.recv = receives ? &tensor : NULL;
  assert_ok(galop_comm_post(&op, 1, 0, &request));
  galop_release(comms[0]);
  assert_ok(galop_request_on_done(request, release_request, request));
  assert_ok(receives ? galop_comm_send(comms[1], INTS(x + 1, 1), 0, NULL)
                     : galop_comm_barrier(comms[1]));
  while (!galop_comm_rank_is_lost(comms[1], 0))
    sleep_seconds(0.001);
  galop_release(comms[1]);
  sleep_seconds(0.1); /* for the thread that released it to end */
}

TEST(a_wrong_operation_starts_nothing_and_aborts_the_whole_group) {
  static const struct {
    galop_op_t op;
    const char *error;
  } cases[] = {{{.kind = 99}, "no kind of operation 99"},
               {{.kind = GALOP_OP_BARRIER, .tag = 1}, "barrier: it takes no tag"},
               {{.kind = GALOP_OP_ALLREDUCE, .root = 1}, "takes no root"},
               {{.kind = GALOP_OP_SEND, .tag = -1}, "the tag is -1"},
               {{.kind = GALOP_OP_SEND, .root = GALOP_ANY_SOURCE}, "no rank -1"}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    galop_comm_t *alone[2];
    int32_t x[] = {1, 0};
    assert_ok(galop_comm_create_all(1, NULL, NULL, 0, &alone[0]));
    assert_ok(galop_comm_create_all(1, NULL, NULL, 0, &alone[1]));
    galop_op_t ops[] = {OP(alone[0], ALLREDUCE, .send = INTS(x, 1), .recv = INTS(x + 1, 1)),
                        cases[i].op};
    ops[1].struct_size = sizeof *ops;
    ops[1].comm = alone[1];
    assert_fails(galop_comm_post(ops, 2, 0, NULL), GALOP_ERR_ARGUMENT, cases[i].error);
    assert_fails(galop_comm_status(alone[0]), GALOP_ERR_ARGUMENT, cases[i].error);
    assert_int_equal(x[1], 0);
    release_all(alone[0], alone[1]);
  }
  assert_fails(galop_comm_post(&OP(NULL, BARRIER, .root = 0), 1, 0, NULL), GALOP_ERR_ARGUMENT,
               "no communicator");
  assert_ok(galop_comm_post(NULL, 0, 0, NULL));
}

TEST(a_receive_must_fit_even_a_message_that_was_set_aside) {
  int32_t x[3] = {0};
  open_ranks(200);
  post(OP(comms[0], SEND, .send = INTS(x, 2), .root = 1, .tag = 1), 0);
  post(OP(comms[0], SEND, .send = INTS(x, 1), .root = 1), 0);
  assert_ok(galop_comm_recv(comms[1], INTS(x, 1), 0, NULL));
  assert_fails(galop_request_wait(post(OP(comms[1], RECV, .recv = INTS(x, 3), .tag = 1), 0)),
               GALOP_ERR_MISMATCH, "rank 0 called send(2 of int32");
}

static void one_half_fails(galop_comm_t *comm, int rank) {
  galop_comm_t *half;
  assert_ok(galop_comm_split(comm, rank / 2, 0, &half));
  if (rank == 0)
    assert_fails(galop_comm_send(half, NULL, 1, NULL), GALOP_ERR_ARGUMENT, "needs a send tensor");
  assert_ok(galop_comm_barrier(comm));
  assert_fails(galop_comm_barrier(half), rank < 2 ? GALOP_ERR_ARGUMENT : GALOP_OK, "");
  assert_ok(galop_comm_barrier(comm));
  galop_release(half);
}

TEST(a_failure_stays_in_its_communicator) {
  on_threads(4, 200, one_half_fails);
}

/* Rank 0 dies, so the survivors have a new first rank. */
static void outlive_rank_0(const galop_token_t *token, int rank) {
  galop_bootstrap_t *bootstrap;
  galop_comm_t *comm, *rest;
  int32_t x = rank;
  assert_ok(galop_bootstrap_create_token(rank, RANKS, token, 200, &bootstrap));
  assert_ok(galop_comm_create(bootstrap, NULL, &comm));
  assert_ok(galop_comm_barrier(comm));
  if (rank == 0)
    raise(SIGKILL);
  assert_fails(galop_comm_barrier(comm), GALOP_ERR_PEER_LOST, "the process of rank 0 has ended");
  assert_true(galop_comm_rank_is_lost(comm, 0) && !galop_comm_rank_is_lost(comm, 3 - rank));
  assert_fails(galop_comm_subset(comm, (int[]){0, rank}, 2, &rest), GALOP_ERR_PEER_LOST,
               "has ended");
  assert_fails(galop_comm_subset(comm, (int[]){rank, 0}, 2, &rest), GALOP_ERR_PEER_LOST,
               "has ended");
  assert_fails(galop_comm_subset(comm, (int[]){rank, rank}, 2, &rest), GALOP_ERR_ARGUMENT, "twice");
  assert_ok(galop_comm_subset(comm, (int[]){1, 2}, 2, &rest));
  assert_ok(galop_comm_allreduce(rest, INTS(&x, 1), INTS(&x, 1), GALOP_SUM, NULL));
  _exit(x == 3 && galop_comm_rank(rest) == rank - 1 ? 0 : 1);
}

TEST(survivors_make_a_smaller_communicator) {
  galop_token_t token;
  pid_t children[RANKS];
  assert_ok(galop_token_create(&token));
  for (int rank = 0; rank < RANKS; rank++)
    if (!(children[rank] = fork()))
      outlive_rank_0(&token, rank);
  for (int rank = 0, status; rank < RANKS; rank++) {
    assert_int_equal(waitpid(children[rank], &status, 0), children[rank]);
    assert_int_equal(status, rank ? 0 : SIGKILL);
  }
}
