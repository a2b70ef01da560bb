/* Ranks that are late, dead, busy or at odds while kernels wait for them. */
#include "ranks.h"

#include <math.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>

#define REF galop_object
#define ALL GALOP_ALL_WORKERS
#define WORLD galop_bool(false)
#define BACK_ENDS "gpu-thread gpu-process gpu-nccl"

static void average(galop_session_t *s, galop_ref_t *x) {
  builtin(s, "allreduce", ARGS(REF(x), galop_int(GALOP_AVG), WORLD, REF(x)));
}

static galop_ref_t *record_average(galop_session_t *s, galop_ref_t *x) {
  galop_ref_t *program;
  assert_ok(galop_program_begin(s, 0, NULL));
  average(s, x);
  assert_ok(galop_program_end(s, NULL, GALOP_PROGRAM_GRAPH, &program));
  return until_the_end(program);
}

static void assert_works(galop_session_t *s) {
  assert_floats(s, builtin(s, "allreduce_sum", ARGS(REF(ramp(s, 2)))), 1, 10, 12);
}

TEST_ON(a_rank_that_never_arrives_is_named, BACK_ENDS) {
  galop_session_t *s = open_session(2, 1, 8);
  galop_ref_t *x = ramp(s, 2);
  call_on(s, 0, "allreduce", ARGS(REF(x), galop_int(GALOP_SUM), WORLD, REF(x)));
  assert_fails(galop_session_sync(s, ALL), GALOP_ERR_TIMEOUT, "rank 1 (worker 1) has not arrived");
  assert_ok(galop_session_recover(s));
  assert_works(s);
  assert_ok(galop_session_close(s));
}

/* The stream is held for longer than the test may run, so only a stop lets the session close. */
TEST_ON(a_rank_that_is_killed_while_kernels_wait_is_named,
        "gpu-process gpu-process-large gpu-nccl") {
  galop_session_t *s = open_session(2, 1, 200);
  pid_t victim = (pid_t)int_on(s, probe(s, "pid", NO_ARGS), 1);
  galop_ref_t *x = ramp(s, strstr(test_variant(), "large") ? 1 << 20 : 2);
  average(s, x);
  assert_ok(galop_session_sync(s, ALL));
  probe(s, "hold_stream_on", ARGS(galop_int(1), galop_float(1000)));
  average(s, x);
  sleep_seconds(0.5);
  kill(victim, SIGKILL);
  assert_fails(galop_session_sync(s, ALL), GALOP_ERR_PEER_LOST, "worker 1 (process");
  assert_fails(galop_session_close(s), GALOP_ERR_PEER_LOST, "killed by signal 9");
}

TEST_ON(waiting_kernels_are_stopped_and_the_session_recovers, BACK_ENDS " standin2-nccl-heavy") {
  galop_session_t *s = open_session(2, 1, 30);
  galop_ref_t *x = ramp(s, 2), *graph = record_average(s, x);
  assert_ok(galop_session_call(s, graph, NO_ARGS, NULL));
  average(s, x);
  probe(s, "hold_stream_on", ARGS(galop_int(1), galop_float(0)));
  assert_ok(galop_session_sync(s, ALL)); /* so that all is loaded and connected */
  probe(s, "hold_stream_on", ARGS(galop_int(1), galop_float(3)));
  average(s, x);
  sleep_seconds(1); /* any wait for a worker would also wait for its stream */
  galop_session_cancel(s);
  assert_fails(galop_session_sync(s, ALL), GALOP_ERR_CANCELLED, "");
  assert_ok(galop_session_recover(s));
  float left[2];
  for (int worker = 0; worker < 2; worker++) {
    assert_ok(galop_session_read(s, x, worker, HOST(left, GALOP_FLOAT32, 2)));
    assert_true(isnan(left[0]) && isnan(left[1]));
  }
  bool spoiled = strstr(test_variant(), "nccl");
  assert_ok(galop_session_call(s, graph, NO_ARGS, NULL));
  assert_fails(galop_session_sync(s, ALL), spoiled ? GALOP_ERR_STATE : GALOP_OK,
               spoiled ? "capture again" : "");
  assert_ok(galop_session_recover(s));
  assert_works(s);
  assert_ok(galop_session_close(s));
}

