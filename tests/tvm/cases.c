/* Loading TVM's libraries, and calls in both directions. */
#include "cases.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <string.h>

#define FFI_LIBRARY TEST_FOLDER "/ffi_library.so"
#define CALLBACK(name)                                                                             \
  static galop_status_t name(void *context, const galop_value_t *args, int32_t count,              \
                             galop_value_t *result)

static galop_module_t *load(const char *path) {
  galop_module_t *module;
  assert_ok(galop_module_load(path, &module));
  return until_the_end(module);
}

static galop_function_t *function_of(galop_module_t *module, const char *name) {
  galop_function_t *function;
  assert_ok(galop_module_function(module, name, &function));
  return until_the_end(function);
}

static galop_value_t call(galop_function_t *function, const galop_value_t *args, size_t count) {
  galop_value_t result;
  assert_ok(galop_function_call(function, args, (int32_t)count, &result));
  if (result.type >= GALOP_TYPE_OBJECT)
    until_the_end(result.as.object);
  return result;
}

static galop_function_t *wrap(const char *name, galop_callback_t *callback, void *context) {
  galop_function_t *function;
  assert_ok(galop_function_create(name, callback, context, NULL, &function));
  return until_the_end(function);
}

static float *floats_of(galop_value_t tensor) {
  assert_int_equal(tensor.type, GALOP_TYPE_TENSOR);
  return ((galop_tensor_t *)tensor.as.pointer)->dl.data;
}

/* first, first + 1, ... */
static galop_value_t counting(int64_t count, float first) {
  galop_tensor_t *tensor;
  assert_ok(galop_tensor_create(GALOP_FLOAT32, 1, &count, NULL, NULL, &tensor));
  for (int64_t i = 0; i < count; i++)
    ((float *)tensor->dl.data)[i] = first + (float)i;
  return galop_object(until_the_end(tensor));
}

#define assert_tensor(tensor, ...)                                                                 \
  assert_memory_equal(floats_of(tensor), ((float[]){__VA_ARGS__}), sizeof((float[]){__VA_ARGS__}))

TEST(the_plugin_names_its_release_and_leaves_signals_alone) {
  galop_module_t *plugin;
  struct sigaction before, after;
  const char *version;
  sigaction(SIGSEGV, NULL, &before);
  assert_ok(galop_plugin_load("tvm", &plugin));
  galop_value_t text = call(function_of(until_the_end(plugin), "check"), NO_ARGS);
  assert_ok(galop_unpack(&text, 1, "s", &version));
  assert_ptr_equal(strstr(version, "TVM 0.27.0.post1, tvm-ffi 0.1.1"), version);
  sigaction(SIGSEGV, NULL, &after);
  assert_true(before.sa_handler == after.sa_handler);
}

TEST(a_model_runs_without_a_session) {
  galop_module_t *model = load("misc.so");
  assert_string_equal(galop_module_kind(model), "relax");
  galop_value_t pair = call(function_of(model, "pair"), ARGS(counting(4, 1)));
  const galop_array_t *outer, *inner;
  const galop_shape_t *shape;
  int64_t number;
  assert_ok(galop_unpack(&pair, 1, "a", &outer));
  assert_tensor(outer->items[0], 2, 4, 6, 8);
  assert_ok(galop_unpack(&outer->items[1], 1, "a", &inner));
  assert_ok(galop_unpack(inner->items, (int32_t)inner->size, "hi", &shape, &number));
  assert_true(shape->ndim == 1 && shape->dims[0] == 7 && number == 5);
  assert_tensor(call(function_of(model, "sort"), ARGS(counting(4, 1))), 4, 3, 2, 1);

  galop_value_t result;
  galop_function_t *absent;
  assert_fails(galop_function_call(function_of(model, "twice"), ARGS(galop_int(1)), &result),
               GALOP_ERR_ARGUMENT, "expect a Tensor but get int");
  assert_fails(galop_module_function(model, "thrice", &absent), GALOP_ERR_NOT_FOUND,
               "no function 'thrice'; it has by_columns, get_shard_info, pair, sort, times, twice");
  assert_fails(galop_function_call(function_of(load("sharded2.so"), "reductions"),
                                   ARGS(counting(32, 0)), &result),
               GALOP_ERR_ARGUMENT, "ndim 2 but get 1");
}

