/* Collecting results as they finish, large arguments, and failures of one request. */
#include "serving.h"

#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REPLY FLAGS(GALOP_CALL_REPLY)

static char latch[64];

static galop_value_t new_latch(void) {
  snprintf(latch, sizeof latch, "/tmp/galop-latch-%d", (int)getpid());
  unlink(latch);
  return galop_string(latch);
}

/* Queues a call that one worker, or all, cannot finish before open_latch. */
static galop_ref_t *block(galop_session_t *s, int worker) {
  return submit(s, SERVING, "block", NULL, ARGS(new_latch(), galop_int(worker)));
}

static void open_latch(void) {
  close(creat(latch, 0600));
}

static void finish(galop_session_t *s) {
  open_latch();
  assert_ok(galop_session_sync(s, ALL));
  unlink(latch);
}

static bool is_done(galop_session_t *s, galop_ref_t *ref, int worker) {
  bool done;
  assert_ok(galop_session_poll(s, ref, worker, &done));
  return done;
}

TEST_ON(a_result_does_not_wait_for_a_later_call, MODES_AND_DEVICES " standin2-thread" NETWORKS) {
  enum { LONG = 700001 };
  static float host[LONG];
  galop_session_t *s = open_session(2, 1, NEVER);
  galop_ref_t *id = builtin(s, "worker_id", NO_ARGS), *tensor = ramp(s, LONG);
  galop_ref_t *text = submit(s, NULL, "identity", REPLY, ARGS(galop_string("sent")));
  galop_ref_t *later = block(s, ALL);
  builtin(s, "identity", ARGS(REF(id), REF(text))); /* these cannot change */
  for (int worker = 0; worker < 2; worker++) {
    assert_int_equal(int_on(s, id, worker), worker);
    assert_text_on(s, text, worker, "sent");
    assert_ok(galop_session_read(s, tensor, worker, HOST(host, GALOP_FLOAT32, LONG)));
    assert_true(host[LONG - 1] == (float)(10 * worker + LONG - 1));
  }
  assert_true(is_done(s, text, ALL));
  assert_false(is_done(s, later, 0));
  finish(s);
  assert_true(is_done(s, later, ALL));
}

TEST_ON(a_reply_does_not_wait_for_later_work_in_the_stream,
        "gpu-thread gpu-process standin2-nccl") {
  galop_session_t *s = open_session(2, 1, NEVER);
  galop_ref_t *sum = submit(s, NULL, "allreduce_sum", REPLY, ARGS(REF(ramp(s, 2))));
  galop_ref_t *later = submit(s, SERVING, "block_stream", NULL, ARGS(new_latch()));
  assert_ok(galop_session_wait(s, &later, 1, ALL, INFINITY, NULL));
  assert_floats(s, sum, 1, 10, 12);
  finish(s);
}

static void sum_in_place(galop_session_t *s, galop_ref_t *x) {
  probe(s, "sleep_on", ARGS(galop_int(0), galop_float(0.05)));
  builtin(s, "allreduce", ARGS(REF(x), galop_int(GALOP_SUM), galop_bool(false), REF(x)));
}

TEST_ON(a_tensor_waits_for_the_calls_that_could_change_it,
        MODES_AND_DEVICES " standin2-nccl mpich") {
  galop_session_t *s = open_session(2, 1, NEVER);
  galop_ref_t *x = submit(s, PROBE, "ramp", REPLY, ARGS(galop_int(2))), *program;
  sum_in_place(s, x);
  galop_value_t got;
  assert_ok(galop_session_get(s, x, 1, &got));
  const DLTensor *tensor = &((galop_tensor_t *)got.as.pointer)->dl;
  assert_true(tensor->device.device_type != kDLCPU || ((float *)tensor->data)[1] == 12);
  galop_value_clear(&got);
  sum_in_place(s, builtin(s, "identity", ARGS(REF(x))));
  assert_floats(s, x, 1, 20, 24);

  galop_ref_t *held = ramp(s, 2);
  assert_ok(galop_program_begin(s, 0, NULL));
  sum_in_place(s, held);
  assert_ok(galop_program_end(s, NULL, 0, &program));
  assert_ok(galop_session_call(s, until_the_end(program), NO_ARGS, NULL));
  assert_floats(s, held, 1, 10, 12);
}

