#include "check.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static galop_value_t value_on(galop_session_t *session, galop_ref_t *ref, int worker) {
  galop_value_t value;
  assert_ok(galop_session_get(session, ref, worker, &value));
  if (value.type >= GALOP_TYPE_OBJECT)
    until_the_end(value.as.object);
  return value;
}

TEST_ON(every_kind_of_argument_arrives, MODES NETWORKS) {
  galop_session_t *s = open_session(2, 1, 0);
  galop_value_t blob;
  assert_ok(galop_bytes_create("a\0b", 3, &blob));
  until_the_end(blob.as.object);
  galop_ref_t *echo =
      builtin(s, "identity",
              ARGS(galop_none(), galop_int(INT64_MIN), galop_bool(true), galop_float(0.1),
                   galop_dtype(GALOP_BFLOAT16), galop_device(CPU), galop_string("héllo"), blob,
                   SHAPE(4, 5), galop_object(builtin(s, "worker_id", NO_ARGS))));
  const galop_array_t *got = value_on(s, echo, 1).as.pointer;
  int64_t none = 1, integer, id;
  bool flag;
  double real;
  DLDataType dtype;
  DLDevice device;
  const char *text;
  galop_bytes_t bytes;
  const galop_shape_t *shape;
  assert_ok(galop_unpack(got->items, (int32_t)got->size, "?iibfdDsyhi", &none, &integer, &flag,
                         &real, &dtype, &device, &text, &bytes, &shape, &id));
  assert_true(none == 1 && integer == INT64_MIN && flag && real == 0.1 && id == 1);
  assert_true(galop_dtype_equal(dtype, GALOP_BFLOAT16) && device.device_type == kDLCPU);
  assert_string_equal(text, "héllo");
  assert_true(bytes.size == 3 && memcmp(bytes.data, "a\0b", 3) == 0);
  assert_true(shape->ndim == 2 && shape->dims[1] == 5);

  builtin(s, "identity", ARGS(SHAPE(1, 2))); /* must not overwrite a shape that is still held */
  galop_ref_t *first = builtin(s, "identity", ARGS(SHAPE(6, 7)));
  builtin(s, "identity", ARGS(SHAPE(8, 9)));
  assert_int_equal(((galop_shape_t *)value_on(s, first, 0).as.pointer)->dims[0], 6);
}

TEST_ON(a_full_ring_holds_the_controller_back_and_loses_nothing, MODES NETWORKS) {
  enum { CALLS = 60000 };
  static char text[200000];
  memset(text, 'x', sizeof text - 1);
  galop_session_t *s = open_session(3, 1, 0);
  galop_ref_t *module, *add, *identity, *sum = galop_retain(builtin(s, "worker_id", NO_ARGS));
  assert_ok(galop_session_load(s, TEST_FOLDER "/probe.so", &module));
  assert_ok(galop_session_function(s, module, "add", &add));
  assert_ok(galop_session_function(s, NULL, "identity", &identity));
  probe(s, "sleep_on", ARGS(galop_int(1), galop_float(0.1)));
  for (int i = 1; i <= CALLS; i++) {
    galop_ref_t *next;
    assert_ok(galop_session_call(s, add, ARGS(galop_object(sum), galop_int(i)), &next));
    galop_release(sum);
    sum = next;
    if (i % 499 == 0)
      assert_ok(galop_session_call(s, identity, ARGS(galop_string(text + 3L * i)), NULL));
  }
  for (int worker = 0; worker < 3; worker++)
    assert_int_equal(int_on(s, sum, worker), worker + CALLS * (CALLS + 1L) / 2);
  release_all(sum, identity, add, module);
}

TEST_ON(released_references_free_their_tensors, MODES_AND_DEVICES NETWORKS) {
  enum { TENSORS = 10000 };
  static galop_ref_t *tensors[TENSORS];
  galop_session_t *s = open_session(2, 1, 0);
  for (int i = 0; i < TENSORS; i++)
    assert_ok(galop_session_empty(s, GALOP_UINT8, 1, (int64_t[]){256}, &tensors[i]));
  assert_int_equal(int_on(s, probe(s, "live_bytes", NO_ARGS), 1), 256 * TENSORS);
  release_handles((void **)tensors, TENSORS);
  assert_int_equal(int_on(s, probe(s, "live_bytes", NO_ARGS), 1), 0);
}

