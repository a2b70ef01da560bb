/* Every way of launching. */
#include "modules.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SHAPE_TAGS "blockIdx.x blockIdx.y blockIdx.z threadIdx.x threadIdx.y threadIdx.z"

static galop_module_t *features(void) {
  return load(FEATURES ".fatbin");
}

static void need_hopper(void) {
  if (gpu_capability() < 90)
    skip_because("this needs a GPU of sm_90 or later");
}

TEST_ON(every_type_of_argument_arrives, "gpu") {
  struct {
    int64_t integers[7];
    double reals[2];
    struct {
      double real;
      int numbers[4];
    } record;
  } expected = {{-2, 65535, -70000, 4000000000, INT64_MIN, 1, 0}, {0.1f, 0.1}, {2.5, {1, 2, 3, 4}}};
  galop_stream_t *stream = open_stream();
  galop_tensor_t *out = zeros(sizeof expected / sizeof(int), stream);
  galop_kernel_t *echo =
      declared(features(), "echo",
               "handle int8 uint16 int32 uint32 int64 bool float32 float64 struct24 handle", "");
  assert_ok(galop_kernel_call(echo,
                              ARGS(galop_object(out), galop_int(-2), galop_int(65535),
                                   galop_int(-70000), galop_int(4000000000), galop_int(INT64_MIN),
                                   galop_bool(true), galop_float(0.1), galop_float(0.1),
                                   pointer_to(&expected.record), galop_none()),
                              stream));
  assert_memory_on(stream, out->dl.data, &expected, sizeof expected);
}

/* Its kernel stores each of its `count` ints in the memory that its first parameter points to. */
static galop_kernel_t *kernel_with_ints(int count) {
  char *ptx, *types;
  size_t ptx_bytes, types_bytes;
  FILE *code = open_memstream(&ptx, &ptx_bytes), *list = open_memstream(&types, &types_bytes);
  fputs(PTX_HEADER ".visible .entry store(.param .u64 out", code);
  fputs("handle", list);
  for (int i = 0; i < count; i++) {
    fprintf(code, ", .param .u32 p%d", i);
    fputs(" int32", list);
  }
  fputs(") {\n.reg .b64 to;\n.reg .b32 x;\nld.param.u64 to, [out];\n", code);
  for (int i = 0; i < count; i++)
    fprintf(code, "ld.param.u32 x, [p%d];\nst.u32 [to+%d], x;\n", i, 4 * i);
  fputs("ret;\n}\n", code);
  fclose(code);
  fclose(list);
  galop_kernel_t *kernel = declared(module_of_ptx(ptx), "store", types, "");
  free(ptx);
  free(types);
  return kernel;
}

TEST_ON(few_and_many_parameters_arrive, DEVICES) {
  enum { MOST = 1000 };
  static const int counts[] = {15, 16, MOST};
  static galop_value_t args[1 + MOST];
  static int expected[MOST];
  galop_stream_t *stream = open_stream();
  for (int i = 0; i < MOST; i++)
    args[1 + i] = galop_int(expected[i] = 7 * i + 1);
  for (size_t i = 0; i < COUNT_OF(counts); i++) {
    galop_tensor_t *out = zeros(counts[i], stream);
    args[0] = galop_object(out);
    galop_status_t status =
        galop_kernel_call(kernel_with_ints(counts[i]), args, 1 + counts[i], stream);
    if (out->dl.device.device_type == kDLCPU) { /* refused only once they are packed */
      assert_fails(status, GALOP_ERR_ARGUMENT, "it needs a CUDA stream");
      continue;
    }
    assert_ok(status);
    assert_memory_on(stream, out->dl.data, expected, counts[i] * sizeof(int));
  }
}

