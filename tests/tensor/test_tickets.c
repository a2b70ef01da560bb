/* Tensors between this process and a process worker. */
#include "check.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define REF galop_object
#define WORKERS "process gpu-process standin1-process"
#define POOLS WORKERS " process-segments gpu-process-segments standin1-process-segments"

static galop_tensor_t *filled(galop_resource_t *pool, size_t bytes, uint8_t byte,
                              galop_stream_t *stream) {
  galop_tensor_t *tensor;
  assert_ok(
      galop_tensor_create(GALOP_UINT8, 1, (int64_t[]){(int64_t)bytes}, pool, stream, &tensor));
  assert_ok(galop_fill(tensor->dl.data, byte, bytes, stream));
  return tensor;
}

static galop_ticket_t share(galop_tensor_t *tensor, galop_stream_t *stream) {
  galop_ticket_t ticket;
  assert_ok(galop_tensor_share(tensor, stream, false, &ticket));
  return ticket;
}

static galop_ref_t *open_on_worker(galop_session_t *session, galop_ticket_t ticket) {
  galop_value_t bytes;
  assert_ok(galop_bytes_create(&ticket, sizeof ticket, &bytes));
  galop_ref_t *ref = builtin(session, "open_ticket", ARGS(bytes));
  galop_value_clear(&bytes);
  assert_ok(galop_session_sync(session, GALOP_ALL_WORKERS));
  return ref;
}

static galop_ticket_t share_on_worker(galop_session_t *session, galop_ref_t *ref) {
  galop_value_t value;
  galop_bytes_t bytes;
  galop_ticket_t ticket;
  assert_ok(galop_session_get(session, builtin(session, "share", ARGS(REF(ref))), 0, &value));
  assert_ok(galop_unpack(&value, 1, "y", &bytes));
  memcpy(&ticket, bytes.data, sizeof ticket);
  galop_value_clear(&value);
  return ticket;
}

static void fill_on_worker(galop_session_t *session, galop_ref_t *ref, uint8_t byte, size_t bytes) {
  uint8_t *host = memset(malloc(bytes), byte, bytes);
  assert_ok(galop_session_write(session, ref, 0, HOST(host, GALOP_UINT8, bytes)));
  free(host);
}

static void assert_filled_on_worker(galop_session_t *session, galop_ref_t *ref, uint8_t byte,
                                    size_t bytes) {
  uint8_t *host = malloc(bytes);
  assert_ok(galop_session_read(session, ref, 0, HOST(host, GALOP_UINT8, bytes)));
  assert_filled(host, byte, bytes, NULL);
  free(host);
}

/* The tensor is released on the thread that serves its openers. */
static void await_live_bytes(galop_resource_t *pool, size_t bytes) {
  for (double start = seconds_now(); stats_of(pool).live_bytes != bytes; sleep_seconds(0.001))
    assert_true(seconds_now() < start + 10);
}

TEST_ON(both_sides_see_one_memory_for_as_long_as_either_holds_it, POOLS) {
  galop_session_t *session = open_session(1, 1, 30);
  galop_resource_t *pool = open_pool_of_kind(0);
  galop_stream_t *stream = open_stream();
  galop_tensor_t *before = until_the_end(filled(pool, 256, 1, stream)), *view;
  const size_t sizes[] = {1, 5 * MIB + 3};
  for (size_t i = 0; i < COUNT_OF(sizes); i++) {
    size_t bytes = sizes[i], held = handles_held();
    galop_tensor_t *whole = filled(pool, bytes + 300, 2, stream),
                   *after = filled(pool, 256, 3, stream);
    assert_ok(galop_tensor_view(whole, 300, GALOP_UINT8, 1, (int64_t[]){(int64_t)bytes}, &view));
    if (test_device().device_type == kDLCUDA)
      delay_stream(stream);
    assert_ok(galop_fill(view->dl.data, 4, bytes, stream));
    galop_ticket_t ticket = share(view, stream);
    galop_ref_t *opened = open_on_worker(session, ticket);
    assert_filled_on_worker(session, opened, 4, bytes);
    fill_on_worker(session, opened, 5, bytes);
    assert_filled(view->dl.data, 5, bytes, stream);
    assert_filled(whole->dl.data, 2, 300, stream);
    release_all(view, whole);
    galop_release(filled(pool, bytes + 300, 6, stream));
    assert_ok(galop_resource_trim(pool, 0));
    assert_filled_on_worker(session, open_on_worker(session, ticket), 5, bytes);
    release_held_since(held);
    assert_ok(galop_session_sync(session, GALOP_ALL_WORKERS));
    await_live_bytes(pool, 512);
    assert_fails(galop_tensor_open(&ticket, stream, 0, &view), GALOP_ERR_NOT_FOUND, "released");
    assert_filled(after->dl.data, 3, 256, stream);
    galop_release(after);
  }
  assert_filled(before->dl.data, 1, 256, stream);
}

