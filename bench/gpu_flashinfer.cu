/* FlashInfer's one-shot allreduce, with float32 sums and dependent launch, for ranks on one GPU. */
#include "gpu_kernels.h"

#include <algorithm>
#include <cuda_runtime.h>
#include <map>
#include <vector>

namespace {

int sharers;
void **workspaces[MOST_RANKS];

/* Its kernel assumes a GPU of its own, and hangs unless all ranks' blocks run at once. So a grid
 * that would not fit this rank's share is cut down to it; the kernel loops over the rows. */
template <class Kernel, class... Arguments>
cudaError_t launch_within_share(const cudaLaunchConfig_t *given, Kernel kernel,
                                Arguments... arguments) {
  thread_local std::map<std::pair<void *, unsigned>, int> clusters_that_fit;
  cudaLaunchConfig_t config = *given;
  unsigned cluster_blocks = config.attrs[1].val.clusterDim.x;
  int &clusters = clusters_that_fit[{reinterpret_cast<void *>(kernel), config.blockDim.x}];
  if (!clusters)
    cudaOccupancyMaxActiveClusters(&clusters, kernel, &config);
  config.gridDim.x = std::min(config.gridDim.x, clusters / sharers * cluster_blocks);
  return cudaLaunchKernelEx(&config, kernel, arguments...);
}

} // namespace

#define cudaLaunchKernelEx launch_within_share
#include <flashinfer/comm/trtllm_allreduce_fusion.cuh>

using namespace flashinfer::trtllm_allreduce_fusion;

namespace {

template <class T> T *on_gpu(const std::vector<T> &values) {
  T *copy = nullptr;
  cudaMalloc(&copy, values.size() * sizeof(T));
  cudaMemcpy(copy, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice);
  return copy;
}

template <int Ranks> cudaError_t launch(const AllReduceFusionParams<__nv_bfloat16> &call) {
  using enum AllReduceFusionPattern;
  return call.norm_out
             ? allreduce_fusion_kernel_launcher<kARResidualRMSNorm, __nv_bfloat16, Ranks, true>(
                   call, true)
             : allreduce_fusion_kernel_launcher<kAllReduce, __nv_bfloat16, Ranks, true>(call, true);
}

} // namespace

/* A workspace lists each rank's stage and barriers, which one shot does not use, each rank's three
 * buffers of negative zeros, and this rank's counters. */
void flashinfer_prepare(int ranks, uint32_t bytes) {
  std::vector<void *> list(3 * ranks + 1);
  sharers = ranks;
  for (int rank = 0; rank < ranks; rank++)
    list[2 * ranks + rank] = on_gpu(std::vector<float>(3 * ranks * bytes / sizeof(float), -0.0f));
  for (int rank = 0; rank < ranks; rank++) {
    list.back() = on_gpu(std::vector<int>{0, 0, 0, int(ranks * bytes), 0});
    workspaces[rank] = on_gpu(list);
  }
  cudaDeviceSynchronize();
}

bool flashinfer_allreduce(const rows_t *rows, bool admits_next_at_end, void *stream) {
  AllReduceFusionParams<__nv_bfloat16> call{};
  call.nranks = rows->ranks;
  call.rank = rows->rank;
  call.size = int(rows->elements);
  call.hidden_dim = WIDTH;
  call.workspace = workspaces[rows->rank];
  call.allreduce_in = rows->input;
  (rows->residual ? call.norm_out : call.allreduce_out) = rows->output;
  call.residual_in = call.residual_out = rows->residual;
  call.rms_gamma = rows->weight;
  call.rms_eps = EPSILON;
  call.use_oneshot = true;
  call.stream = static_cast<cudaStream_t>(stream);
  call.trigger_completion_at_end = admits_next_at_end;
  return (rows->ranks == 2   ? launch<2>
          : rows->ranks == 4 ? launch<4>
                             : launch<8>)(call) == cudaSuccess;
}