TEST(functions_and_results_outlive_their_model) {
  galop_module_t *model;
  galop_function_t *twice;
  assert_ok(galop_module_load("misc.so", &model));
  assert_ok(galop_module_function(model, "twice", &twice));
  galop_release(model);
  galop_value_t first = call(twice, ARGS(counting(4, 0))), second = call(twice, ARGS(first));
  galop_release(twice);
  assert_tensor(first, 0, 2, 4, 6);
  assert_tensor(second, 0, 4, 8, 12);
}

TEST(each_load_has_a_vm_of_its_own) {
  galop_module_t *models[] = {load("misc.so"), load("./misc.so")};
  galop_value_t twice = galop_string("twice");
  for (int i = 0; i < 2; i++)
    call(function_of(models[i], "set_input"), ARGS(twice, counting(4, (float)i * 10)));
  for (int i = 0; i < 2; i++)
    call(function_of(models[i], "invoke_stateful"), ARGS(twice));
  assert_tensor(call(function_of(models[0], "get_output"), ARGS(twice)), 0, 2, 4, 6);
  assert_tensor(call(function_of(models[1], "get_output"), ARGS(twice)), 20, 22, 24, 26);
}

typedef struct caller {
  galop_function_t *twice;
  galop_value_t input;
  int wrong;
} caller_t;

static void *call_often(void *context) {
  caller_t *caller = context;
  for (int i = 0; i < 2000; i++) {
    galop_value_t result;
    assert_ok(galop_function_call(caller->twice, &caller->input, 1, &result));
    caller->wrong += floats_of(result)[0] != 2 * floats_of(caller->input)[0];
    galop_value_clear(&result);
  }
  return NULL;
}

TEST(threads_may_share_a_vm) {
  galop_function_t *twice = function_of(load("misc.so"), "twice");
  caller_t callers[3];
  pthread_t threads[3];
  for (int i = 0; i < 3; i++) {
    callers[i] = (caller_t){twice, counting(4, (float)i), 0};
    pthread_create(&threads[i], NULL, call_often, &callers[i]);
  }
  for (int i = 0; i < 3; i++) {
    pthread_join(threads[i], NULL);
    assert_int_equal(callers[i].wrong, 0);
  }
}

CALLBACK(pass_through) {
  return galop_value_copy(args, result);
}

CALLBACK(time_out) {
  return GALOP_FAIL(GALOP_ERR_TIMEOUT, "too slow");
}

TEST(models_call_registered_functions_and_get_their_errors) {
  galop_module_t *model = load("call_out.so");
  galop_function_t *function;
  galop_value_t result;
  assert_fails(galop_module_function(model, "call_out", &function), GALOP_ERR_FUNCTION,
               "Cannot find ffi::Function test.hook");
  assert_ok(galop_function_register("test.hook", wrap("hook", pass_through, NULL)));
  function = function_of(model, "call_out");
  assert_tensor(call(function, ARGS(counting(4, 3))), 3, 4, 5, 6);
  assert_ok(galop_function_register("test.hook", wrap("hook", time_out, NULL)));
  assert_fails(galop_function_call(function, ARGS(counting(4, 3)), &result), GALOP_ERR_TIMEOUT,
               "test.hook: too slow");
}

