/* What the driver would be given for packed arguments. */
#include "check.h"

#include "module/launch.h"

#include <math.h>

#define GPU ((DLDevice){kDLCUDA, 1})

static packed_t packed = {.parameters = (void *[32]){0}, .converted = (converted_t[32]){{0}}};

/* `words` ends with NULL, and has the types and then the tags, which have a dot. */
static galop_status_t pack(const char *const *words, const galop_value_t *args, size_t count) {
  static galop_value_t kept[32];
  signature_t *signature;
  assert_ok(signature_create(bytes_of("k"), bytes_of(""), &signature));
  for (; *words; words++)
    assert_ok((strchr(*words, '.') ? signature_add_tag : signature_add_type)(signature,
                                                                             bytes_of(*words)));
  for (size_t i = 0; i < count; i++)
    kept[i] = args[i];
  galop_status_t status = launch_pack(signature, kept, (int32_t)count, GPU, &packed);
  signature_destroy(signature);
  return status == GALOP_OK && !packed.is_complete ? launch_complete(&packed.launch) : status;
}

#define TAKES(...) ((const char *[]){__VA_ARGS__, NULL})
#define assert_passed(index, type, value)                                                          \
  assert_memory_equal(packed.parameters[index], &(type){value}, sizeof(type))

static galop_value_t borrowed(int32_t type, const void *pointer) {
  return (galop_value_t){.type = type, .as.pointer = (void *)pointer};
}

TEST(integers_pass_up_to_the_ends_of_their_range) {
  static const struct {
    const char *type;
    int64_t least, most;
  } cases[] = {{"bool", 0, 1},
               {"int8", INT8_MIN, INT8_MAX},
               {"uint8", 0, UINT8_MAX},
               {"int16", INT16_MIN, INT16_MAX},
               {"uint16", 0, UINT16_MAX},
               {"int32", INT32_MIN, INT32_MAX},
               {"uint32", 0, UINT32_MAX}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    const char *const *one = TAKES(cases[i].type);
    assert_ok(pack(one, ARGS(galop_int(cases[i].least))));
    assert_ok(pack(one, ARGS(galop_int(cases[i].most))));
    assert_fails(pack(one, ARGS(galop_int(cases[i].least - 1))), GALOP_ERR_ARGUMENT, "is not from");
    assert_fails(pack(one, ARGS(galop_int(cases[i].most + 1))), GALOP_ERR_ARGUMENT, "is not from");
  }
  assert_ok(pack(TAKES("int8", "int32", "uint32", "int64", "uint64", "int32"),
                 ARGS(galop_int(-2), galop_int(-70000), galop_int(4000000000), galop_int(INT64_MIN),
                      galop_int(-1), galop_bool(true))));
  assert_passed(0, int8_t, -2);
  assert_passed(1, int32_t, -70000);
  assert_passed(2, uint32_t, 4000000000u);
  assert_passed(3, int64_t, INT64_MIN);
  assert_passed(4, uint64_t, UINT64_MAX);
  assert_passed(5, int32_t, 1);
  assert_fails(pack(TAKES("int64", "int32"), ARGS(galop_int(1), galop_float(1))),
               GALOP_ERR_ARGUMENT, "argument 1 (int32): expected an int, got float");
}

TEST(floats_are_narrowed_and_take_ints) {
  assert_ok(pack(TAKES("float32", "float64", "float32", "float32"),
                 ARGS(galop_float(0.1), galop_float(0.1), galop_int(-3), galop_float(-1e300))));
  assert_passed(0, float, 0.1f);
  assert_passed(1, double, 0.1);
  assert_passed(2, float, -3);
  assert_passed(3, float, -INFINITY);
  assert_fails(pack(TAKES("float32"), ARGS(galop_none())), GALOP_ERR_ARGUMENT, "expected a float");
  assert_fails(pack(TAKES("float16"), ARGS(galop_float(1))), GALOP_ERR_ARGUMENT,
               "(float16): no packed argument has that type");
}

TEST(a_handle_is_memory_that_the_gpu_can_address) {
  char memory[64];
  DLTensor tensor = {memory, GPU, 0, GALOP_FLOAT32, NULL, NULL, 16};
  galop_value_t value = borrowed(GALOP_TYPE_BORROWED_TENSOR, &tensor);
  assert_ok(pack(TAKES("handle", "handle", "handle"),
                 ARGS(value, borrowed(GALOP_TYPE_POINTER, memory), galop_none())));
  assert_passed(0, void *, memory + 16);
  assert_passed(1, void *, memory);
  assert_passed(2, void *, NULL);
  tensor.device = (DLDevice){kDLCUDAHost, 0};
  assert_ok(pack(TAKES("handle"), &value, 1));
  tensor.device = (DLDevice){kDLCUDA, 0};
  assert_fails(pack(TAKES("handle"), &value, 1), GALOP_ERR_ARGUMENT,
               "the tensor is on cuda:0, and the stream on cuda:1");
  tensor.device = CPU;
  assert_fails(pack(TAKES("handle"), &value, 1), GALOP_ERR_ARGUMENT, "the tensor is on cpu");
  assert_fails(pack(TAKES("handle"), ARGS(galop_int(4096))), GALOP_ERR_ARGUMENT,
               "expected a tensor, a pointer or None, got int");
}

