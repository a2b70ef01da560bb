#include "check.h"

#include <dlfcn.h>

enum { BYTES = 4096 };

static void *allocate(galop_stream_t *stream) {
  galop_tensor_t *tensor;
  assert_ok(galop_tensor_create(GALOP_UINT8, 1, (int64_t[]){BYTES}, NULL, stream, &tensor));
  return ((galop_tensor_t *)until_the_end(tensor))->dl.data;
}

static void count_call(void *calls) {
  ++*(int *)calls;
}

TEST_ON(devices_describe_themselves, DEVICES) {
  galop_device_info_t info = {.struct_size = sizeof info};
  assert_ok(galop_device_describe(test_device(), &info));
  assert_true(info.name[0] && info.features[0] && info.processors > 0 && info.memory_bytes > 0);
  galop_stream_t *stream;
  assert_fails(galop_stream_create((DLDevice){test_device().device_type, 99}, &stream),
               GALOP_ERR_ARGUMENT, "there is no device");
}

TEST_ON(work_runs_in_stream_order, DEVICES) {
  galop_stream_t *stream = open_stream();
  void *a = allocate(stream), *b = allocate(stream);
  int calls = 0;
  assert_ok(galop_fill(a, 1, BYTES, stream));
  assert_ok(galop_copy(b, a, BYTES, stream));
  assert_ok(galop_fill(a, 2, BYTES, stream));
  assert_ok(galop_stream_call(stream, count_call, &calls));
  assert_filled(a, 2, BYTES, stream);
  assert_filled(b, 1, BYTES, stream);
  assert_int_equal(calls, 1);
}

TEST_ON(a_graph_runs_only_when_launched, DEVICES) {
  galop_stream_t *stream = open_stream();
  void *a = allocate(stream), *b = allocate(stream);
  galop_graph_t *graph;
  int calls = 0;
  assert_ok(galop_fill(b, 0, BYTES, stream));
  assert_ok(galop_graph_begin(stream));
  assert_fails(galop_graph_begin(stream), GALOP_ERR_STATE, "already");
  assert_fails(galop_stream_sync(stream, 0), GALOP_ERR_STATE, "captured");
  assert_ok(galop_copy(b, a, BYTES, stream));
  assert_ok(galop_stream_call(stream, count_call, &calls));
  assert_ok(galop_graph_end(stream, &graph));
  assert_filled(b, 0, BYTES, stream);
  for (uint8_t round = 1; round <= 3; round++) {
    assert_ok(galop_fill(a, round, BYTES, stream));
    assert_ok(galop_graph_launch(graph, stream));
    assert_filled(b, round, BYTES, stream);
    assert_int_equal(calls, round);
  }
  galop_release(graph);
  assert_fails(galop_graph_end(stream, &graph), GALOP_ERR_STATE, "not capturing");
}

TEST_ON(an_event_orders_two_streams_and_waits_have_deadlines, "gpu") {
  galop_stream_t *first = open_stream(), *second = open_stream();
  void *a = allocate(first), *b = allocate(first);
  galop_event_t *event;
  _Atomic bool open = false;
  bool done;
  assert_ok(galop_event_create(test_device(), &event));
  close_gate(first, &open);
  assert_ok(galop_fill(a, 7, BYTES, first));
  assert_ok(galop_event_record(until_the_end(event), first));
  assert_ok(galop_stream_wait(second, event));
  assert_ok(galop_copy(b, a, BYTES, second));
  assert_ok(galop_event_query(event, &done));
  assert_false(done);
  assert_fails(galop_event_sync(event, 0.05), GALOP_ERR_TIMEOUT, "cuda:0");
  assert_fails(galop_stream_sync(second, 0.05), GALOP_ERR_TIMEOUT, "cuda:0");
  open = true;
  assert_filled(b, 7, BYTES, second);
}

TEST(a_cpu_event_is_done_once_recorded) {
  galop_event_t *event;
  bool done = false;
  assert_ok(galop_event_create(CPU, &event));
  assert_ok(galop_event_record(until_the_end(event), NULL));
  assert_ok(galop_stream_wait(open_stream(), event));
  assert_ok(galop_event_query(event, &done));
  assert_true(done);
}

TEST_ON(a_borrowed_stream_survives_and_the_context_is_restored, "gpu") {
  galop_stream_t *owner = open_stream(), *borrowed;
  void *memory = allocate(owner), *context = &context;
  assert_ok(galop_stream_borrow(test_device(), galop_stream_handle(owner), &borrowed));
  assert_ok(galop_fill(memory, 5, BYTES, borrowed));
  galop_release(borrowed);
  assert_filled(memory, 5, BYTES, owner);
  int (*current_context)(void **) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuCtxGetCurrent");
  assert_int_equal(current_context(&context), 0);
  assert_null(context);
}

/* A context of the caller's own is current throughout, as another GPU's would be. */
TEST_ON(work_and_frees_use_the_primary_context_whatever_is_current, "gpu") {
  galop_stream_t *stream = open_stream();
  galop_resource_t *resources[] = {open_plain_resource(), open_pool_over(open_plain_resource(), 0)};
  void *driver = dlopen("libcuda.so.1", RTLD_NOW), *own = NULL, *current = NULL;
  int (*create_context)(void **, unsigned, int) = dlsym(driver, "cuCtxCreate_v2");
  int (*current_context)(void **) = dlsym(driver, "cuCtxGetCurrent");
  char *earlier[] = {take(resources[0], BYTES, stream), take(resources[1], BYTES, stream)};
  assert_int_equal(create_context(&own, 0, 0), 0);

  galop_module_t *module;
  galop_kernel_t *kernel;
  assert_ok(galop_module_load(TEST_FOLDER "/kernels.ptx", &module));
  assert_ok(galop_module_kernel(until_the_end(module), "scale", &kernel));
  galop_launch_t launch = {.struct_size = sizeof launch};
  until_the_end(kernel);
  for (int i = 0; i < 2; i++) {
    char *later = take(resources[i], BYTES, stream);
    assert_ok(galop_fill(earlier[i], 1, BYTES, stream));
    assert_ok(galop_kernel_launch(kernel, &launch, (void *[]){&earlier[i], &(float){0}, &(int){1}},
                                  stream));
    assert_ok(galop_copy(later, earlier[i], BYTES, stream));
    assert_filled(later, 0, sizeof(float), stream);
    assert_filled(later + sizeof(float), 1, BYTES - sizeof(float), stream);
    assert_ok(galop_free(resources[i], earlier[i], BYTES, stream));
    assert_ok(galop_free(resources[i], later, BYTES, stream));
    assert_ok(galop_resource_trim(resources[i], 0));
  }
  assert_int_equal(current_context(&current), 0);
  assert_ptr_equal(current, own);
}