TEST(functions_cross_as_values) {
  galop_module_t *library = load(FFI_LIBRARY);
  galop_function_t *apply = function_of(library, "apply");
  galop_value_t echo = galop_object(wrap("echo", pass_through, NULL)), list, result;
  galop_value_t failing = galop_object(wrap("failing", time_out, NULL));
  assert_string_equal(galop_module_kind(library), "tvm-ffi");
  assert_int_equal(call(apply, ARGS(echo, galop_int(7))).as.integer, 7);
  assert_fails(galop_function_call(apply, ARGS(failing), &result), GALOP_ERR_TIMEOUT, "too slow");
  assert_ok(galop_array_create(&failing, 1, &list));
  until_the_end(list.as.object);
  assert_fails(galop_function_call(apply, ARGS(list), &result), GALOP_ERR_TIMEOUT, "too slow");

  galop_function_t *add_one = call(function_of(library, "give_add_one"), NO_ARGS).as.pointer;
  assert_tensor(call(add_one, ARGS(counting(2, 0))), 1, 2);
  assert_fails(galop_function_call(add_one, NO_ARGS, &result), GALOP_ERR_ARGUMENT,
               "TypeError: add_one takes one tensor");
  assert_fails(galop_function_call(function_of(library, "fail_silently"), NO_ARGS, &result),
               GALOP_ERR_FUNCTION, "no error raised");
  assert_fails(galop_function_call(function_of(library, "rank"), NO_ARGS, &result), GALOP_ERR_STATE,
               "runtime.disco.worker_rank: this thread is not a worker");
}

TEST_ON(load_vm_module_takes_any_library, MODES) {
  galop_session_t *session = open_session(2, 1, 0);
  galop_ref_t *model =
      DISCO(session, "load_vm_module", ARGS(galop_string("misc.so"), galop_device(CPU)));
  assert_floats(session, method(session, model, "twice", ARGS(galop_object(ramp(session, 4)))), 1,
                20, 22, 24, 26);
  galop_ref_t *plain = DISCO(session, "load_vm_module", ARGS(galop_string(FFI_LIBRARY)));
  assert_int_equal(int_on(session, method(session, plain, "rank", NO_ARGS), 1), 1);

  DISCO(session, "load_vm_module", ARGS(galop_string(TEST_FOLDER "/not_a_model.so")));
  assert_session_fails(session, GALOP_ERR_FORMAT, "has no vm_initialization");
  DISCO(session, "load_vm_module",
        ARGS(galop_string("misc.so"), galop_device((DLDevice){kDLCUDA, 0})));
  assert_session_fails(session, GALOP_ERR_ARGUMENT, "is not on cuda:0");
  DISCO(session, "load_vm_module", ARGS(galop_string("absent.so")));
  assert_session_fails(session, GALOP_ERR_NOT_FOUND, "absent.so");
}

static int64_t live_bytes(galop_session_t *session) {
  return int_on(session, probe(session, "live_bytes", NO_ARGS), 0);
}

TEST_ON(results_come_from_the_workers_pool, MODES) {
  galop_session_t *session = open_session(2, 1, 0);
  galop_value_t x = galop_object(ramp(session, 4));
  int64_t before = live_bytes(session);
  const char *const calls[][2] = {{"misc.so", "twice"}, {FFI_LIBRARY, "add_one"}};
  for (size_t i = 0; i < COUNT_OF(calls); i++) {
    size_t mark = handles_held();
    call_module(session, calls[i][0], calls[i][1], ARGS(x));
    assert_true(live_bytes(session) > before);
    release_held_since(mark);
    assert_int_equal(live_bytes(session), before);
  }
}

/* Notes how much of the worker's pool is in use, and fails. */
CALLBACK(note_memory) {
  const galop_worker_t *worker;
  GALOP_TRY(galop_worker_current(&worker));
  *(uint64_t *)context = stats_of(worker->resource).live_bytes;
  return GALOP_FAIL(GALOP_ERR_STATE, "far enough");
}

TEST(scratch_memory_is_the_workers_and_survives_no_failure) {
  enum { COUNT = 1 << 16 };
  uint64_t during = 0;
  assert_ok(galop_function_register("test.hook", wrap("hook", note_memory, &during)));
  galop_session_t *session = open_session(1, 1, 0);
  galop_value_t x = galop_object(ramp(session, COUNT));
  int64_t before = live_bytes(session);
  call_module(session, "loops.so", "hook", ARGS(x, x));
  assert_session_fails(session, GALOP_ERR_STATE, "test.hook: far enough");
  assert_int_equal(during, before + COUNT * sizeof(float));
  assert_int_equal(live_bytes(session), before);
}