/* Worker 0 has queued both sums, and waits in the first, when the failure between them comes. */
TEST_ON(a_failure_stops_later_kernels_and_lets_earlier_ones_finish,
        "gpu-process gpu-process-graph") {
  galop_session_t *s = open_session(2, 1, 200);
  bool in_graphs = strstr(test_variant(), "graph");
  galop_ref_t *x[] = {ramp(s, 2), ramp(s, 2)};
  galop_ref_t *graphs[] = {record_average(s, x[0]), record_average(s, x[1])};
  probe(s, "hold_stream_on", ARGS(galop_int(1), galop_float(0)));
  assert_ok(galop_session_sync(s, ALL));
  probe(s, "hold_stream_on", ARGS(galop_int(1), galop_float(1)));
  for (int i = 0; i < 2; i++) {
    if (in_graphs)
      assert_ok(galop_session_call(s, graphs[i], NO_ARGS, NULL));
    else
      average(s, x[i]);
    if (i == 0)
      call_on(s, 1, "allreduce", NO_ARGS);
  }
  assert_int_not_equal(galop_session_sync(s, ALL), GALOP_OK);
  assert_ok(galop_session_recover(s));
  assert_floats(s, x[0], 0, 5, 6);
  assert_floats(s, x[0], 1, 5, 6);
  assert_works(s);
  assert_ok(galop_session_close(s));
}

TEST_ON(graphs_that_disagree_are_refused, BACK_ENDS " standin2-nccl") {
  galop_session_t *s = open_session(2, 1, 30);
  galop_ref_t *length = builtin(s, "identity", ARGS(galop_int(1 << 20)));
  assert_ok(galop_session_set(s, length, 0, galop_int(8)));
  galop_ref_t *x = probe(s, "ramp", ARGS(REF(length)));
  assert_ok(galop_session_call(s, record_average(s, x), NO_ARGS, NULL));
  assert_fails(galop_session_sync(s, ALL), GALOP_ERR_MISMATCH,
               "rank 0 called allreduce(avg, 8 of float32");
  assert_ok(galop_session_recover(s));
  float left[8];
  assert_ok(galop_session_read(s, x, 0, HOST(left, GALOP_FLOAT32, 8)));
  for (int i = 0; i < 8; i++) /* ranks that do not meet find it out in their kernels */
    assert_true(strcmp(test_variant(), "gpu-process") == 0 ? isnan(left[i]) : left[i] == (float)i);
  assert_works(s);
}

TEST_ON(a_rank_may_load_and_free_while_its_peers_wait, "gpu-thread gpu-thread-large") {
  galop_session_t *s = open_session(3, 1, 10);
  galop_ref_t *x = ramp(s, strstr(test_variant(), "large") ? 1 << 21 : 2);
  for (int round = 0; round < 18; round++) {
    probe(s, "load_and_free_on",
          ARGS(galop_int(round % 3), galop_string(TEST_FOLDER "/kernels.ptx")));
    if (round / 3 % 2)
      builtin(s, "send_recv", ARGS(REF(x), WORLD, REF(x), galop_int(0), galop_int(2)));
    else
      average(s, x);
  }
  galop_tensor_t *host;
  int64_t count = strstr(test_variant(), "large") ? 1 << 21 : 2;
  assert_ok(galop_tensor_create(GALOP_FLOAT32, 1, &count, NULL, NULL, &host));
  assert_ok(galop_session_read(s, x, 2, &((galop_tensor_t *)until_the_end(host))->dl));
  assert_true(((float *)host->dl.data)[count - 1] == (float)(count + 9));
}

static _Atomic int ranks_done;

/* Rank 2 belongs to no call, so the others cannot meet it. */
static void work_beside_a_loader(galop_comm_t *comm, int rank) {
  enum { ROUNDS = 200, BYTES = 3 << 20 };
  galop_comm_t *pair;
  galop_stream_t *stream;
  galop_tensor_t *x;
  assert_ok(galop_comm_split(comm, rank / 2, rank, &pair));
  assert_ok(galop_stream_create(test_device(), &stream));
  assert_ok(galop_tensor_create(GALOP_UINT8, 1, (int64_t[]){BYTES}, NULL, stream, &x));
  while (rank == 2 && ranks_done < 2) {
    galop_module_t *module;
    galop_kernel_t *kernel;
    assert_ok(galop_module_load(TEST_FOLDER "/kernels.fatbin", &module));
    assert_ok(galop_module_kernel(module, "scale", &kernel));
    assert_ok(galop_kernel_preload(kernel, test_device()));
    release_all(kernel, module);
    sleep_seconds(1e-4);
  }
  for (int round = 0; rank < 2 && round < ROUNDS; round++) {
    assert_ok(galop_fill(x->dl.data, (uint8_t)(round + rank), BYTES, stream));
    assert_ok((rank ? galop_comm_recv : galop_comm_send)(pair, &x->dl, !rank, stream));
    assert_ok(galop_comm_allreduce(pair, &x->dl, &x->dl, GALOP_SUM, stream));
  }
  if (rank < 2)
    assert_filled(x->dl.data, (uint8_t)(2 * (ROUNDS - 1)), BYTES, stream);
  ranks_done++;
  release_all(x, stream, pair);
}