TEST_ON(tensors_go_to_and_from_any_worker, MODES_AND_DEVICES NETWORKS) {
  enum { COUNT = 700001 }; /* more than the pipe holds */
  static int32_t sent[COUNT], received[COUNT];
  galop_session_t *s = open_session(3, 1, 0);
  galop_ref_t *x;
  assert_ok(galop_session_empty(s, GALOP_INT32, 1, (int64_t[]){COUNT}, &x));
  for (int i = 0; i < COUNT; i++)
    sent[i] = 7 * i;
  assert_ok(
      galop_session_write(s, until_the_end(x), GALOP_ALL_WORKERS, HOST(sent, GALOP_INT32, COUNT)));
  sent[COUNT - 1] = -1;
  assert_ok(galop_session_write(s, x, 1, HOST(sent, GALOP_INT32, COUNT)));
  for (int worker = 0; worker < 3; worker++) {
    assert_ok(galop_session_read(s, x, worker, HOST(received, GALOP_INT32, COUNT)));
    assert_memory_equal(received, sent, sizeof sent - sizeof *sent);
    assert_int_equal(received[COUNT - 1], worker == 1 ? -1 : 7 * (COUNT - 1));
  }
  assert_fails(galop_session_write(s, x, 2, HOST(sent, GALOP_FLOAT32, COUNT)), GALOP_ERR_ARGUMENT,
               "worker 2: cannot copy 700001 of float32 into 700001 of int32");
  assert_ok(galop_session_recover(s));
  assert_ok(galop_session_read(s, x, 2, HOST(received, GALOP_INT32, COUNT)));
  assert_int_equal(received[5], 35);
}

TEST_ON(a_thread_shares_its_tensor_and_a_process_copies_it, MODES NETWORKS) {
  galop_session_t *s = open_session(2, 1, 0);
  galop_ref_t *x = ramp(s, 2);
  galop_tensor_t *got = value_on(s, x, 1).as.pointer;
  assert_true(((float *)got->dl.data)[1] == 11);
  ((float *)got->dl.data)[0] = 99;
  assert_floats(s, x, 1, test_uses_processes() ? 10 : 99, 11);
  assert_ok(galop_session_set(s, x, 0, galop_object(got)));
  assert_floats(s, x, 0, 99, 11);
}

static galop_tensor_t *four_ones(void) {
  galop_tensor_t *tensor;
  galop_stream_t *stream = open_stream();
  assert_ok(galop_tensor_create(GALOP_FLOAT32, 1, (int64_t[]){4}, NULL, stream, &tensor));
  assert_ok(
      galop_tensor_copy(&tensor->dl, HOST(((float[]){1, 1, 1, 1}), GALOP_FLOAT32, 4), stream));
  assert_ok(galop_stream_sync(stream, 0));
  return until_the_end(tensor);
}

static void assert_sums_in_place_to_three(galop_session_t *s, galop_ref_t *x) {
  builtin(s, "allreduce",
          ARGS(galop_object(x), galop_int(GALOP_SUM), galop_bool(false), galop_object(x)));
  for (int worker = 0; worker < 3; worker++)
    assert_floats(s, x, worker, 3, 3, 3, 3);
}

TEST_ON(workers_that_are_given_one_tensor_each_have_their_own, MODES " gpu-thread") {
  galop_session_t *s = open_session(3, 1, 0);
  galop_ref_t *x = builtin(s, "identity", NO_ARGS);
  galop_value_t ones = galop_object(four_ones()), array;
  for (int round = 0; round < 2; round++) { /* the first leaves `ones` as it was */
    assert_ok(galop_session_set(s, x, GALOP_ALL_WORKERS, ones));
    assert_sums_in_place_to_three(s, x);
  }
  assert_ok(galop_array_create(&ones, 1, &array));
  assert_ok(
      galop_session_set(s, x, GALOP_ALL_WORKERS, galop_object(until_the_end(array.as.object))));
  assert_sums_in_place_to_three(s, builtin(s, "item", ARGS(galop_object(x), galop_int(0))));

  for (int worker = 0; worker < 3; worker++)
    assert_ok(galop_session_set(s, x, worker, ones));
  assert_sums_in_place_to_three(s, x);

  assert_ok(galop_session_set(s, x, GALOP_ALL_WORKERS, galop_object(four_ones())));
  galop_tensor_t *view;
  assert_ok(
      galop_tensor_view(value_on(s, x, 0).as.pointer, 0, GALOP_FLOAT32, 1, (int64_t[]){4}, &view));
  assert_ok(galop_session_set(s, x, 2, galop_object(until_the_end(view))));
  assert_sums_in_place_to_three(s, x);
}