CALLBACK(count_cores) {
  cpu_set_t cores;
  sched_getaffinity(0, sizeof cores, &cores);
  *result = galop_int(CPU_COUNT(&cores));
  return GALOP_OK;
}

TEST_ON(parallel_loops_use_a_share_of_the_cores, "one two") {
  int workers = strcmp(test_variant(), "one") == 0 ? 1 : 2;
  galop_function_t *counter = wrap("cores", count_cores, NULL);
  int64_t cores = call(counter, NO_ARGS).as.integer;
  assert_ok(galop_function_register("cores", counter));
  galop_session_t *session = open_session(workers, 1, 0);
  galop_ref_t *y = ramp(session, 4);
  call_module(session, "loops.so", "flip_squares",
              ARGS(galop_object(ramp(session, 4)), galop_object(y)));
  assert_floats(session, y, 0, 9, 4, 1, 0);
  assert_int_equal(int_on(session, builtin(session, "runtime.NumThreads", NO_ARGS), 0),
                   cores < workers ? 1 : cores / workers);
  assert_int_equal(int_on(session, builtin(session, "cores", NO_ARGS), 0), cores);
}

static galop_value_t read_part(galop_session_t *session, const char *path, galop_value_t axis) {
  galop_ref_t *file = builtin(session, "open_weights", ARGS(galop_string(path)));
  return galop_object(
      builtin(session, "read_weight", ARGS(galop_object(file), galop_none(), axis)));
}

enum { OUTPUTS = 8 * 64 };

static void assert_mlp_result(galop_session_t *session, galop_ref_t *y) {
  float got[OUTPUTS], expected[OUTPUTS];
  galop_ref_t *whole = read_part(session, "mlp.npy", galop_none()).as.pointer;
  assert_ok(galop_session_read(session, whole, 0, HOST(expected, GALOP_FLOAT32, OUTPUTS)));
  for (int worker = 0; worker < 2; worker++) {
    assert_ok(galop_session_read(session, y, worker, HOST(got, GALOP_FLOAT32, OUTPUTS)));
    for (int i = 0; i < OUTPUTS; i++)
      assert_true(got[i] - expected[i] <= 1e-4F && expected[i] - got[i] <= 1e-4F);
  }
}

/* Nothing waits between the calls, so on a GPU each VM allocates while the other's kernels run. */
TEST_ON(a_sharded_model_runs_often_and_in_a_program, MODES_AND_DEVICES) {
  galop_session_t *session = open_session(2, 1, 0);
  galop_ref_t *model, *results[20], *program, *replayed;
  galop_value_t args[] = {read_part(session, "mlp0.npy", galop_none()),
                          read_part(session, "mlp1.npy", galop_int(1)),
                          read_part(session, "mlp2.npy", galop_int(0))};
  assert_ok(galop_session_load(session, "sharded2.so", &model));
  until_the_end(model);
  for (size_t i = 0; i < COUNT_OF(results); i++)
    results[i] = method(session, model, "mlp", args, 3);
  for (size_t i = 0; i < COUNT_OF(results); i++)
    assert_mlp_result(session, results[i]);

  assert_ok(galop_program_begin(session, 0, NULL));
  galop_ref_t *recorded = method(session, model, "mlp", args, 3);
  assert_ok(galop_program_end(session, recorded, GALOP_PROGRAM_GRAPH, &program));
  until_the_end(program);
  for (int i = 0; i < 3; i++) {
    assert_ok(galop_session_call(session, program, NO_ARGS, &replayed));
    assert_mlp_result(session, until_the_end(replayed));
  }
}