TEST_ON(a_tensor_outlives_its_exporter, WORKERS) {
  enum { BYTES = 3 * MIB };
  galop_session_t *session = open_session(1, 1, 30);
  galop_stream_t *stream = open_stream();
  galop_ref_t *theirs = builtin(session, "empty", ARGS(SHAPE(BYTES), galop_dtype(GALOP_UINT8)));
  fill_on_worker(session, theirs, 7, BYTES);
  galop_ticket_t ticket = share_on_worker(session, theirs);
  galop_tensor_t *tensor, *refused;
  assert_ok(galop_tensor_open(&ticket, NULL, 0, &tensor));
  assert_int_equal(tensor->dl.device.device_type, test_device().device_type);
  pid_t exporter = (pid_t)int_on(session, probe(session, "pid", NO_ARGS), 0);
  kill(exporter, SIGSTOP);
  sleep_seconds(0.05);
  assert_fails(galop_tensor_open(&ticket, stream, 0.05, &refused), GALOP_ERR_TIMEOUT, "answered");
  kill(exporter, SIGKILL);
  assert_fails(galop_session_close(session), GALOP_ERR_PEER_LOST, "");
  assert_fails(galop_tensor_open(&ticket, stream, 0, &refused), GALOP_ERR_PEER_LOST, "has ended");
  assert_filled(tensor->dl.data, 7, BYTES, stream);
  assert_ok(galop_fill(tensor->dl.data, 8, BYTES, stream));
  assert_filled(tensor->dl.data, 8, BYTES, stream);
  galop_release(tensor);
}

TEST_ON(a_dead_importer_lets_go, WORKERS) {
  galop_session_t *session = open_session(1, 1, 30);
  galop_resource_t *pool = open_pool_of_kind(0);
  galop_stream_t *stream = open_stream();
  galop_tensor_t *tensor = filled(pool, 256, 1, stream);
  galop_ticket_t ticket;
  assert_ok(galop_tensor_share(tensor, stream, true, &ticket));
  galop_release(tensor);
  assert_filled_on_worker(session, open_on_worker(session, ticket), 1, 256);
  assert_int_equal(stats_of(pool).live_bytes, 256);
  kill((pid_t)int_on(session, probe(session, "pid", NO_ARGS), 0), SIGKILL);
  await_live_bytes(pool, 0);
}

TEST_ON(many_tensors_need_few_descriptors, "process gpu-process") {
  enum { TENSORS = 200 };
  galop_session_t *session = open_session(1, 1, 30);
  galop_resource_t *pool = open_pool_of_kind(0);
  galop_stream_t *stream = open_stream();
  int most = 0;
  for (int round = 0; round < 3; round++) {
    size_t held = handles_held();
    int before = open_descriptors();
    for (int i = 0; i < TENSORS; i++)
      open_on_worker(session, share(until_the_end(filled(pool, 256, 1, stream)), stream));
    assert_true(open_descriptors() < before + 16);
    most = round ? most : open_descriptors();
    assert_true(open_descriptors() <= most + 1);
    release_held_since(held);
    assert_ok(galop_session_sync(session, GALOP_ALL_WORKERS));
    await_live_bytes(pool, 0);
  }
}

TEST_ON(sleep_leaves_what_is_open_elsewhere, WORKERS) {
  galop_session_t *session = open_session(1, 1, 30);
  galop_resource_t *pool = open_pool_of_kind(0);
  galop_stream_t *stream = open_stream();
  galop_tensor_t *open = until_the_end(filled(pool, 2 * MIB, 1, stream));
  galop_tensor_t *closed = until_the_end(filled(pool, 4 * MIB, 2, stream)), *refused;
  galop_ref_t *theirs = open_on_worker(session, share(open, stream));
  galop_ticket_t ticket = share(closed, stream);
  assert_ok(galop_resource_sleep(pool, false));
  assert_int_equal(stats_of(pool).reserved_bytes, 2 * MIB);
  assert_fails(galop_tensor_open(&ticket, stream, 0, &refused), GALOP_ERR_STATE, "asleep");
  assert_filled_on_worker(session, theirs, 1, 2 * MIB);
  fill_on_worker(session, theirs, 3, 2 * MIB);
  assert_ok(galop_resource_wake(pool));
  assert_filled(open->dl.data, 3, 2 * MIB, stream);
  assert_ok(galop_fill(closed->dl.data, 4, 4 * MIB, stream));
  assert_filled_on_worker(session, open_on_worker(session, share(closed, stream)), 4, 4 * MIB);
}