TEST_ON(a_symmetric_tensor_waits_for_the_barrier_after_a_peers_write, MODES) {
  galop_session_t *s = open_session(2, 1, NEVER);
  galop_ref_t *heap = builtin(s, "symmetric_heap", NO_ARGS);
  galop_ref_t *x =
      builtin(s, "symmetric_empty", ARGS(REF(heap), SHAPE(1), galop_dtype(GALOP_FLOAT32)));
  probe(s, "sleep_on", ARGS(galop_int(1), galop_float(0.1)));
  submit(s, SERVING, "write_to_next", NULL, ARGS(REF(x), galop_float(7)));
  builtin(s, "barrier", NO_ARGS);
  assert_floats(s, x, 0, 7);
}

TEST_ON(a_wait_gives_the_first_that_is_done_or_gives_up_harmlessly, MODES NETWORKS) {
  galop_session_t *s = open_session(2, 1, NEVER);
  galop_ref_t *refs[3];
  size_t first;
  refs[2] = builtin(s, "worker_id", NO_ARGS);
  refs[1] = block(s, 1);
  refs[0] = builtin(s, "worker_id", NO_ARGS);
  assert_ok(galop_session_wait(s, refs, 3, ALL, INFINITY, &first));
  assert_int_equal(first, 2);
  assert_ok(galop_session_wait(s, refs, 2, ALL, 0.02, &first));
  assert_int_equal(first, 2);
  assert_ok(galop_session_wait(s, refs, 1, 0, NEVER, &first));
  assert_int_equal(first, 0);
  finish(s);

  galop_ref_t *failed = probe(s, "fail_on", ARGS(galop_int(1)));
  assert_fails(galop_session_wait(s, &failed, 1, ALL, INFINITY, NULL), GALOP_ERR_FUNCTION,
               "worker 1: fail_on: as asked");
  assert_true(is_done(s, failed, 0));
  assert_ok(galop_session_wait(s, refs, 1, ALL, 0, &first));
  assert_int_equal(int_on(s, refs[0], 1), 1);
  assert_ok(galop_session_recover(s));
}

TEST_ON(results_that_finished_before_a_death_can_be_collected, "process") {
  galop_session_t *s = open_session(2, 1, NEVER);
  galop_ref_t *sent = submit(s, NULL, "worker_id", REPLY, NO_ARGS), *kept = ramp(s, 2);
  galop_ref_t *touched = ramp(s, 2);
  assert_ok(galop_session_sync(s, ALL));
  probe(s, "signal_on", ARGS(galop_int(1), galop_int(SIGKILL)));
  sum_in_place(s, touched);
  assert_fails(galop_session_sync(s, ALL), GALOP_ERR_PEER_LOST, "killed");
  assert_int_equal(int_on(s, sent, 1), 1);
  assert_floats(s, kept, 0, 0, 1);
  assert_fails(galop_session_get(s, kept, 1, &(galop_value_t){0}), GALOP_ERR_PEER_LOST, "killed");
  assert_fails(galop_session_get(s, touched, 0, &(galop_value_t){0}), GALOP_ERR_PEER_LOST,
               "killed");
}

enum { STREAMED = 600, COLLECTORS = 3 };

static struct {
  galop_session_t *session;
  galop_ref_t *refs[STREAMED];
  sem_t submitted[COLLECTORS], notified;
  _Atomic int wrong, next_collector;
} stream;

static void check_streamed(galop_ref_t **ref, int worker) {
  galop_value_t value;
  assert_ok(galop_session_get(stream.session, *ref, worker, &value));
  stream.wrong += value.as.integer != ref - stream.refs + worker;
}

