/* Galop's resources as the stream-ordered resources of CCCL and RMM, and the reverse. This needs
 * C++17, the CUDA runtime, and a CCCL as recent as the one in RMM's wheel. */
#ifndef GALOP_CCCL_HPP
#define GALOP_CCCL_HPP

#include <galop/memory.h>

#include <cuda/memory_resource>
#include <cuda/stream>
#include <cuda_runtime_api.h>

#include <memory>
#include <mutex>
#include <new>
#include <stdexcept>
#include <type_traits>
#include <unordered_map>

namespace galop {

/* With Galop's message. Any other failure is a std::runtime_error. */
class out_of_memory : public std::bad_alloc {
public:
  explicit out_of_memory(const char *message) : cause(message) {}
  const char *what() const noexcept override { return cause.what(); }

private:
  std::runtime_error cause;
};

namespace detail {

inline void check(galop_status_t status) {
  if (status == GALOP_ERR_MEMORY)
    throw out_of_memory(galop_error_message());
  if (status != GALOP_OK)
    throw std::runtime_error(galop_error_message());
}

inline void check_cuda(cudaError_t error) {
  if (error != cudaSuccess)
    throw std::runtime_error(cudaGetErrorString(error));
}

/* Pools tell streams apart by their wrappers, so each stream keeps one. CCCL's streams may be
 * destroyed at any time, so wrappers are found by id, and have checkpoints. */
class stream_wrappers {
public:
  using wrapper = std::shared_ptr<galop_stream_t>;

  explicit stream_wrappers(int gpu) : device{kDLCUDA, gpu} {}

  wrapper of(cudaStream_t handle, bool for_free) {
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
    handle = handle ? handle : cudaStreamPerThread;
#endif
    if (!handle || handle == cudaStreamLegacy)
      return find(UINT64_MAX, cudaStreamLegacy);
    cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    unsigned long long id = 0;
    check_cuda(cudaStreamIsCapturing(handle, &capture));
    if (capture != cudaStreamCaptureStatusNone) /* asking for its id would spoil the capture */
      return borrow(handle);
    check_cuda(cudaStreamGetId(handle, &id));
    wrapper found = find(id, handle);
    if (for_free)
      check(galop_stream_checkpoint(found.get()));
    return found;
  }

private:
  wrapper borrow(cudaStream_t handle) const {
    galop_stream_t *stream = nullptr;
    check(galop_stream_borrow(device, handle, &stream));
    return {stream, galop_release};
  }

  wrapper find(uint64_t id, cudaStream_t handle) {
    const size_t most_kept = 1024;
    std::lock_guard<std::mutex> guard(lock);
    if (auto found = by_id.find(id); found != by_id.end())
      return found->second;
    if (by_id.size() == most_kept)
      by_id.clear();
    wrapper made = borrow(handle);
    if (handle != cudaStreamLegacy)
      check(galop_stream_checkpoint(made.get()));
    return by_id[id] = made;
  }

