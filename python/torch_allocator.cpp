/* Resources as PyTorch's pluggable CUDA allocator. It is C++ because PyTorch takes any pointer for
 * memory, NULL included: only an exception can say that there is none. */
#include <galop/memory.h>

#include <functional>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>
#include <utility>

namespace {

/* The stream on which this thread is capturing one of Galop's graphs, if any. */
thread_local galop_stream_t *captured;

/* The memory of one GPU. */
class Server {
public:
  explicit Server(galop_resource_t *source)
      : resource(static_cast<galop_resource_t *>(galop_retain(source))) {}

  galop_resource_t *const resource;

  /* Pools tell streams apart by their wrappers, so each handle keeps one. */
  galop_status_t borrow(void *handle, galop_stream_t **out) {
    if (captured && galop_stream_handle(captured) == handle) {
      *out = captured;
      return GALOP_OK;
    }
    std::lock_guard<std::mutex> guard(lock);
    galop_stream_t *&stream = streams[handle];
    if (!stream)
      GALOP_TRY(galop_stream_borrow({kDLCUDA, galop_resource_device(resource).device_id}, handle,
                                    &stream));
    *out = stream;
    return GALOP_OK;
  }

private:
  std::mutex lock;
  std::map<void *, galop_stream_t *> streams;
};

/* Filled before PyTorch first calls. Never destroyed, since tensors are freed during exit. */
std::map<int, Server> &servers() {
  static auto *by_gpu = new std::map<int, Server>;
  return *by_gpu;
}

void require(galop_status_t status) {
  if (status != GALOP_OK)
    throw std::runtime_error(std::string("Galop: ") + galop_error_message());
}

} // namespace

GALOP_API void galop_torch_serve(galop_resource_t *resource) {
  servers().try_emplace(galop_resource_device(resource).device_id, resource);
}

/* Gives the previous setting. */
GALOP_API galop_stream_t *galop_torch_set_captured(galop_stream_t *stream) {
  return std::exchange(captured, stream);
}

GALOP_API void *galop_torch_alloc(size_t bytes, int gpu, void *handle) {
  auto found = servers().find(gpu);
  if (found == servers().end())
    require(GALOP_FAIL(GALOP_ERR_STATE, "use_allocator was given no resource for cuda:%d", gpu));
  if (captured && galop_stream_handle(captured) != handle)
    require(GALOP_FAIL(GALOP_ERR_STATE, "a graph can allocate only on its worker's stream"));
  galop_stream_t *stream = nullptr;
  void *memory = nullptr;
  require(found->second.borrow(handle, &stream));
  require(galop_alloc(found->second.resource, bytes, stream, &memory));
  return memory;
}

/* PyTorch calls this from destructors, so a failure has nowhere to go. */
GALOP_API void galop_torch_free(void *memory, size_t bytes, int gpu, void *handle) {
  auto found = servers().find(gpu);
  galop_stream_t *stream = nullptr;
  if (found != servers().end() && found->second.borrow(handle, &stream) == GALOP_OK)
    galop_free(found->second.resource, memory, bytes, stream);
}

/* PyTorch names no GPU here, and also passes memory that is another library's. A pool refuses
 * either as a wrong argument. */
GALOP_API void galop_torch_record_stream(void *memory, void *handle) {
  for (auto &[gpu, server] : servers()) {
    galop_stream_t *stream = nullptr;
    require(server.borrow(handle, &stream));
    galop_status_t status = galop_record_use(server.resource, memory, stream);
    if (status != GALOP_ERR_ARGUMENT)
      return require(status);
  }
}

GALOP_API void galop_torch_empty_cache() {
  for (auto &[gpu, server] : servers())
    require(galop_resource_trim(server.resource, 0));
}

/* A pool cannot see a capture that PyTorch begins, and would hand the graph's memory out again. */
GALOP_API void galop_torch_refuse_private_pool(int gpu,
                                               std::pair<unsigned long long, unsigned long long> id,
                                               const std::function<bool(void *)> &filter) {
  throw std::runtime_error("Galop's allocator cannot serve PyTorch's CUDA graphs or MemPools");
}
