/* Communicators with no session: threads, and processes joined by a callback. */
#include "ranks.h"

#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

static galop_status_t expect_sum(galop_comm_t *comm, int32_t mine, int32_t sum) {
  GALOP_TRY(galop_comm_allreduce(comm, HOST(&mine, GALOP_INT32, 1), HOST(&mine, GALOP_INT32, 1),
                                 GALOP_SUM, NULL));
  return mine == sum ? GALOP_OK : GALOP_FAIL(GALOP_ERR_FUNCTION, "%d is not %d", mine, sum);
}

static void split_twice(galop_comm_t *comm, int rank) {
  galop_comm_t *half, *alone;
  assert_ok(galop_comm_split(comm, rank == 4 ? -1 : rank % 2, -rank, &half));
  assert_ok((rank == 4) == !half ? GALOP_OK : GALOP_ERR_FUNCTION);
  if (half) {
    assert_ok(galop_comm_rank(half) == (rank < 2) ? GALOP_OK : GALOP_ERR_FUNCTION);
    assert_ok(expect_sum(half, rank, rank % 2 ? 4 : 2));
    assert_ok(galop_comm_split(half, rank, 0, &alone));
    assert_ok(expect_sum(alone, rank, rank));
    release_all(half, alone);
  }
  assert_ok(expect_sum(comm, rank, 10));
}

TEST(splits_follow_colour_and_key_and_leave_no_descriptor) {
  int before = open_descriptors();
  on_threads(5, 0, split_twice);
  assert_int_equal(open_descriptors(), before);
}

static void one_leaves(galop_comm_t *comm, int rank) {
  if (rank != 1)
    assert_fails(galop_comm_barrier(comm), GALOP_ERR_PEER_LOST, "rank 1 has left");
}

TEST(a_rank_that_leaves_frees_the_others) {
  on_threads(2, 200, one_leaves);
}

static void one_is_late(galop_comm_t *comm, int rank) {
  sleep_seconds(rank == 1 ? 1.5 : 0);
  assert_fails(galop_comm_barrier(comm), GALOP_ERR_TIMEOUT, "rank 1 has not arrived after 0.5 s");
}

TEST(the_deadline_names_the_late_rank) {
  on_threads(3, 0.5, one_is_late);
}

/* Rank 0 waits for rank 1, which waits for rank 2, which makes calls with rank 3. */
static void two_are_busy(galop_comm_t *comm, int rank) {
  galop_comm_t *pair;
  int32_t token = rank;
  assert_ok(galop_comm_split(comm, rank / 2, 0, &pair));
  for (int i = 0; rank >= 2 && i < 40; i++) {
    sleep_seconds(0.05);
    assert_ok(expect_sum(pair, rank, 5));
  }
  if (rank < 2)
    assert_ok(galop_comm_recv(comm, HOST(&token, GALOP_INT32, 1), rank + 1, NULL));
  if (rank == 1 || rank == 2)
    assert_ok(galop_comm_send(comm, HOST(&token, GALOP_INT32, 1), rank - 1, NULL));
  assert_ok(expect_sum(comm, token, 2 + 2 + 2 + 3));
  galop_release(pair);
}

TEST(waiting_behind_ranks_that_finish_call_after_call_does_not_time_out) {
  on_threads(4, 1, two_are_busy);
}

/* Makes calls in `pair` until all its ranks have seen `comm` fail, so that they stop together. */
static galop_status_t stay_busy(galop_comm_t *comm, galop_comm_t *pair) {
  for (int32_t told = false; !told; sleep_seconds(0.01)) {
    told = galop_comm_status(comm) != GALOP_OK;
    GALOP_TRY(galop_comm_allreduce(pair, HOST(&told, GALOP_INT32, 1), HOST(&told, GALOP_INT32, 1),
                                   GALOP_MIN, NULL));
  }
  return galop_comm_status(comm);
}

/* Ranks 0 and 1 wait for each other in different communicators, until the others are told. */
static void two_are_stuck(galop_comm_t *comm, int rank) {
  galop_comm_t *pair;
  int32_t token;
  assert_ok(galop_comm_split(comm, rank / 2, 0, &pair));
  galop_status_t status =
      rank ? stay_busy(comm, pair) : galop_comm_recv(comm, HOST(&token, GALOP_INT32, 1), 1, NULL);
  /* Whichever gives up first may leave before the other does. */
  assert_fails(status, status == GALOP_ERR_PEER_LOST ? status : GALOP_ERR_TIMEOUT,
               "has not arrived after 1 s");
  galop_release(pair);
}

TEST(the_progress_of_other_ranks_does_not_hide_a_stall) {
  on_threads(4, 1, two_are_stuck);
}

static void one_aborts(galop_comm_t *comm, int rank) {
  if (rank == 2) {
    sleep_seconds(0.2);
    galop_comm_abort(comm, "enough");
  }
  assert_fails(galop_comm_barrier(comm), GALOP_ERR_CANCELLED, "by rank 2: enough");
}

TEST(an_abort_reaches_every_rank) {
  on_threads(3, 200, one_aborts);
}

static void overlap(galop_comm_t *comm, int rank) {
  float x[5] = {0};
  assert_fails(galop_comm_allreduce(comm, HOST(x, GALOP_FLOAT32, 4), HOST(x + 1, GALOP_FLOAT32, 4),
                                    GALOP_SUM, NULL),
               GALOP_ERR_ARGUMENT, "overlap");
}

TEST(tensors_that_partly_overlap_are_refused) {
  on_threads(1, 0, overlap);
}

TEST(processes_join_by_a_callback_and_notice_a_death) {
  galop_bootstrap_t *bootstrap;
  galop_comm_t *comm;
  pid_t child = fork_second_rank(200, &bootstrap);
  assert_ok(galop_comm_create(until_the_end(bootstrap), NULL, &comm));
  assert_ok(expect_sum(until_the_end(comm), (child == 0) + 5, 11));
  if (child == 0)
    raise(SIGKILL);
  double start = seconds_now();
  assert_fails(galop_comm_barrier(comm), GALOP_ERR_PEER_LOST, "the process of rank 1 has ended");
  assert_true(seconds_now() - start < 1);
  waitpid(child, NULL, 0);
}

static void *sum_late_and_exit(void *comm) {
  sleep_seconds(0.3);
  _exit(expect_sum(comm, 2, 3));
}

TEST(a_process_whose_main_thread_has_ended_is_alive) {
  galop_bootstrap_t *bootstrap;
  galop_comm_t *comm;
  pid_t child = fork_second_rank(200, &bootstrap);
  assert_ok(galop_comm_create(until_the_end(bootstrap), NULL, &comm));
  if (child == 0) {
    pthread_create(&(pthread_t){0}, NULL, sum_late_and_exit, comm);
    pthread_exit(NULL);
  }
  assert_ok(expect_sum(until_the_end(comm), 1, 3));
  waitpid(child, NULL, 0);
}

TEST(an_unknown_back_end_lists_those_that_exist) {
  galop_bootstrap_t *bootstrap;
  galop_comm_t *comm;
  galop_comm_options_t options = {.struct_size = sizeof options, .backend = "carrier pigeon"};
  assert_ok(galop_bootstrap_create_threads(1, 0, &bootstrap));
  assert_fails(galop_comm_create(until_the_end(bootstrap), &options, &comm), GALOP_ERR_NOT_FOUND,
               "'carrier pigeon'; there are auto, strict, shm, cuda, nccl");
}
