/* launch TVM_LIBRARY_FOLDER: a checked, packed launch against the driver's bare ones and TVM's, and
 * the replay of a program against that of a bare graph. All use one kernel, thread and stream.
 *
 * launch --serve: times a round of our launches for each line of input, so that launch.py can take
 * turns with the peers that are in Python. */
#include "../cli/launch_rig.h"
#include "samples.h"

#include <tvm/ffi/c_api.h>
#include <tvm/ffi/extra/c_env_api.h>

#include <cuda.h>
#include <dlfcn.h>
#include <limits.h>
#include <string.h>

enum { PAIRED_BATCHES = 100, SERVED_BATCHES = 25 }; /* in a round */

static __typeof__(cuLaunchKernel) *launch_kernel;
static __typeof__(cuLaunchKernelEx) *launch_kernel_ex;
static void *driver;
static CUfunction bare_bump;
static TVMFFIAny tvm_module, tvm_bump;

/* On the worker, where the GPU's context is current. */
static void load_bare(void) {
  driver = dlopen("libcuda.so.1", RTLD_NOW);
  __typeof__(cuModuleLoadData) *load;
  __typeof__(cuModuleGetFunction) *get_function;
  *(void **)&load = dlsym(driver, "cuModuleLoadData");
  *(void **)&get_function = dlsym(driver, "cuModuleGetFunction");
  *(void **)&launch_kernel = dlsym(driver, "cuLaunchKernel");
  *(void **)&launch_kernel_ex = dlsym(driver, "cuLaunchKernelEx");
  CUmodule module;
  MUST(load(&module, bump_ptx));
  MUST(get_function(&bare_bump, module, "bump"));
}

static galop_status_t launch_bare(rig_t *rig, galop_tensor_t *counter, galop_stream_t *stream) {
  if (!bare_bump)
    load_bare();
  CUstream handle = galop_stream_handle(stream);
  int one = 1;
  void *parameters[] = {&counter->dl.data, &one, &one};
  for (int i = 0; i < BATCH_KERNELS; i++)
    MUST(launch_kernel(bare_bump, 1, 1, 1, 1, 1, 1, 0, handle, parameters, NULL));
  return GALOP_OK;
}

static galop_status_t launch_bare_ex(rig_t *rig, galop_tensor_t *counter, galop_stream_t *stream) {
  CUlaunchConfig config = {1, 1, 1, 1, 1, 1, 0, galop_stream_handle(stream), NULL, 0};
  int one = 1;
  void *parameters[] = {&counter->dl.data, &one, &one};
  for (int i = 0; i < BATCH_KERNELS; i++)
    MUST(launch_kernel_ex(&config, bare_bump, parameters, NULL));
  return GALOP_OK;
}

#define DRIVER(name) ((__typeof__(name) *)dlsym(driver, TEXT_OF(name)))
#define TEXT_OF(name) #name