static void *collect(void *unused) {
  int self = stream.next_collector++;
  for (int i = 0; i < STREAMED; i++) {
    sem_wait(&stream.submitted[self]);
    check_streamed(&stream.refs[i], (i + self) % 2);
  }
  return NULL;
}

static void collect_when_notified(void *ref) {
  check_streamed(ref, 1);
  sem_post(&stream.notified);
}

TEST_ON(one_thread_submits_and_recovers_while_others_collect, MODES " openmpi ucx") {
  galop_session_t *s = stream.session = open_session(2, 1, NEVER);
  galop_ref_t *add = function_of(s, PROBE, "add"), *id = builtin(s, "worker_id", NO_ARGS);
  pthread_t threads[COLLECTORS];
  sem_init(&stream.notified, 0, 0);
  for (int i = 0; i < COLLECTORS; i++)
    sem_init(&stream.submitted[i], 0, 0);
  for (int i = 0; i < COLLECTORS; i++)
    pthread_create(&threads[i], NULL, collect, NULL);
  for (int i = 0; i < STREAMED; i++) {
    assert_ok(galop_session_submit(s, add, ARGS(REF(id), galop_int(i)), i % 3 ? REPLY : NULL,
                                   &stream.refs[i]));
    assert_ok(galop_session_notify(s, stream.refs[i], i % 2 ? 1 : ALL, collect_when_notified,
                                   &stream.refs[i]));
    for (int j = 0; j < COLLECTORS; j++)
      sem_post(&stream.submitted[j]);
    if (i % 200 == 199)
      assert_ok(galop_session_recover(s));
  }
  for (int i = 0; i < COLLECTORS; i++)
    pthread_join(threads[i], NULL);
  for (int i = 0; i < STREAMED; i++)
    sem_wait(&stream.notified);
  assert_int_equal(stream.wrong, 0);
  release_handles((void **)stream.refs, STREAMED);
}

static void post(void *semaphore) {
  sem_post(semaphore);
}

TEST_ON(a_notice_comes_when_its_call_is_done_or_has_timed_out, MODES " mpich") {
  galop_session_t *s = open_session(2, 1, NEVER);
  sem_t fast, slow;
  sem_init(&fast, 0, 0);
  sem_init(&slow, 0, 0);
  galop_ref_t *blocked = submit(s, SERVING, "block", TIMEOUT(0.5), ARGS(new_latch(), galop_int(1)));
  assert_ok(galop_session_notify(s, blocked, ALL, post, &slow));
  assert_ok(galop_session_notify(s, builtin(s, "worker_id", NO_ARGS), 0, post, &fast));
  sem_wait(&fast);
  sem_wait(&slow);
  assert_fails(galop_session_get(s, blocked, 1, &(galop_value_t){0}), GALOP_ERR_TIMEOUT,
               "worker 1");
  open_latch();
  assert_ok(galop_session_recover(s));
  unlink(latch);
  assert_ok(galop_session_notify(s, builtin(s, "barrier", NO_ARGS), ALL, post, &fast));
  assert_ok(galop_session_close(s));
  assert_int_equal(sem_trywait(&fast), 0);
  assert_fails(galop_session_notify(s, blocked, 0, post, &fast), GALOP_ERR_STATE, "closed");
}

static sem_t last_is_held;

static void release_last(void *ref) {
  sem_wait(&last_is_held);
  galop_release(ref);
}

TEST(a_callback_may_release_the_last_of_its_session) {
  galop_session_t *s;
  galop_ref_t *ref;
  sem_t after;
  sem_init(&last_is_held, 0, 0);
  sem_init(&after, 0, 0);
  assert_ok(galop_session_create(NULL, &s));
  assert_ok(galop_session_function(s, NULL, "identity", &ref));
  assert_ok(galop_session_notify(s, ref, 0, release_last, ref));
  assert_ok(galop_session_notify(s, ref, 0, post, &after));
  galop_release(s);
  sem_post(&last_is_held);
  sem_wait(&after);
  sleep_seconds(0.05); /* the thread then ends alone */
}