TEST_ON(a_tensor_map_passes_by_value, "gpu") {
  _Alignas(128) uint64_t map[16];
  for (size_t i = 0; i < COUNT_OF(map); i++)
    map[i] = 0x0101010101010101 * (i + 1);
  galop_stream_t *stream = open_stream();
  galop_tensor_t *out = zeros(32, stream);
  assert_ok(galop_kernel_call(
      declared(features(), "copy_map", "handle int32 tensormap", "threadIdx.x"),
      ARGS(galop_object(out), galop_int(0), pointer_to(map), galop_int(16)), stream));
  assert_memory_on(stream, out->dl.data, map, sizeof map);
}

TEST_ON(tags_give_the_grid_the_block_and_the_shared_memory, "gpu") {
  galop_stream_t *stream = open_stream();
  galop_tensor_t *out = zeros(8, stream);
  galop_kernel_t *measure =
      declared(features(), "measure", "handle", SHAPE_TAGS " tirx.use_dyn_shared_memory");
  galop_value_t args[] = {galop_object(out), galop_int(2), galop_int(0), galop_int(4),
                          galop_int(5),      galop_int(6), galop_int(7), galop_int(1024)};
  assert_ok(galop_kernel_call(measure, args, COUNT_OF(args), stream));
  assert_ints(stream, out, 2, 1, 4, 5, 6, 7, 1024);
  args[7] = galop_int(61440); /* past the limit that a kernel starts with */
  assert_ok(galop_kernel_call(measure, args, COUNT_OF(args), stream));
  assert_ints(stream, out, 2, 1, 4, 5, 6, 7, 61440);
  args[4] = galop_int(1000);
  assert_fails(
      galop_kernel_call(measure, args, COUNT_OF(args), stream), GALOP_ERR_DEVICE,
      "kernel 'measure', grid 2x1x4, block 1000x6x7, 61440 shared bytes: the block's count of "
      "threads is 42000, and the limit on cuda:0 is 1024; cuLaunchKernelEx: ");
}

TEST_ON(a_launch_past_a_limit_names_the_axis_the_value_and_the_limit, "gpu") {
  const struct {
    galop_launch_t launch;
    const char *cause;
  } cases[] = {
      {{.grid = {1u << 31}}, "the grid's x is 2147483648, and the limit on cuda:0 is 2147483647"},
      {{.grid = {1, 70000}}, "the grid's y is 70000, and the limit on cuda:0 is 65535"},
      {{.grid = {1, 1, 65536}}, "the grid's z is 65536, and the limit on cuda:0 is 65535"},
      {{.block = {1, 1, 65}}, "the block's z is 65, and the limit on cuda:0 is 64"},
      {{.block = {2048}, .flags = GALOP_LAUNCH_COOPERATIVE}, "the block's x is 2048"},
      {{.block = {256}}, "is 256, and with its registers and launch bounds this kernel's limit"},
      {{.shared_bytes = 1 << 20}, "dynamic shared memory is 1048592, and the limit on cuda:0 is"},
      {{.shared_bytes = 1 << 20}, "; cuFuncSetAttribute: "}};
  galop_kernel_t *kernel =
      kernel_of(module_of_ptx(PTX_HEADER ".visible .entry bounded() .maxntid 128, 1, 1 {\n"
                                         "  .shared .align 4 .b8 fixed[16];\n"
                                         "  st.volatile.shared.u32 [fixed], 1; ret; }"),
                "bounded");
  galop_stream_t *stream = open_stream();
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    galop_launch_t launch = cases[i].launch;
    launch.struct_size = sizeof launch;
    assert_fails(galop_kernel_launch(kernel, &launch, NULL, stream), GALOP_ERR_DEVICE,
                 cases[i].cause);
  }
}

TEST_ON(code_for_another_gpu_names_both_architectures, "gpu") {
  const struct {
    galop_module_t *module;
    const char *target;
  } cases[] = {
      {load(gpu_capability() / 10 == 8 ? KERNELS ".sm_90.cubin" : KERNELS ".sm_80.cubin"),
       gpu_capability() / 10 == 8 ? "sm_90" : "sm_80"},
      {module_of_ptx(".version 8.0\n.target sm_990\n.address_size 64\n.entry k() { ret; }"),
       "compute_990"}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    char both[64];
    snprintf(both, sizeof both, "(built for %s) on cuda:0 (sm_%d)", cases[i].target,
             gpu_capability());
    assert_fails(galop_cuda_module_preload(cases[i].module, test_device()), GALOP_ERR_DEVICE, both);
  }
}

