#include "check.h"

static galop_tensor_t *matrix(void) {
  galop_tensor_t *tensor;
  assert_ok(galop_tensor_create(GALOP_INT32, 2, (int64_t[]){2, 3}, NULL, NULL, &tensor));
  for (int i = 0; i < 6; i++)
    ((int32_t *)tensor->dl.data)[i] = i;
  return tensor;
}

TEST(a_view_outlives_its_base_and_stays_inside_it) {
  galop_tensor_t *base = matrix(), *row;
  assert_int_equal(base->dl.strides[0], 3);
  assert_fails(galop_tensor_view(base, 16, GALOP_INT32, 1, (int64_t[]){3}, &row),
               GALOP_ERR_ARGUMENT, "does not fit");
  assert_ok(galop_tensor_view(base, 12, GALOP_INT32, 1, (int64_t[]){3}, &row));
  galop_release(base);
  assert_int_equal(((int32_t *)row->dl.data)[2], 5);
  galop_release(row);
}

TEST(bad_shapes_are_refused) {
  galop_tensor_t *tensor;
  assert_fails(galop_tensor_create(GALOP_INT32, 1, (int64_t[]){-1}, NULL, NULL, &tensor),
               GALOP_ERR_ARGUMENT, "negative");
  assert_fails(
      galop_tensor_create(GALOP_INT32, 3, (int64_t[]){0, 1L << 40, 1L << 40}, NULL, NULL, &tensor),
      GALOP_ERR_ARGUMENT, "overflows");
  assert_fails(galop_tensor_create(GALOP_DTYPE(kDLInt, 4), 0, NULL, NULL, NULL, &tensor),
               GALOP_ERR_ARGUMENT, "whole number of bytes");
}

TEST(dlpack_round_trips_share_memory) {
  galop_tensor_t *original = matrix(), *second, *third;
  void *data = original->dl.data;
  DLManagedTensorVersioned *versioned;
  DLManagedTensor *legacy;
  assert_ok(galop_tensor_export(original, &versioned));
  versioned->flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  assert_fails(galop_tensor_import(versioned, &second), GALOP_ERR_ARGUMENT, "read-only");
  versioned->flags = 0;
  versioned->version.major = 2;
  assert_fails(galop_tensor_import(versioned, &second), GALOP_ERR_UNAVAILABLE, "DLPack 2");
  versioned->version.major = 1;
  assert_ok(galop_tensor_import(versioned, &second));
  assert_ok(galop_tensor_export_legacy(second, &legacy));
  assert_ok(galop_tensor_import_legacy(legacy, &third));
  release_all(original, second);
  assert_ptr_equal(third->dl.data, data);
  assert_int_equal(((int32_t *)data)[5], 5);
  galop_release(third);
}

TEST_ON(copies_check_dtype_count_and_layout, DEVICES) {
  galop_stream_t *stream = open_stream();
  galop_tensor_t *source = until_the_end(matrix()), *on_device;
  int32_t back[6] = {0};
  assert_ok(galop_tensor_create(GALOP_INT32, 1, (int64_t[]){6}, NULL, stream, &on_device));
  until_the_end(on_device);
  assert_ok(galop_tensor_copy(&on_device->dl, &source->dl, stream));
  assert_ok(galop_tensor_copy(HOST(back, GALOP_INT32, 6), &on_device->dl, stream));
  assert_ok(galop_stream_sync(stream, 0));
  assert_memory_equal(back, source->dl.data, sizeof back);
  assert_fails(galop_tensor_copy(HOST(back, GALOP_FLOAT32, 6), &on_device->dl, stream),
               GALOP_ERR_ARGUMENT, "6 of int32 into 6 of float32");
  DLTensor transposed = source->dl;
  transposed.strides = (int64_t[]){1, 2};
  assert_fails(galop_tensor_copy(&on_device->dl, &transposed, stream), GALOP_ERR_ARGUMENT, "dense");
}

TEST(dtype_names_round_trip) {
  DLDataType dtype;
  assert_ok(galop_dtype_parse("bfloat16", &dtype));
  assert_true(galop_dtype_equal(dtype, GALOP_BFLOAT16));
  assert_string_equal(galop_dtype_name(dtype), "bfloat16");
  assert_fails(galop_dtype_parse("float", &dtype), GALOP_ERR_ARGUMENT, "float32");
}

static galop_status_t count_call(void *calls, const galop_value_t *args, int32_t count,
                                 galop_value_t *result) {
  ++*(int *)calls;
  return GALOP_OK;
}

TEST_ON(an_observer_hears_of_writes_to_views_and_by_graphs, DEVICES) {
  int calls = 0;
  galop_stream_t *stream = open_stream();
  galop_function_t *observer;
  galop_tensor_t *tensor, *view;
  galop_graph_t *graph;
  assert_ok(galop_function_create("count", count_call, &calls, NULL, &observer));
  assert_ok(galop_tensor_create(GALOP_UINT8, 1, (int64_t[]){8}, NULL, stream, &tensor));
  assert_ok(galop_tensor_observe_writes(tensor, observer));
  assert_fails(galop_tensor_observe_writes(tensor, observer), GALOP_ERR_STATE, "only a new tensor");
  assert_ok(galop_tensor_view(tensor, 4, GALOP_INT32, 0, NULL, &view));
  assert_ok(galop_tensor_announce_write(view, stream));
  assert_int_equal(calls, 1);

  assert_ok(galop_graph_begin(stream));
  assert_ok(galop_tensor_announce_write(tensor, stream));
  assert_ok(galop_graph_end(stream, &graph));
  assert_int_equal(calls, 1);
  release_all(view, tensor, observer);
  assert_ok(galop_graph_launch(graph, stream));
  assert_true(calls > 1);
  galop_release(graph);
}

static void note_drop(DLManagedTensor *managed) {
  *(bool *)managed->manager_ctx = true;
}

static void note_work(void *is_done) {
  *(_Atomic bool *)is_done = true;
}

TEST_ON(an_import_is_given_back_only_when_the_streams_that_use_it_are_done, "gpu") {
  galop_stream_t *stream = open_stream();
  bool is_dropped = false;
  _Atomic bool is_done = false;
  galop_tensor_t *memory, *tensor, *view;
  assert_ok(galop_tensor_create(GALOP_INT64, 0, NULL, NULL, stream, &memory));
  DLManagedTensor managed = {((galop_tensor_t *)until_the_end(memory))->dl, &is_dropped, note_drop};
  assert_ok(galop_tensor_import_legacy(&managed, &tensor));
  assert_ok(galop_tensor_view(tensor, 4, GALOP_INT32, 0, NULL, &view));
  assert_ok(galop_tensor_record_use(view, stream));
  galop_release(view);
  delay_stream(stream);
  assert_ok(galop_stream_call(stream, note_work, (void *)&is_done));
  galop_release(tensor);
  assert_true(is_dropped && is_done);
}