TEST(thread_workers_fill_their_own_parts_of_one_tensor) {
  galop_session_t *s = open_session(2, 1, 0);
  galop_ref_t *x = builtin(s, "identity", NO_ARGS);
  galop_tensor_t *whole = four_ones(), *half;
  for (int worker = 0; worker < 2; worker++) {
    assert_ok(
        galop_tensor_view(whole, 8 * (size_t)worker, GALOP_FLOAT32, 1, (int64_t[]){2}, &half));
    assert_ok(galop_session_set(s, x, worker, galop_object(until_the_end(half))));
  }
  assert_ok(
      galop_session_write(s, x, GALOP_ALL_WORKERS, HOST(((float[]){5, 6}), GALOP_FLOAT32, 2)));
  assert_memory_equal(whole->dl.data, ((float[]){5, 6, 5, 6}), 4 * sizeof(float));
}

TEST(a_communicator_cannot_go_to_a_second_worker) {
  galop_session_t *s = open_session(2, 1, 0);
  galop_ref_t *comm = builtin(s, "split", ARGS(SHAPE(0, 0)));
  assert_fails(galop_session_set(s, comm, 1, value_on(s, comm, 0)), GALOP_ERR_ARGUMENT,
               "a communicator is one rank's");
}

TEST_ON(workers_know_their_place, MODES_AND_DEVICES NETWORKS) {
  galop_session_t *s = open_session(4, 2, 0);
  assert_int_equal(int_on(s, builtin(s, "worker_id", NO_ARGS), 3), 3);
  assert_int_equal(int_on(s, builtin(s, "worker_rank", NO_ARGS), 3), 3);
  assert_int_equal(int_on(s, builtin(s, "worker_rank", ARGS(galop_bool(true))), 3), 1);
  assert_int_equal(int_on(s, builtin(s, "world_size", NO_ARGS), 0), 4);
  assert_int_equal(int_on(s, builtin(s, "world_size", ARGS(galop_int(1))), 0), 2);
  assert_int_equal(value_on(s, builtin(s, "device", NO_ARGS), 2).as.device.device_type,
                   test_device().device_type);
  for (int in_group = 0; in_group < 2; in_group++) {
    galop_ref_t *x = builtin(s, "empty",
                             ARGS(SHAPE(3), galop_dtype(GALOP_INT32), galop_none(),
                                  galop_bool(true), galop_bool(in_group)));
    builtin(s, "sync_worker", NO_ARGS);
    for (int worker = 0; worker < 4; worker++)
      assert_int_equal(value_on(s, x, worker).type,
                       worker == 0 || (in_group && worker == 2) ? GALOP_TYPE_TENSOR : 0);
  }
}

/* Counted once the other worker, which may be of the same process, has finished loading. */
static int64_t descriptors_on_worker_1(galop_session_t *s) {
  galop_ref_t *module, *function, *count;
  assert_ok(galop_session_load(s, TEST_FOLDER "/probe.so", &module));
  assert_ok(galop_session_function(s, until_the_end(module), "descriptors", &function));
  assert_ok(galop_session_sync(s, GALOP_ALL_WORKERS));
  assert_ok(galop_session_call(s, until_the_end(function), NO_ARGS, &count));
  return int_on(s, until_the_end(count), 1);
}

TEST_ON(live_communicators_and_heaps_hold_no_descriptor, MODES " openmpi-together") {
  galop_session_t *s = open_session(2, 1, 0);
  int64_t before = descriptors_on_worker_1(s);
  for (int i = 0; i < 4; i++) {
    galop_ref_t *heap = builtin(s, "symmetric_heap",
                                ARGS(galop_object(probe(s, "make_comm", ARGS(galop_bool(i % 2))))));
    builtin(s, "symmetric_empty", ARGS(galop_object(heap), SHAPE(8), galop_dtype(GALOP_INT32)));
  }
  assert_int_equal(descriptors_on_worker_1(s), before);
}

/* Each worker has added one byte to the file, which then goes. */
static void assert_marked_here(galop_session_t *s) {
  struct stat file;
  assert_ok(galop_session_sync(s, GALOP_ALL_WORKERS));
  assert_true(stat("mark", &file) == 0 && file.st_size == 2 && unlink("mark") == 0);
}

static void enter_folder(const char *name) {
  assert_true(mkdir(name, 0700) == 0 && chdir(name) == 0);
}

static void leave_folder(const char *name) {
  assert_true(chdir("..") == 0 && rmdir(name) == 0);
}