TEST_ON(clusters_have_the_size_asked_for, "gpu") {
  need_hopper();
  galop_module_t *module = features();
  galop_stream_t *stream = open_stream();
  galop_tensor_t *out = zeros(8, stream);
  galop_kernel_t *measure = declared(module, "measure", "handle", "blockIdx.y clusterCtaIdx.y");
  assert_ok(
      galop_kernel_call(measure, ARGS(galop_object(out), galop_int(8), galop_int(4)), stream));
  assert_ints(stream, out, 1, 8, 1, 1, 1, 1, 0, 4);
  galop_launch_t launch = {.struct_size = sizeof launch, .grid = {8, 4}, .cluster = {4, 4}};
  assert_ok(galop_kernel_launch(measure, &launch, (void *[]){&out->dl.data}, stream));
  assert_ints(stream, out, 8, 4, 1, 1, 1, 1, 0, 16); /* above the portable size */
}

TEST_ON(a_preferred_cluster_is_accepted, "gpu") {
  if (gpu_capability() < 100)
    skip_because("this needs a GPU of sm_100 or later");
  galop_stream_t *stream = open_stream();
  galop_tensor_t *out = zeros(8, stream);
  galop_launch_t launch = {
      .struct_size = sizeof launch, .grid = {8}, .cluster = {2}, .preferred_cluster = {4}};
  assert_ok(galop_kernel_launch(kernel_of(features(), "measure"), &launch,
                                (void *[]){&out->dl.data}, stream));
  assert_ints(stream, out, 8, 1, 1, 1, 1, 1, 0);
}

TEST_ON(a_required_block_is_the_kernels_own, "gpu") {
  need_hopper();
  galop_module_t *module =
      module_of_source("extern \"C\" __global__ void __block_size__((64, 1, 1), (2, 1, 1))\n"
                       "count(int *x) { atomicAdd(x, 1); }");
  compiled(module, "sm_90");
  galop_stream_t *stream = open_stream();
  galop_tensor_t *out = zeros(1, stream);
  galop_kernel_t *count =
      declared(module, "count", "handle",
               "blockIdx.x clusterCtaIdx.x threadIdx.x tirx.use_required_block_dimension");
  assert_ok(galop_kernel_call(
      count, ARGS(galop_object(out), galop_int(6), galop_int(2), galop_int(64)), stream));
  assert_ints(stream, out, 6 * 64);
}

TEST_ON(cooperative_blocks_meet, "gpu") {
  galop_stream_t *stream = open_stream();
  galop_tensor_t *out = zeros(2, stream);
  galop_kernel_t *meet =
      declared(features(), "meet", "handle", "blockIdx.x tirx.use_cooperative_launch");
  assert_ok(galop_kernel_call(meet, ARGS(galop_object(out), galop_int(16)), stream));
  assert_ints(stream, out, 16, 16);
  assert_fails(galop_kernel_call(meet, ARGS(galop_object(out), galop_int(1 << 20)), stream),
               GALOP_ERR_DEVICE, "COOPERATIVE_LAUNCH_TOO_LARGE");
}

TEST_ON(dependent_launches_keep_their_order, "gpu") {
  need_hopper();
  galop_stream_t *stream = open_stream();
  galop_tensor_t *x = zeros(1, stream);
  galop_kernel_t *follow =
      declared(features(), "follow", "handle", "tir.use_programtic_dependent_launch");
  for (int i = 0; i < 20; i++)
    assert_ok(galop_kernel_call(follow, ARGS(galop_object(x)), stream));
  assert_ints(stream, x, (1 << 20) - 1);
}

static galop_status_t lend_stream(void *stream, galop_stream_t **out) {
  *out = stream;
  return GALOP_OK;
}