  const DLDevice device;
  std::mutex lock;
  std::unordered_map<uint64_t, wrapper> by_id;
};

/* RMM's resources work on the current GPU. */
class current_gpu {
public:
  explicit current_gpu(int gpu) {
    check_cuda(cudaGetDevice(&before));
    check_cuda(cudaSetDevice(gpu));
  }
  current_gpu(const current_gpu &) = delete;
  ~current_gpu() { cudaSetDevice(before); }

private:
  int before = 0;
};

} // namespace detail

/* Retains a Galop resource, whose memory must have those properties. Copies share it. */
template <class... Properties> class basic_resource {
  template <class Property>
  static constexpr bool has = (std::is_same_v<Property, Properties> || ...);

public:
  explicit basic_resource(galop_resource_t *source)
      : resource(static_cast<galop_resource_t *>(galop_retain(source)), galop_release) {
    DLDevice device = galop_resource_device(source);
    if (device.device_type == kDLCPU
            ? has<cuda::mr::device_accessible>
            : device.device_type == kDLCUDA && has<cuda::mr::host_accessible>)
      throw std::invalid_argument("the Galop resource's memory is not accessible from there");
    if (device.device_type != kDLCPU)
      streams = std::make_shared<detail::stream_wrappers>(device.device_id);
  }

  void *allocate(cuda::stream_ref stream, size_t bytes, size_t alignment = GALOP_ALIGNMENT) {
    if (alignment > GALOP_ALIGNMENT)
      throw out_of_memory("Galop aligns memory to 256 bytes at most");
    void *memory = nullptr;
    detail::check(galop_alloc(get(), bytes, wrap(stream.get(), false).get(), &memory));
    return memory;
  }

  /* A failure has nowhere to go, and leaks the memory. */
  void deallocate(cuda::stream_ref stream, void *memory, size_t bytes,
                  size_t = GALOP_ALIGNMENT) noexcept {
    try {
      if (!streams) /* a CPU's resource knows nothing of that stream */
        stream.sync();
      galop_free(get(), memory, bytes, wrap(stream.get(), true).get());
    } catch (const std::exception &) {
    }
  }

  void *allocate_sync(size_t bytes, size_t alignment = GALOP_ALIGNMENT) {
    void *memory = allocate(cuda::stream_ref{cudaStreamLegacy}, bytes, alignment);
    detail::check(galop_stream_sync(wrap(cudaStreamLegacy, false).get(), 0));
    return memory;
  }

  void deallocate_sync(void *memory, size_t bytes, size_t = GALOP_ALIGNMENT) noexcept {
    if (streams)
      deallocate(cuda::stream_ref{cudaStreamLegacy}, memory, bytes);
    else
      galop_free(get(), memory, bytes, nullptr);
  }

  galop_resource_t *get() const noexcept { return resource.get(); }

  bool operator==(const basic_resource &other) const noexcept {
    return galop_resource_equal(get(), other.get());
  }

  bool operator!=(const basic_resource &other) const noexcept { return !(*this == other); }

  template <class Property, std::enable_if_t<has<Property>, int> = 0>
  friend constexpr void get_property(const basic_resource &, Property) noexcept {}

private:
  detail::stream_wrappers::wrapper wrap(cudaStream_t handle, bool for_free) {
    return streams ? streams->of(handle, for_free) : nullptr;
  }

  std::shared_ptr<galop_resource_t> resource;
  std::shared_ptr<detail::stream_wrappers> streams; /* null on a CPU */
};

using device_resource = basic_resource<cuda::mr::device_accessible>;
using host_resource = basic_resource<cuda::mr::host_accessible>;
using host_device_resource = basic_resource<cuda::mr::host_accessible, cuda::mr::device_accessible>;

/* A Galop resource, for the caller to release, over a copy of a stream-ordered resource whose
 * memory is on `device`: kDLCUDA, kDLCUDAManaged or kDLCUDAHost. */
template <class Resource> galop_resource_t *make_resource(Resource upstream, DLDevice device) {
  static_assert(cuda::mr::resource_with<Resource, cuda::mr::device_accessible>);
  struct state {
    Resource upstream;
    int gpu;

    static cuda::stream_ref ref(galop_stream_t *stream) {
      return cuda::stream_ref{static_cast<cudaStream_t>(galop_stream_handle(stream))};
    }
  };
  galop_resource_ops_t ops = {};
  ops.struct_size = sizeof ops;
  ops.alloc = [](void *self, size_t bytes, galop_stream_t *stream, void **out) -> galop_status_t {
    try {
      state &it = *static_cast<state *>(self);
      detail::current_gpu guard(it.gpu);
      *out = it.upstream.allocate(state::ref(stream), bytes, GALOP_ALIGNMENT);
      return GALOP_OK;
    } catch (const std::bad_alloc &error) {
      return GALOP_FAIL(GALOP_ERR_MEMORY, "%s", error.what());
    } catch (const std::exception &error) {
      return GALOP_FAIL(GALOP_ERR_FUNCTION, "%s", error.what());
    }
  };
  ops.dealloc = [](void *self, void *memory, size_t bytes,
                   galop_stream_t *stream) -> galop_status_t {
    try {
      state &it = *static_cast<state *>(self);
      detail::current_gpu guard(it.gpu);
      it.upstream.deallocate(state::ref(stream), memory, bytes, GALOP_ALIGNMENT);
      return GALOP_OK;
    } catch (const std::exception &error) {
      return GALOP_FAIL(GALOP_ERR_FUNCTION, "%s", error.what());
    }
  };
  ops.destroy = [](void *self) { delete static_cast<state *>(self); };
  std::unique_ptr<state> self(new state{std::move(upstream), device.device_id});
  galop_resource_t *made = nullptr;
  detail::check(galop_resource_create(device, &ops, self.get(), &made));
  self.release();
  return made;
}

} // namespace galop

#endif