TEST(structs_and_tensor_maps_pass_by_value) {
  char map[128] = "a map";
  galop_value_t small = {GALOP_TYPE_SMALL_BYTES, 3, {.small = "abc"}};
  galop_value_t bytes = borrowed(GALOP_TYPE_BORROWED_BYTES, &(galop_bytes_t){map, sizeof map});
  assert_ok(pack(TAKES("tensormap", "tensormap", "struct3"),
                 ARGS(borrowed(GALOP_TYPE_POINTER, map), bytes, small)));
  assert_ptr_equal(packed.parameters[0], map);
  assert_ptr_equal(packed.parameters[1], map);
  assert_memory_equal(packed.parameters[2], "abc", 3);
  assert_fails(pack(TAKES("struct24"), &bytes, 1), GALOP_ERR_ARGUMENT,
               "(struct24): expected 24 bytes, got 128");
  assert_fails(pack(TAKES("tensormap"), ARGS(borrowed(GALOP_TYPE_POINTER, NULL))),
               GALOP_ERR_ARGUMENT, "the pointer is NULL");
  assert_fails(pack(TAKES("tensormap"), ARGS(galop_none())), GALOP_ERR_ARGUMENT, "expected bytes");
}

static void assert_launch(const char *expected) {
  char text[256] = "";
  launch_describe(&packed.launch, text, sizeof text);
  assert_string_equal(text, expected);
}

TEST(tags_take_their_values_in_order) {
  assert_ok(pack(TAKES("int32", "threadIdx.z", "blockIdx.y", "tirx.use_programtic_dependent_launch",
                       "threadIdx.x", "blockIdx.x", "blockIdx.z", "threadIdx.y",
                       "tirx.use_dyn_shared_memory"),
                 ARGS(galop_int(9), galop_int(2), galop_int(3), galop_int(4), galop_int(5),
                      galop_int(6), galop_int(7), galop_int(8))));
  assert_launch("grid 5x3x6, block 4x7x2, 8 shared bytes, dependent");
  assert_ok(pack(TAKES("blockIdx.x", "tir.use_cooperative_launch", "tir.use_dyn_shared_memory"),
                 ARGS(galop_int(0), galop_int(0))));
  assert_launch("grid 1x1x1, block 1x1x1, 0 shared bytes, cooperative");
  assert_fails(pack(TAKES("blockIdx.x"), ARGS(galop_int(-1))), GALOP_ERR_ARGUMENT,
               "argument 0 (blockIdx.x): -1 is not from 0 to 4294967295");
  assert_fails(pack(TAKES("blockIdx.x"), ARGS(galop_int(INT64_C(1) << 32))), GALOP_ERR_ARGUMENT,
               "is not from");
  assert_fails(pack(TAKES("blockIdx.x"), ARGS(galop_int(1), galop_int(1))), GALOP_ERR_ARGUMENT,
               "expected 1 arguments, got 2");
}

TEST(clusters_must_fit_the_grid) {
  const char *const *tags = TAKES("blockIdx.y", "clusterCtaIdx.y", "preferredClusterCtaIdx.y");
  assert_ok(pack(tags, ARGS(galop_int(8), galop_int(2), galop_int(4))));
  assert_launch("grid 1x8x1, block 1x1x1, cluster 1x2x1, preferred cluster 1x4x1, 0 shared bytes");
  assert_ok(pack(tags, ARGS(galop_int(8), galop_int(0), galop_int(1))));
  assert_launch("grid 1x8x1, block 1x1x1, cluster 1x1x1, 0 shared bytes");
  assert_fails(pack(tags, ARGS(galop_int(8), galop_int(3), galop_int(0))), GALOP_ERR_ARGUMENT,
               "the grid is not a multiple");
  assert_fails(pack(tags, ARGS(galop_int(6), galop_int(2), galop_int(3))), GALOP_ERR_ARGUMENT,
               "the preferred cluster must");
  assert_fails(pack(tags, ARGS(galop_int(6), galop_int(2), galop_int(4))), GALOP_ERR_ARGUMENT,
               "the preferred cluster must");
  tags = TAKES("blockIdx.x", "clusterCtaIdx.x", "preferredClusterCtaIdx.x",
               "tirx.use_required_block_dimension");
  assert_ok(pack(tags, ARGS(galop_int(8), galop_int(2), galop_int(2))));
  assert_fails(pack(tags, ARGS(galop_int(8), galop_int(2), galop_int(4))), GALOP_ERR_ARGUMENT,
               "with a required block");
  assert_fails(launch_complete(&(galop_launch_t){.flags = 9}), GALOP_ERR_ARGUMENT, "flags 0x8");
}