TEST_ON(globals_are_found_and_the_barrier_is_reset, "gpu") {
  galop_module_t *module = features();
  galop_stream_t *stream = open_stream();
  galop_tensor_t *out = zeros(2, stream);
  galop_kernel_t *use = declared(module, "use_globals", "handle", "");
  galop_function_t *reset;
  galop_value_t result;
  void *offsets;
  assert_fails(galop_cuda_module_global(module, "offsets", 8, test_device(), &offsets),
               GALOP_ERR_ARGUMENT, "has 12 bytes, not 8");
  assert_fails(galop_cuda_module_global(module, "nope", 4, test_device(), &offsets),
               GALOP_ERR_NOT_FOUND, "no device global 'nope'");
  assert_ok(galop_cuda_module_global(module, "offsets", 12, test_device(), &offsets));
  assert_ok(galop_fill(offsets, 0, sizeof(int), stream));
  for (int calls = 1; calls <= 2; calls++) {
    assert_ok(galop_kernel_call(use, ARGS(galop_object(out)), stream));
    assert_ints(stream, out, 50, calls);
  }
  assert_ok(galop_cuda_module_function(module, "__tvm_prepare_global_barrier", lend_stream, stream,
                                       &reset));
  assert_ok(galop_function_call(until_the_end(reset), NO_ARGS, &result));
  assert_ok(galop_kernel_call(use, ARGS(galop_object(out)), stream));
  assert_ints(stream, out, 50, 1);
}

TEST_ON(a_preloaded_module_launches_behind_a_running_stream, "gpu") {
  static _Atomic bool open;
  galop_module_t *module = features();
  galop_stream_t *stream = open_stream();
  galop_tensor_t *x = zeros(1, stream);
  assert_ok(galop_cuda_module_preload(module, test_device()));
  close_gate(stream, &open); /* a load would now wait for ever */
  assert_ok(
      galop_kernel_call(declared(module, "follow", "handle", ""), ARGS(galop_object(x)), stream));
  open = true;
  assert_ints(stream, x, 1);
}

TEST_ON(source_is_compiled_at_its_first_launch, "gpu") {
  galop_module_t *module = module_of_source(
      "extern \"C\" __global__ void arch(int *x, int add) { *x = __CUDA_ARCH__ / 10 + add; }");
  compiled(module, "compute_80");
  galop_stream_t *stream = open_stream();
  galop_tensor_t *x = zeros(1, stream);
  assert_ok(galop_kernel_call(declared(module, "arch", "handle int32", ""),
                              ARGS(galop_object(x), galop_int(1000)), stream));
  assert_ints(stream, x, gpu_capability() + 1000);
  assert_fails(
      galop_kernel_call(declared(module_of_source("\noops"), "k", "", ""), NO_ARGS, stream),
      GALOP_ERR_FORMAT, "<source>(2): error");
}

/* tvm_add.bin is what TVM wrote for the sum of two vectors of 300 int32, in tvm_peer.py. */
TEST_ON(a_kernel_from_tvm_runs, "gpu") {
  galop_bytes_t bytes = read_file(SOURCE_FOLDER "/module/tvm_add.bin");
  galop_module_t *module;
  galop_stream_t *stream = open_stream();
  galop_tensor_t *x = zeros(300, stream), *y = zeros(300, stream), *sum = zeros(300, stream);
  assert_ok(galop_fill(x->dl.data, 1, 1200, stream));
  assert_ok(galop_fill(y->dl.data, 2, 1200, stream));
  assert_ok(galop_cuda_module_deserialize(bytes.data, bytes.size, &module));
  assert_ok(galop_kernel_call(
      kernel_of(until_the_end(module), "add_kernel"),
      ARGS(galop_object(sum), galop_object(x), galop_object(y), galop_int(3), galop_int(128)),
      stream));
  assert_filled(sum->dl.data, 3, 1200, stream);
}