TEST_ON(any_thread_may_load_modules_while_others_are_in_collectives, "gpu") {
  on_threads(3, 10, work_beside_a_loader);
}

/* Rank 2 takes no part, and launches nothing. */
static void send_more_than_is_received(galop_comm_t *comm, int rank) {
  galop_stream_t *stream;
  galop_tensor_t *x;
  galop_graph_t *graph;
  if (rank == 2)
    return;
  assert_ok(galop_stream_create(test_device(), &stream));
  assert_ok(
      galop_tensor_create(GALOP_FLOAT32, 1, (int64_t[]){rank ? 8 : 1 << 22}, NULL, stream, &x));
  assert_ok(galop_graph_begin(stream));
  assert_ok(rank ? galop_comm_recv(comm, &x->dl, 0, stream)
                 : galop_comm_send(comm, &x->dl, 1, stream));
  assert_ok(galop_graph_end(stream, &graph));
  galop_status_t status = galop_graph_launch(graph, stream);
  assert_fails(status ? status : galop_comm_sync(comm, stream), GALOP_ERR_MISMATCH,
               "rank 1 called recv(8 of float32");
  assert_ok(galop_stream_sync(stream, 10));
  release_all(graph, x, stream);
}

TEST_ON(kernels_notice_a_send_and_a_receive_that_disagree, "gpu") {
  on_threads(3, 200, send_more_than_is_received);
}

static _Atomic bool gate_is_open;

static void hold_one_stream_up(galop_comm_t *comm, int rank) {
  galop_stream_t *stream;
  galop_tensor_t *x;
  assert_ok(galop_stream_create(test_device(), &stream));
  assert_ok(galop_tensor_create(GALOP_FLOAT32, 1, (int64_t[]){8}, NULL, stream, &x));
  if (rank == 1)
    close_gate(stream, &gate_is_open);
  assert_ok(galop_comm_allreduce(comm, &x->dl, &x->dl, GALOP_SUM, stream));
  assert_fails(galop_comm_sync(comm, stream), GALOP_ERR_TIMEOUT,
               "rank 1 has not arrived after 3 s");
  gate_is_open = true;
  assert_ok(galop_stream_sync(stream, 10));
  release_all(x, stream);
}

TEST_ON(a_kernel_gives_up_at_its_deadline, "gpu") {
  on_threads(2, 3, hold_one_stream_up);
}

/* With no session to watch over it. The driver is opened only after the fork. */
TEST(a_gpu_kernel_notices_that_the_process_it_awaits_has_ended) {
  static _Atomic bool never;
  const DLDevice gpu = {kDLCUDA, 0};
  galop_bootstrap_t *bootstrap;
  galop_comm_t *comm;
  galop_stream_t *stream;
  galop_tensor_t *x;
  pid_t child = fork_second_rank(200, &bootstrap);
  if (galop_stream_create(gpu, &stream) != GALOP_OK) {
    waitpid(child, NULL, 0);
    skip_because(galop_error_message());
  }
  assert_ok(galop_comm_create(
      bootstrap, &(galop_comm_options_t){sizeof(galop_comm_options_t), gpu, "cuda"}, &comm));
  assert_ok(galop_tensor_create(GALOP_FLOAT32, 1, (int64_t[]){8}, NULL, stream, &x));
  if (!child)
    close_gate(stream, &never);
  assert_ok(galop_comm_allreduce(comm, &x->dl, &x->dl, GALOP_SUM, stream));
  if (!child)
    raise(SIGKILL);
  assert_fails(galop_comm_sync(comm, stream), GALOP_ERR_PEER_LOST,
               "the process of rank 1 has ended");
  assert_ok(galop_stream_sync(stream, 10));
  waitpid(child, NULL, 0);
  release_all(x, comm, stream, bootstrap);
}