TEST_ON(a_failure_frees_peers_inside_a_model, MODES) {
  galop_session_t *session = open_session(2, 1, 0);
  galop_ref_t *model = DISCO(session, "load_vm_module", ARGS(galop_string("sharded2.so")));
  galop_value_t args[] = {read_part(session, "mlp0.npy", galop_none()),
                          read_part(session, "mlp1.npy", galop_int(1)),
                          read_part(session, "mlp2.npy", galop_int(0))};
  galop_value_t spoilt = read_part(session, "mlp0.npy", galop_none());
  assert_ok(galop_session_set(session, spoilt.as.pointer, 1, galop_int(0)));
  method(session, model, "mlp", ARGS(spoilt, args[1], args[2]));
  assert_session_fails(session, GALOP_ERR_ARGUMENT, "worker 1: mlp: TypeError");

  galop_ref_t *rows = builtin(session, "empty", ARGS(SHAPE(3, 64), galop_dtype(GALOP_FLOAT32)));
  galop_value_t fewer;
  assert_ok(galop_session_get(session, rows, 1, &fewer));
  until_the_end(fewer.as.object);
  assert_ok(galop_session_set(session, spoilt.as.pointer, 1, fewer));
  method(session, model, "mlp", ARGS(spoilt, args[1], args[2]));
  assert_session_fails(session, GALOP_ERR_MISMATCH, "allreduce");
  assert_mlp_result(session, method(session, model, "mlp", args, 3));
}

/* With no GPU a launch can only fail, but the error shows whose it was. */
TEST_ON(kernels_are_launched_by_galop, "cuda-model-heavy") {
  int gpus;
  float data[4];
  DLTensor x = {data, {kDLCUDA, 0}, 1, GALOP_FLOAT32, (int64_t[]){4}, NULL, 0};
  galop_value_t arg = {.type = GALOP_TYPE_BORROWED_TENSOR, .as.pointer = &x}, result;
  if (galop_device_count(kDLCUDA, &gpus) == GALOP_OK)
    skip_because("there is a GPU, so the gpu cases launch the kernels");
  assert_fails(
      galop_function_call(function_of(load("sharded2.so"), "negate"), ARGS(arg, arg), &result),
      GALOP_ERR_UNAVAILABLE, "negate_kernel: ");
}

CALLBACK(own_stream) {
  const galop_worker_t *worker;
  GALOP_TRY(galop_worker_current(&worker));
  *result = galop_int((intptr_t)galop_stream_handle(worker->stream));
  return GALOP_OK;
}

TEST_ON(the_stream_crosses_both_ways, "gpu-thread") {
  assert_ok(galop_function_register("own_stream", wrap("own_stream", own_stream, NULL)));
  galop_session_t *session = open_session(1, 1, 0);
  int64_t handle = int_on(session, builtin(session, "own_stream", NO_ARGS), 0);
  assert_int_not_equal(handle, 0);
  assert_int_equal(int_on(session, call_module(session, FFI_LIBRARY, "stream", NO_ARGS), 0),
                   handle);

  /* The worker's stream must wait for what TVM's current one was given first. */
  _Atomic bool open = false;
  galop_stream_t *other = open_stream();
  galop_ref_t *x = ramp(session, 4);
  galop_value_t tensor;
  assert_ok(galop_session_get(session, x, 0, &tensor));
  until_the_end(tensor.as.object);
  call_module(session, FFI_LIBRARY, "sum_on_stream", ARGS(galop_object(x), galop_int(handle)));
  assert_ok(galop_session_sync(session, 0));
  close_gate(other, &open);
  assert_ok(galop_fill(floats_of(tensor), 0, 4 * sizeof(float), other));
  call_module(session, FFI_LIBRARY, "sum_on_stream",
              ARGS(galop_object(x), galop_int((intptr_t)galop_stream_handle(other))));
  galop_ref_t *copy = builtin(session, "allreduce_sum", ARGS(galop_object(x)));
  sleep_seconds(0.1);
  open = true;
  assert_floats(session, copy, 0, 0, 0, 0, 0);
}