static galop_ref_t *load_add_on_workers(galop_session_t *session) {
  char folder[] = TEST_FOLDER "/saved-XXXXXX", code[sizeof folder + 32], table[sizeof code];
  galop_bytes_t bytes = read_file(SOURCE_FOLDER "/module/tvm_add.bin");
  galop_module_t *module;
  galop_ref_t *remote, *function;
  assert_non_null(mkdtemp(folder));
  snprintf(code, sizeof code, "%s/add.ptx", folder);
  snprintf(table, sizeof table, "%s/add.tvm_meta.json", folder);
  assert_ok(galop_cuda_module_deserialize(bytes.data, bytes.size, &module));
  assert_ok(galop_cuda_module_save(until_the_end(module), code));
  assert_ok(galop_session_load(session, code, &remote));
  assert_ok(galop_session_function(session, until_the_end(remote), "add_kernel", &function));
  assert_ok(galop_session_sync(session, GALOP_ALL_WORKERS));
  assert_int_equal(unlink(code) | unlink(table) | rmdir(folder), 0);
  return until_the_end(function);
}

TEST_ON(a_session_calls_a_kernel_on_each_workers_stream, MODES_AND_DEVICES) {
  galop_session_t *session = open_session(2, 1, 0);
  galop_ref_t *add = load_add_on_workers(session), *x;
  int numbers[300];
  for (int i = 0; i < 300; i++)
    numbers[i] = i;
  assert_ok(galop_session_empty(session, GALOP_INT32, 1, (int64_t[]){300}, &x));
  galop_value_t tensor = galop_object(until_the_end(x));
  assert_ok(galop_session_write(session, x, GALOP_ALL_WORKERS, HOST(numbers, GALOP_INT32, 300)));
  assert_ok(galop_session_call(session, add,
                               ARGS(tensor, tensor, tensor, galop_int(3), galop_int(128)), NULL));
  if (test_device().device_type == kDLCPU) {
    assert_fails(galop_session_sync(session, GALOP_ALL_WORKERS), GALOP_ERR_ARGUMENT,
                 "grid 3x1x1, block 128x1x1, 0 shared bytes: it needs a CUDA stream");
    return;
  }
  assert_ok(galop_session_read(session, x, 1, HOST(numbers, GALOP_INT32, 300)));
  for (int i = 0; i < 300; i++)
    assert_int_equal(numbers[i], 2 * i);
}

TEST_ON(a_graph_keeps_the_module_of_its_kernels, "gpu") {
  galop_stream_t *stream = open_stream();
  galop_tensor_t *x = zeros(1, stream);
  galop_graph_t *graph;
  size_t mark = handles_held();
  galop_kernel_t *follow = declared(features(), "follow", "handle", "");
  assert_ok(galop_kernel_preload(follow, test_device()));
  assert_ok(galop_graph_begin(stream));
  assert_ok(galop_kernel_call(follow, ARGS(galop_object(x)), stream));
  assert_ok(galop_graph_end(stream, &graph));
  release_held_since(mark);
  for (int i = 0; i < 3; i++)
    assert_ok(galop_graph_launch(graph, stream));
  assert_ints(stream, x, 7);
  galop_release(graph);
}

typedef struct heard {
  int loads, unloads;
} heard_t;

static galop_status_t count_load(void *heard, void *module) {
  ((heard_t *)heard)->loads++;
  return GALOP_OK;
}

static void count_unload(void *heard, void *module) {
  ((heard_t *)heard)->unloads++;
}

TEST_ON(the_hook_hears_of_modules_with_its_symbol, "gpu") {
  heard_t heard = {0};
  galop_module_hook_t hook = {sizeof hook, "offsets", count_load, count_unload, &heard};
  size_t mark = handles_held();
  assert_ok(galop_module_hook_set(&hook));
  assert_ok(galop_cuda_module_preload(load(KERNELS ".ptx"), test_device()));
  assert_int_equal(heard.loads, 0);
  assert_ok(galop_cuda_module_preload(features(), test_device()));
  assert_int_equal(heard.loads, 1);
  assert_int_equal(heard.unloads, 0);
  release_held_since(mark);
  assert_int_equal(heard.unloads, 1);
  assert_ok(galop_module_hook_set(NULL));
}
