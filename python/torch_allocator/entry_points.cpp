/* Resources as PyTorch's pluggable CUDA allocator. It is C++ because PyTorch takes any pointer for
 * memory, NULL included: only an exception can say that there is none. It uses none of PyTorch's
 * headers, so that one build serves every release. */
#include "server.h"

#include <algorithm>
#include <cxxabi.h>
#include <stdexcept>
#include <string>
#include <utility>

namespace {

/* Filled before PyTorch first calls. Never destroyed, since tensors are freed during exit. */
std::map<int, Server> &servers() {
  static auto *by_gpu = new std::map<int, Server>;
  return *by_gpu;
}

/* PyTorch's exceptions all have the layout of c10::Error, and differ only in their type. */
struct SourceLocation {
  const char *function, *file;
  uint32_t line;
};
void (*construct_error)(void *self, SourceLocation where, std::string message);
std::type_info *out_of_memory_type;

/* Python code catches this type, and so does cuDNN's search for a plan that fits. */
[[noreturn]] void throw_out_of_memory(const std::string &message) {
  const size_t ample_bytes = 1024;
  void *error = abi::__cxa_allocate_exception(ample_bytes);
  construct_error(error, {"galop_torch_alloc", "galop", 0}, message);
  abi::__cxa_throw(error, out_of_memory_type,
                   [](void *self) { static_cast<std::exception *>(self)->~exception(); });
}

void require(galop_status_t status) {
  if (status == GALOP_ERR_MEMORY) /* libraries look for these first words */
    throw_out_of_memory(std::string("CUDA out of memory. Galop: ") + galop_error_message());
  if (status != GALOP_OK)
    throw std::runtime_error(std::string("Galop: ") + galop_error_message());
}

Server &server_of(int gpu) {
  auto found = servers().find(gpu);
  if (found == servers().end())
    require(GALOP_FAIL(GALOP_ERR_STATE, "use_allocator was given no resource for cuda:%d", gpu));
  return found->second;
}

} // namespace

/* PyTorch calls these. */

GALOP_API void *galop_torch_alloc(size_t bytes, int gpu, void *handle) {
  if (captured_by_galop && galop_stream_handle(captured_by_galop) != handle)
    require(GALOP_FAIL(GALOP_ERR_STATE, "a graph can allocate only on its worker's stream"));
  void *memory = nullptr;
  require(server_of(gpu).allocate(bytes, handle, &memory));
  return memory;
}

GALOP_API void galop_torch_free(char *memory, size_t bytes, int gpu, void *handle) {
  server_of(gpu).free(memory, bytes, handle);
}

/* PyTorch names no GPU here, and also passes memory that is another library's. A pool refuses
 * either as a wrong argument. */
GALOP_API void galop_torch_record_stream(char *memory, void *handle) {
  for (auto &[gpu, server] : servers())
    if (galop_status_t status = server.record_stream(memory, handle); status != GALOP_ERR_ARGUMENT)
      return require(status);
}

GALOP_API void galop_torch_empty_cache() {
  for (auto &[gpu, server] : servers())
    require(server.empty_cache());
}

GALOP_API void galop_torch_begin_route(int gpu, PoolId id, StreamFilter filter) {
  server_of(gpu).begin_route(id, std::move(filter));
}

GALOP_API void galop_torch_end_route(int gpu, PoolId id) {
  server_of(gpu).end_route(id);
}

GALOP_API void galop_torch_release_pool(int gpu, PoolId id) {
  server_of(gpu).add_users(id, -1);
}

/* Python calls these, so they give a status and do not throw. */

GALOP_API void galop_torch_set_errors(decltype(construct_error) constructor,
                                      std::type_info *out_of_memory) {
  construct_error = constructor;
  out_of_memory_type = out_of_memory;
}

GALOP_API Server *galop_torch_serve(galop_resource_t *resource, galop_stream_t *default_stream) {
  int gpu = galop_stream_device(default_stream).device_id;
  return &servers().try_emplace(gpu, resource, default_stream).first->second;
}

/* Gives the previous setting. */
GALOP_API galop_stream_t *galop_torch_set_captured(galop_stream_t *stream) {
  return std::exchange(captured_by_galop, stream);
}

GALOP_API const char *galop_torch_message() {
  return galop_error_message();
}

GALOP_API galop_status_t galop_torch_share(Server *server, char *address, size_t bytes,
                                           void *handle, galop_ticket_t *out) {
  return server->share(address, bytes, handle, out);
}

GALOP_API int galop_torch_add_users(Server *server, const PoolId *id, int change) {
  return server->add_users(*id, change);
}

/* Gives their number, which may be more than there was room for. */
GALOP_API size_t galop_torch_live_blocks(Server *server, const PoolId *id, PrivatePool::Span *out,
                                         size_t room) {
  std::vector<PrivatePool::Span> blocks = server->live_blocks(*id);
  std::copy_n(blocks.begin(), std::min(room, blocks.size()), out);
  return blocks.size();
}

GALOP_API galop_status_t galop_torch_revive(Server *server, const PoolId *id, char *address,
                                            size_t bytes) {
  return server->revive(*id, {address, bytes});
}

GALOP_API void galop_torch_free_revived(Server *server, char *address, size_t bytes) {
  server->free(address, bytes, nullptr);
}

GALOP_API void galop_torch_counts(Server *server, Counts *out) {
  *out = server->counts();
}

GALOP_API void galop_torch_reset_counts(Server *server, bool peaks) {
  server->reset_counts(peaks);
}

GALOP_API void galop_torch_set_limit(Server *server, uint64_t bytes) {
  server->set_limit(bytes);
}