static CUgraphExec capture_bare(galop_tensor_t *counter, CUstream stream) {
  int one = 1;
  void *parameters[] = {&counter->dl.data, &one, &one};
  CUgraph graph;
  CUgraphExec executable;
  MUST(DRIVER(cuStreamBeginCapture)(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  for (int i = 0; i < PROGRAM_KERNELS; i++)
    MUST(launch_kernel(bare_bump, 1, 1, 1, 1, 1, 1, 0, stream, parameters, NULL));
  MUST(DRIVER(cuStreamEndCapture)(stream, &graph));
  MUST(DRIVER(cuGraphInstantiateWithFlags)(&executable, graph, 0));
  return executable;
}

/* After launch_bare, which loads the kernel. */
static galop_status_t launch_bare_graph(rig_t *rig, galop_tensor_t *counter,
                                        galop_stream_t *stream) {
  static __typeof__(cuGraphLaunch) *launch_graph;
  static CUgraphExec graph;
  CUstream handle = galop_stream_handle(stream);
  if (!graph) {
    launch_graph = DRIVER(cuGraphLaunch);
    graph = capture_bare(counter, handle);
  }
  for (int i = 0; i < BATCH_PROGRAMS; i++)
    MUST(launch_graph(graph, handle));
  return GALOP_OK;
}

static TVMFFIAny call_tvm(const char *name, TVMFFIAny *args, int count) {
  TVMFFIObjectHandle function = NULL;
  TVMFFIAny result = {0};
  MUST(TVMFFIFunctionGetGlobal(&(TVMFFIByteArray){name, strlen(name)}, &function));
  must(function && TVMFFIFunctionCall(function, args, count, &result) == 0, name);
  return result;
}

static bool open_in(const char *folder, const char *name) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  return dlopen(path, RTLD_NOW | RTLD_GLOBAL);
}

/* TVM gets the same module, as bytes. */
static bool load_in_tvm(rig_t *rig, const char *folder) {
  if (!open_in(CUDA_FOLDER "/lib64", "libcudart.so.13"))
    open_in(CUDA_FOLDER "/lib", "libcudart.so.13"); /* or else the system's is used */
  if (!open_in(folder, "libtvm_runtime.so") || !open_in(folder, "libtvm_runtime_cuda.so"))
    return false;
  galop_value_t value;
  galop_bytes_t bytes;
  MUST(galop_cuda_module_serialize(rig->module, &value));
  MUST(galop_unpack(&value, 1, "y", &bytes));
  TVMFFIAny payload = {.type_index = kTVMFFIByteArrayPtr,
                       .v_ptr = &(TVMFFIByteArray){bytes.data, bytes.size}};
  tvm_module = call_tvm("ffi.Module.load_from_bytes.cuda", &payload, 1);
  tvm_bump = call_tvm("ffi.ModuleGetFunction",
                      (TVMFFIAny[]){tvm_module,
                                    {.type_index = kTVMFFIRawStr, .v_c_str = "bump"},
                                    {.type_index = kTVMFFIBool}},
                      3);
  galop_value_clear(&value);
  return true;
}

static galop_status_t launch_tvm(rig_t *rig, galop_tensor_t *counter, galop_stream_t *stream) {
  TVMFFIAny one = {.type_index = kTVMFFIInt, .v_int64 = 1}, result = {0};
  TVMFFIAny args[] = {
      {.type_index = kTVMFFIOpaquePtr, .v_ptr = counter->dl.data}, one, one, one, one};
  MUST(TVMFFIEnvSetStream(kDLCUDA, 0, galop_stream_handle(stream), NULL));
  for (int i = 0; i < BATCH_KERNELS; i++)
    MUST(TVMFFIFunctionCall(tvm_bump.v_obj, args, 5, &result));
  return GALOP_OK;
}

/* With no `launches`, of a replay. */
static double time_batch(rig_t *rig, launches_t *launches) {
  double time;
  MUST(launches ? rig_time_launches(rig, launches, &time) : rig_time_replays(rig, &time));
  return time;
}

/* The sides take turns at each batch, and at going first. A round is the median of its batches,
 * since one interruption of a batch outweighs the difference between the sides. */
static void compare(rig_t *rig, const char *peer_name, const char *label, launches_t *ours,
                    launches_t *peer) {
  launches_t *sides[SIDES] = {ours, peer};
  double samples[SIDES][ROUNDS], times[SIDES][PAIRED_BATCHES];
  for (int round = -1; round < ROUNDS; round++) {
    for (int batch = 0; batch < PAIRED_BATCHES; batch++)
      for (int turn = 0; turn < SIDES; turn++) {
        int side = (turn + batch) % SIDES;
        times[side][batch] = time_batch(rig, sides[side]);
      }
    if (round < 0)
      continue;
    samples[OURS][round] = median(times[OURS], PAIRED_BATCHES);
    samples[PEER][round] = median(times[PEER], PAIRED_BATCHES) * (ours ? 1 : PROGRAM_KERNELS);
  }
  print_samples(peer_name, label, samples);
}

static void serve(rig_t *rig) {
  for (char line[16]; fgets(line, sizeof line, stdin); fflush(stdout)) {
    double total = 0;
    time_batch(rig, launch_packed); /* takes the GPU back from the peer's process */
    for (int batch = 0; batch < SERVED_BATCHES; batch++)
      total += time_batch(rig, launch_packed);
    printf("%.5f\n", total / SERVED_BATCHES);
  }
}

int main(int argc, char **argv) {
  must(argc == 2, "usage: launch TVM_LIBRARY_FOLDER | --serve");
  rig_t rig = {0};
  MUST(rig_open(&rig, 0));
  if (strcmp(argv[1], "--serve") == 0) {
    serve(&rig);
  } else {
    compare(&rig, "cuLaunchKernel", "packed launch", launch_packed, launch_bare);
    compare(&rig, "cuLaunchKernel", "direct launch", launch_direct, launch_bare);
    if (launch_kernel_ex)
      compare(&rig, "cuLaunchKernelEx", "packed launch", launch_packed, launch_bare_ex);
    compare(&rig, "cuGraphLaunch", "replay of 100 kernels", NULL, launch_bare_graph);
    if (load_in_tvm(&rig, argv[1]))
      compare(&rig, "TVM", "packed launch", launch_packed, launch_tvm);
    else
      fprintf(stderr, "launch beside TVM is skipped: %s\n", dlerror());
  }
  TVMFFIObjectDecRef(tvm_bump.v_obj);
  TVMFFIObjectDecRef(tvm_module.v_obj);
  rig_close(&rig);
  return 0;
}