static galop_value_t ones(int64_t count) {
  galop_tensor_t *tensor;
  assert_ok(galop_tensor_create(GALOP_UINT8, 1, &count, NULL, NULL, &tensor));
  memset(tensor->dl.data, 1, (size_t)count);
  return REF(until_the_end(tensor));
}

TEST_ON(arguments_of_any_size_are_copied_with_no_wait, MODES " gpu-process" NETWORKS) {
  enum { LARGE = 3000001 };
  static char text[LARGE];
  memset(text, 'x', LARGE - 1);
  galop_session_t *s = open_session(2, 1, NEVER);
  galop_value_t small = ones(5), large = ones(LARGE), array, got;
  assert_ok(galop_array_create(ARGS(small, galop_int(7), large), &array));
  block(s, ALL);
  galop_ref_t *sums[] = {submit(s, SERVING, "sum_bytes", NULL, ARGS(small)),
                         submit(s, SERVING, "sum_bytes", NULL, ARGS(large))};
  galop_ref_t *both = builtin(s, "identity", ARGS(galop_string(text), array));
  galop_value_clear(&array);
  memset(((galop_tensor_t *)large.as.pointer)->dl.data, 0, LARGE);
  finish(s);
  galop_ref_t *inner = builtin(s, "item", ARGS(REF(both), galop_int(1)));
  galop_ref_t *third = builtin(s, "item", ARGS(REF(inner), galop_int(2)));
  for (int worker = 0; worker < 2; worker++) {
    assert_int_equal(int_on(s, sums[0], worker), 5 + worker);
    assert_int_equal(int_on(s, sums[1], worker), LARGE + worker);
  }
  assert_int_equal(int_on(s, submit(s, SERVING, "sum_bytes", NULL, ARGS(REF(third))), 1),
                   LARGE + 1);
  const char *echoed;
  assert_ok(galop_session_get(s, builtin(s, "item", ARGS(REF(both), galop_int(0))), 1, &got));
  assert_ok(galop_unpack(&got, 1, "s", &echoed));
  assert_int_equal(strcmp(echoed, text), 0);
  galop_value_clear(&got);
}

TEST_ON(a_value_that_cannot_travel_is_packed_or_fails_only_its_request, "process" NETWORKS) {
  galop_session_t *s = open_session(2, 1, NEVER);
  galop_ref_t *function = function_of(s, NULL, "identity");
  assert_fails(galop_session_get(s, function, 1, &(galop_value_t){0}), GALOP_ERR_ARGUMENT,
               "worker 1: a value of type function cannot leave its process");
  assert_fails(galop_session_read(s, ramp(s, 2), 1, HOST(&(float){0}, GALOP_FLOAT32, 1)),
               GALOP_ERR_ARGUMENT, "cannot copy 2 of float32 into 1");
  galop_ref_t *box = submit(s, SERVING, "make_box", REPLY, NO_ARGS);
  assert_int_equal(int_on(s, box, 1), test_spans_hosts() ? 0 : 1000);
  submit(s, SERVING, "bump_box", NULL, ARGS(REF(box)));
  assert_int_equal(int_on(s, box, 1), 1);
  galop_ref_t *unsent = submit(s, SERVING, "make_box", NULL, NO_ARGS);
  block(s, ALL);
  assert_int_equal(int_on(s, unsent, 1), 0);
  finish(s);
  assert_fails(galop_session_get(s, function, 0, &(galop_value_t){0}), GALOP_ERR_ARGUMENT,
               "expected box");
  assert_ok(galop_session_close(s));
}

static void assert_details(galop_session_t *s, galop_ref_t *ref, const char *expected) {
  galop_value_t details;
  const char *text;
  assert_ok(galop_session_failure_details(s, ref, 1, &details));
  assert_ok(galop_unpack(&details, 1, "s", &text));
  assert_int_equal(strcmp(text, expected), 0);
  galop_value_clear(&details);
}