TEST_ON(a_functions_relative_path_follows_the_controllers_folder, MODES) {
  galop_session_t *s = open_session(2, 1, 0);
  galop_ref_t *module, *append, *program, *path = builtin(s, "identity", NO_ARGS);
  char top[] = "/tmp/galop-folders-XXXXXX";
  assert_true(mkdtemp(top) && chdir(top) == 0);
  assert_ok(galop_session_load(s, TEST_FOLDER "/probe.so", &module));
  assert_ok(galop_session_function(s, until_the_end(module), "append_to", &append));
  assert_ok(galop_session_set(s, path, GALOP_ALL_WORKERS, galop_string("mark")));
  assert_ok(galop_program_begin(s, 0, NULL));
  assert_ok(galop_session_call(s, until_the_end(append), ARGS(galop_string("mark")), NULL));
  assert_ok(galop_program_end(s, NULL, 0, &program));

  enter_folder("string");
  assert_ok(galop_session_call(s, append, ARGS(galop_string("mark")), NULL));
  assert_marked_here(s);
  enter_folder("reference");
  assert_ok(galop_session_call(s, append, ARGS(galop_object(path)), NULL));
  assert_marked_here(s);
  enter_folder("program");
  assert_ok(galop_session_call(s, until_the_end(program), NO_ARGS, NULL));
  assert_marked_here(s);

  /* A folder that is gone by the time that a worker gets there fails nothing. */
  probe(s, "sleep_on", ARGS(galop_int(1), galop_float(0.1)));
  enter_folder("gone");
  builtin(s, "identity", ARGS(galop_string("no path")));
  leave_folder("gone");
  assert_ok(galop_session_call(s, append, ARGS(galop_string("mark")), NULL));
  assert_marked_here(s);
  leave_folder("program");
  leave_folder("reference");
  leave_folder("string");
  leave_folder(top);
}

TEST_ON(syncing_one_worker_does_not_wait_for_another, MODES NETWORKS) {
  galop_session_t *s = open_session(2, 1, 200);
  call_on(s, 1, "barrier", NO_ARGS);
  assert_ok(galop_session_sync(s, 0));
  galop_session_cancel(s);
  assert_fails(galop_session_close(s), GALOP_ERR_CANCELLED, "cancelled");
}

TEST_ON(workers_are_bound_to_the_listed_cores, MODES) {
  cpu_set_t allowed;
  int64_t cores[2] = {-1, -1};
  sched_getaffinity(0, sizeof allowed, &allowed);
  for (int core = 0; core < CPU_SETSIZE; core++)
    if (CPU_ISSET(core, &allowed)) {
      cores[0] = core;
      cores[1] = cores[1] < 0 ? core : cores[1];
    }
  galop_session_t *s = open_session(2, 1, 0);
  assert_fails(galop_session_bind(s, cores, 1), GALOP_ERR_ARGUMENT, "too few for 2 workers");
  assert_ok(galop_session_bind(s, cores, 2));
  galop_ref_t *core = probe(s, "core", NO_ARGS);
  assert_int_equal(int_on(s, core, 0), cores[0]);
  assert_int_equal(int_on(s, core, 1), cores[1]);
  builtin(s, "bind_worker_to_cpu_core", ARGS(SHAPE(cores[0])));
  assert_fails(galop_session_sync(s, GALOP_ALL_WORKERS), GALOP_ERR_ARGUMENT, "too few");
}

TEST(misuse_is_refused_before_anything_is_sent) {
  galop_session_t *s = open_session(2, 1, 0), *other = open_session(1, 1, 0), *none;
  galop_ref_t *f = builtin(s, "get_function", ARGS(galop_none(), galop_string("identity")));
  galop_value_t function = value_on(s, f, 0), value;
  assert_fails(galop_session_call(s, f, &function, 1, NULL), GALOP_ERR_ARGUMENT, "type function");
  assert_fails(galop_session_call(other, f, NO_ARGS, NULL), GALOP_ERR_ARGUMENT, "this session");
  assert_fails(galop_session_sync(s, 2), GALOP_ERR_ARGUMENT, "no worker 2 among 2");
  assert_fails(galop_session_get(s, f, GALOP_ALL_WORKERS, &value), GALOP_ERR_ARGUMENT,
               "one worker");
  assert_ok(galop_session_close(s));
  assert_fails(galop_session_call(s, f, NO_ARGS, NULL), GALOP_ERR_STATE, "closed");
  assert_fails(galop_session_sync(s, 0), GALOP_ERR_STATE, "closed");
  galop_session_options_t options = {.struct_size = sizeof options, .workers = 4, .groups = 3};
  assert_fails(galop_session_create(&options, &none), GALOP_ERR_ARGUMENT,
               "4 workers into 3 groups");
}