TEST_ON(another_gpu_of_this_process_can_open_it, "standin2") {
  galop_stream_t *stream = open_stream(), *peer;
  galop_tensor_t *tensor = until_the_end(filled(open_pool_of_kind(0), 3 * MIB, 1, stream)), *opened;
  galop_ticket_t ticket = share(tensor, stream);
  assert_ok(galop_stream_create((DLDevice){kDLCUDA, 1}, &peer));
  assert_ok(galop_tensor_open(&ticket, until_the_end(peer), 0, &opened));
  assert_int_equal(opened->dl.device.device_id, 1);
  assert_ok(galop_fill(opened->dl.data, 2, 3 * MIB, peer));
  galop_release(opened);
  assert_filled(tensor->dl.data, 2, 3 * MIB, stream);
}

TEST(what_cannot_be_shared_or_opened_says_why) {
  galop_resource_t *pool = open_pool_of_kind(0);
  galop_tensor_t *plain = until_the_end(filled(NULL, 8, 1, NULL)), *opened;
  galop_ticket_t ticket = {"something else"};
  assert_fails(galop_tensor_open(&ticket, NULL, 0, &opened), GALOP_ERR_FORMAT, "not a ticket");
  assert_fails(galop_tensor_share(plain, NULL, false, &ticket), GALOP_ERR_ARGUMENT, "caching pool");
  ticket = share(until_the_end(filled(pool, 0, 0, NULL)), NULL);
  assert_ok(galop_tensor_open(&ticket, NULL, 0, &opened));
  assert_int_equal(galop_tensor_count(&opened->dl), 0);
  galop_release(opened);
  ticket.bytes[sizeof ticket.bytes - 1] ^= 1;
  assert_fails(galop_tensor_open(&ticket, NULL, 0, &opened), GALOP_ERR_NOT_FOUND, "released");
}

typedef struct counter {
  volatile uint64_t *word;
  _Atomic uint64_t counted;
  _Atomic bool stop;
} counter_t;

static void *count_up(void *context) {
  for (counter_t *counter = context; !counter->stop; counter->counted++)
    ++*counter->word;
  return NULL;
}

TEST(sharing_loses_no_write_to_a_neighbour) {
  galop_resource_t *pool = open_pool_of_kind(0);
  counter_t counter = {.word = memset(take(pool, 8, NULL), 0, 8)};
  pthread_t thread;
  pthread_create(&thread, NULL, count_up, &counter);
  for (int i = 0; i < 300 || !counter.counted; i++) {
    galop_tensor_t *tensor = filled(pool, 8, 1, NULL);
    share(tensor, NULL);
    galop_release(tensor);
  }
  counter.stop = true;
  pthread_join(thread, NULL);
  assert_int_equal(*counter.word, counter.counted);
  assert_ok(galop_free(pool, (void *)counter.word, 8, NULL));
}

TEST(a_forked_child_leaves_its_parents_tensors_alone) {
  galop_resource_t *pool = open_pool_of_kind(0);
  galop_tensor_t *shared = filled(pool, 8, 1, NULL), *private = filled(pool, 8, 2, NULL), *opened;
  galop_ticket_t ticket = share(shared, NULL);
  pid_t child = fork();
  if (!child) {
    galop_release(shared);
    assert_ok(galop_fill(private->dl.data, 3, 8, NULL));
    assert_ok(galop_tensor_open(&ticket, NULL, 0, &opened));
    assert_filled(opened->dl.data, 1, 8, NULL);
    assert_ok(galop_fill(opened->dl.data, 4, 8, NULL));
    galop_release(opened);
    _exit(0);
  }
  int status;
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_int_equal(status, 0);
  assert_filled(shared->dl.data, 4, 8, NULL);
  assert_filled(private->dl.data, 2, 8, NULL);
  release_all(shared, private);
  await_live_bytes(pool, 0);
}