TEST_ON(a_failure_has_details_and_spares_the_session_if_all_decline, MODES NETWORKS) {
  static char story[100000];
  memset(story, 's', sizeof story - 1);
  galop_session_t *s = open_session(2, 1, NEVER);
  for (int i = 0; i < 2; i++) {
    galop_ref_t *declined =
        submit(s, SERVING, "refuse", REPLY, ARGS(galop_int(3), galop_string("a")));
    galop_ref_t *dependent = builtin(s, "identity", ARGS(REF(declined)));
    assert_fails(galop_session_get(s, dependent, 1, &(galop_value_t){0}), GALOP_ERR_FUNCTION,
                 "worker 1: not this one");
    assert_details(s, dependent, "a");
    assert_ok(galop_session_sync(s, ALL));
  }
  for (int mask = 0; mask <= 2; mask += 2) {
    galop_ref_t *failed =
        submit(s, SERVING, "refuse", NULL, ARGS(galop_int(mask), galop_string(story)));
    assert_fails(galop_session_sync(s, ALL), GALOP_ERR_FUNCTION, "worker 1: refuse: not this one");
    assert_details(s, NULL, story);
    assert_ok(galop_session_recover(s));
    assert_details(s, failed, story);
  }
}

TEST_ON(a_reference_can_be_set_to_another_and_a_call_left_out_of_a_program, MODES " mpich") {
  galop_session_t *s = open_session(2, 1, NEVER);
  galop_ref_t *x = submit(s, NULL, "identity", REPLY, ARGS(galop_int(7))), *local, *program;
  assert_ok(galop_program_begin(s, 1, &local));
  galop_ref_t *id = submit(s, NULL, "worker_id", FLAGS(GALOP_CALL_UNRECORDED), NO_ARGS);
  galop_ref_t *identity = function_of(s, NULL, "identity");
  assert_fails(galop_session_submit(s, identity, ARGS(REF(until_the_end(local))),
                                    FLAGS(GALOP_CALL_UNRECORDED), NULL),
               GALOP_ERR_STATE, "not recorded");
  assert_fails(galop_session_submit(s, identity, NO_ARGS, TIMEOUT(1), NULL), GALOP_ERR_ARGUMENT,
               "no timeout of its own");
  assert_ok(galop_program_end(s, NULL, 0, &program));
  galop_release(program);
  assert_ok(galop_session_set(s, x, 1, REF(id)));
  assert_int_equal(int_on(s, x, 0), 7);
  assert_int_equal(int_on(s, x, 1), 1);
}

TEST(worker_0_can_be_a_thread_among_processes) {
  galop_session_options_t options = {.struct_size = sizeof options,
                                     .workers = 3,
                                     .mode = GALOP_MODE_PROCESS,
                                     .local_worker0 = true};
  galop_session_t *s;
  assert_ok(galop_session_create(&options, &s));
  galop_ref_t *pid = probe(until_the_end(s), "pid", NO_ARGS), *x = builtin(s, "identity", NO_ARGS);
  assert_int_equal(int_on(s, pid, 0), getpid());
  assert_int_not_equal(int_on(s, pid, 1), getpid());
  galop_value_t shared = ones(2), function;
  assert_ok(galop_session_set(s, x, ALL, shared));
  builtin(s, "allreduce", ARGS(REF(x), galop_int(GALOP_SUM), galop_bool(false), REF(x)));
  assert_ok(galop_session_sync(s, ALL));
  assert_int_equal(*(uint8_t *)((galop_tensor_t *)shared.as.pointer)->dl.data, 3);
  assert_ok(galop_session_get(s, function_of(s, NULL, "item"), 0, &function));
  assert_int_equal(function.type, GALOP_TYPE_FUNCTION);
  galop_value_clear(&function);
  assert_ok(galop_session_close(s));
}
