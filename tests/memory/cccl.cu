/* Galop under RMM and Thrust, and RMM under Galop. test_cccl.py builds and runs it. */
#include <galop/cccl.hpp>
#include <galop/tensor.h>

#include <rmm/cuda_stream.hpp>
#include <rmm/device_buffer.hpp>
#include <rmm/device_uvector.hpp>
#include <rmm/exec_policy.hpp>
#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/per_device_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>
#include <thrust/reduce.h>
#include <thrust/sequence.h>

#include <cassert>
#include <thread>

static_assert(cuda::mr::resource_with<galop::device_resource, cuda::mr::device_accessible>);
static_assert(!cuda::mr::resource_with<galop::device_resource, cuda::mr::host_accessible>);
static_assert(cuda::mr::resource_with<galop::host_resource, cuda::mr::host_accessible>);

constexpr size_t MIB = 1 << 20;
constexpr DLDevice GPU = {kDLCUDA, 0};

template <class Resource> static Resource pool_on(DLDevice device) {
  galop_resource_t *plain, *pool;
  galop_pool_options_t options = {sizeof options, 64 * MIB};
  assert(!galop_plain_resource_create(device, &plain) &&
         !galop_pool_create(plain, &options, &pool));
  Resource resource(pool);
  galop_release(plain);
  galop_release(pool);
  return resource;
}

static galop_memory_stats_t stats_of(galop_resource_t *resource) {
  galop_memory_stats_t stats = {sizeof stats};
  assert(!galop_resource_stats(resource, &stats));
  return stats;
}

static void sum_with_thrust(galop::device_resource pool, cuda::stream_ref stream) {
  const long count = 1 << 20;
  rmm::device_uvector<long> numbers(count, stream, pool);
  thrust::sequence(rmm::exec_policy(stream, pool), numbers.begin(), numbers.end());
  assert(thrust::reduce(rmm::exec_policy(stream, pool), numbers.begin(), numbers.end()) ==
         count * (count - 1) / 2);
}

static void as_rmms_resource(galop::device_resource pool) {
  rmm::mr::set_current_device_resource(pool);
  rmm::cuda_stream stream;
  void *address = rmm::device_buffer(MIB, stream).data();
  rmm::device_buffer again(MIB, stream);
  assert(again.data() == address && stats_of(pool.get()).live_bytes == MIB);
  sum_with_thrust(pool, stream);
  assert(stats_of(pool.get()).allocations > 3); /* Thrust's scratch too */
  try {
    rmm::device_buffer(128 * MIB, stream);
    assert(false);
  } catch (const galop::out_of_memory &error) {
    assert(std::string(error.what()).find("limit") != std::string::npos);
  }
  rmm::mr::reset_current_device_resource();
}

/* Each turn needs the memory that the last one's stream, now gone, has cached. */
static void with_streams_that_end(galop::device_resource pool) {
  for (int turn = 0; turn < 8; turn++) {
    rmm::cuda_stream stream;
    rmm::device_buffer buffer(48 * MIB, stream, pool);
    assert(!cudaMemsetAsync(buffer.data(), turn, buffer.size(), stream.value()));
  }
  for (int turn = 0; turn < 8; turn++)
    std::thread([&] {
      assert(!cudaSetDevice(0));
      sum_with_thrust(pool, cuda::stream_ref{cudaStreamPerThread});
    }).join();
  assert(!galop_resource_trim(pool.get(), 0) && !stats_of(pool.get()).reserved_bytes);
}

static void in_a_graph(galop::device_resource pool) {
  rmm::cuda_stream stream;
  rmm::device_uvector<char> result(1, stream, pool);
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  assert(!cudaStreamBeginCapture(stream.value(), cudaStreamCaptureModeGlobal));
  {
    rmm::device_buffer temporary(MIB, stream, pool);
    cudaMemsetAsync(temporary.data(), 7, MIB, stream.value());
    cudaMemcpyAsync(result.data(), temporary.data(), 1, cudaMemcpyDefault, stream.value());
  }
  assert(!cudaStreamEndCapture(stream.value(), &graph) &&
         !cudaGraphInstantiate(&executable, graph));
  assert(!galop_resource_trim(pool.get(), 0) && !cudaGraphLaunch(executable, stream.value()));
  assert(result.front_element(stream) == 7);
  cudaGraphExecDestroy(executable);
  cudaGraphDestroy(graph);
}

static void on_the_host() {
  auto pinned = pool_on<galop::host_device_resource>({kDLCUDAHost, 0});
  auto cpu = pool_on<galop::host_resource>({kDLCPU, 0});
  for (rmm::host_resource_ref each : {rmm::host_resource_ref(pinned), rmm::host_resource_ref(cpu)})
    each.deallocate_sync(memset(each.allocate_sync(MIB, 16), 1, MIB), MIB, 16);
  assert(stats_of(pinned.get()).allocations == 1 && !stats_of(cpu.get()).live_bytes);
  try {
    galop::device_resource{cpu.get()};
    assert(false);
  } catch (const std::invalid_argument &) {
  }
}

static void over_rmms_resource() {
  rmm::mr::pool_memory_resource theirs(rmm::mr::cuda_memory_resource{}, 2 * MIB, 2 * MIB);
  galop_resource_t *ours = galop::make_resource(theirs, GPU);
  galop_stream_t *stream;
  galop_tensor_t *tensor, *refused;
  const int64_t size = 2 * MIB;
  char last = 0;
  assert(!galop_stream_create(GPU, &stream));
  assert(!galop_tensor_create(GALOP_UINT8, 1, &size, ours, stream, &tensor));
  assert(galop_tensor_create(GALOP_UINT8, 1, &size, ours, stream, &refused) == GALOP_ERR_MEMORY);
  assert(!galop_fill(tensor->dl.data, 5, size, stream));
  assert(!galop_copy(&last, static_cast<char *>(tensor->dl.data) + size - 1, 1, stream));
  assert(!galop_stream_sync(stream, 0) && last == 5);
  galop_release(tensor);
  assert(!galop_tensor_create(GALOP_UINT8, 1, &size, ours, stream, &tensor));
  for (void *each :
       {static_cast<void *>(tensor), static_cast<void *>(ours), static_cast<void *>(stream)})
    galop_release(each);
}

int main() {
  auto pool = pool_on<galop::device_resource>(GPU);
  as_rmms_resource(pool);
  with_streams_that_end(pool);
  in_a_graph(pool);
  on_the_host();
  over_rmms_resource();
}
