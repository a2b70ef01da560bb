#include "server.h"

#include <algorithm>
#include <cinttypes>
#include <memory>

thread_local galop_stream_t *captured_by_galop;

namespace {

/* As PyTorch's own allocator does, so that its figures are the same. */
size_t rounded(size_t bytes) {
  return (bytes + 511) / 512 * 512;
}

void change(Tallies &tallies, bool is_small, uint64_t amount, bool is_added) {
  for (Tally *tally : {&tallies.all, is_small ? &tallies.small : &tallies.large}) {
    (is_added ? tally->added : tally->removed) += amount;
    tally->current += is_added ? amount : -amount;
    tally->peak = std::max(tally->peak, tally->current);
  }
}

bool follow(galop_stream_t *later, galop_stream_t *earlier) {
  galop_event_t *event = nullptr;
  bool is_ordered = !galop_stream_is_captured(later) && !galop_stream_is_captured(earlier) &&
                    galop_event_create(galop_stream_device(earlier), &event) == GALOP_OK &&
                    galop_event_record(event, earlier) == GALOP_OK &&
                    galop_stream_wait(later, event) == GALOP_OK;
  galop_release(event);
  return is_ordered;
}

} // namespace

/* A block with a ticket. PyTorch's free only releases the tensor, whose end frees the block. */
struct Server::Shared {
  Server *server;
  int64_t bytes;
  DLManagedTensor managed;
  galop_tensor_t *tensor;
  size_t requested;
  void *handle;
};

Server::Server(galop_resource_t *source, galop_stream_t *default_stream)
    : resource(static_cast<galop_resource_t *>(galop_retain(source))),
      device(galop_stream_device(default_stream)) {
  streams[nullptr] = static_cast<galop_stream_t *>(galop_retain(default_stream));
}

/* With the lock. Pools tell streams apart by their wrappers, so each handle keeps one. */
galop_status_t Server::borrow(void *handle, galop_stream_t **out) {
  if (captured_by_galop && galop_stream_handle(captured_by_galop) == handle) {
    *out = captured_by_galop;
    return GALOP_OK;
  }
  galop_stream_t *&stream = streams[handle];
  if (!stream)
    GALOP_TRY(galop_stream_borrow(device, handle, &stream));
  *out = stream;
  return GALOP_OK;
}

/* With the lock. */
void Server::count(size_t requested, bool is_added) {
  bool is_small = PrivatePool::is_small(requested);
  change(figures.blocks, is_small, 1, is_added);
  change(figures.bytes, is_small, rounded(requested), is_added);
  change(figures.requested_bytes, is_small, requested, is_added);
}

galop_status_t Server::grow(PrivatePool *pool, size_t bytes, galop_stream_t *stream, char **out) {
  size_t segment_bytes = PrivatePool::segment_bytes(bytes);
  void *segment = nullptr;
  GALOP_TRY(galop_alloc(resource, segment_bytes, segment_stream, &segment));
  if (galop_status_t status = galop_stream_sync(segment_stream, 0)) {
    galop_free(resource, segment, segment_bytes, segment_stream);
    return status;
  }
  *out = static_cast<char *>(segment);
  Guard guard(lock);
  pool->add_segment({*out, segment_bytes}, bytes, stream);
  return GALOP_OK;
}

galop_status_t Server::try_allocate(size_t requested, void *handle, char **out) {
  size_t bytes = rounded(requested);
  galop_stream_t *stream = nullptr;
  PrivatePool *pool = nullptr;
  std::unique_lock<std::mutex> guard(lock);
  if (figures.bytes.all.current + bytes > limit)
    return GALOP_FAIL(GALOP_ERR_MEMORY,
                      "%zu bytes requested with %" PRIu64
                      " live would pass the memory fraction of %" PRIu64,
                      bytes, figures.bytes.all.current, limit);
  GALOP_TRY(borrow(handle, &stream));
  for (auto route = routes.rbegin(); !pool && route != routes.rend(); ++route)
    pool = route->second(handle) ? &pools[route->first] : nullptr;
  if (pool && !segment_stream)
    GALOP_TRY(galop_stream_create(device, &segment_stream));
  *out = pool ? pool->take(bytes, stream) : nullptr;
  if (!*out) {
    guard.unlock();
    GALOP_TRY(pool ? grow(pool, bytes, stream, out)
                   : galop_alloc(resource, bytes, stream, reinterpret_cast<void **>(out)));
    guard.lock();
  }
  if (pool)
    private_blocks[*out].pool = pool;
  count(requested, true);
  return GALOP_OK;
}

galop_status_t Server::allocate(size_t requested, void *handle, void **out) {
  char *address = nullptr;
  galop_status_t status = requested ? try_allocate(requested, handle, &address) : GALOP_OK;
  if (status == GALOP_ERR_MEMORY) {
    collect_pools();
    status = try_allocate(requested, handle, &address);
    Guard guard(lock);
    figures.refusals += status == GALOP_ERR_MEMORY;
  }
  *out = address;
  return status;
}

/* With the lock. A block is free once its own stream can be made to wait for the others. */
void Server::retire_private_blocks() {
  auto retire = [](const std::pair<char *, PrivateBlock> &freed) {
    const auto &[address, block] = freed;
    for (galop_stream_t *other : block.other_streams)
      if (!follow(block.pool->stream_of(address), other))
        return false;
    block.pool->give_back(address);
    return true;
  };
  retiring.erase(std::remove_if(retiring.begin(), retiring.end(), retire), retiring.end());
}

void Server::free_unshared(char *address, size_t requested, void *handle) {
  galop_stream_t *stream = nullptr;
  {
    Guard guard(lock);
    count(requested, false);
    if (auto freed = private_blocks.extract(address)) {
      if (freed.mapped().other_streams.empty())
        return freed.mapped().pool->give_back(address);
      retiring.emplace_back(address, std::move(freed.mapped()));
      return retire_private_blocks();
    }
    if (borrow(handle, &stream) != GALOP_OK)
      return;
  }
  galop_free(resource, address, rounded(requested), stream);
}

void Server::free(char *address, size_t requested, void *handle) {
  std::unique_lock<std::mutex> guard(lock);
  auto found = shared.extract(address);
  guard.unlock();
  if (found) {
    found.mapped()->requested = requested;
    found.mapped()->handle = handle;
    galop_release(found.mapped()->tensor);
  } else if (address) {
    free_unshared(address, requested, handle);
  }
}

galop_status_t Server::record_stream(char *address, void *handle) {
  galop_stream_t *stream = nullptr;
  {
    Guard guard(lock);
    GALOP_TRY(borrow(handle, &stream));
    if (auto found = private_blocks.find(address); found != private_blocks.end()) {
      if (stream != found->second.pool->stream_of(address))
        found->second.other_streams.insert(stream);
      return GALOP_OK;
    }
  }
  return galop_record_use(resource, address, stream);
}

/* Gives back the free segments of pools that have no user. Graphs and their results may have run on
 * any stream, so that takes a wait for the GPU, which a capture does not allow. */
galop_status_t Server::collect_pools() {
  std::vector<PrivatePool::Span> segments;
  {
    Guard guard(lock);
    if (!routes.empty() || captured_by_galop)
      return GALOP_OK;
    retire_private_blocks();
    for (auto pool = pools.begin(); pool != pools.end();) {
      if (!pool->second.users)
        for (PrivatePool::Span segment : pool->second.remove_free_segments())
          segments.push_back(segment);
      pool = !pool->second.users && pool->second.empty() ? pools.erase(pool) : std::next(pool);
    }
  }
  if (!segments.empty())
    GALOP_TRY(galop_device_sync(device, 0)); /* after a failure, only a leak is safe */
  for (auto [address, bytes] : segments)
    GALOP_TRY(galop_free(resource, address, bytes, segment_stream));
  return GALOP_OK;
}

galop_status_t Server::empty_cache() {
  GALOP_TRY(collect_pools());
  return galop_resource_trim(resource, 1); /* 0 would also unpin the host memory for sleep */
}

galop_status_t Server::share(char *address, size_t bytes, void *handle, galop_ticket_t *out) {
  galop_stream_t *stream = nullptr;
  std::unique_lock<std::mutex> guard(lock);
  GALOP_TRY(borrow(handle, &stream));
  if (!shared.count(address)) {
    auto block = std::make_unique<Shared>();
    block->server = this;
    block->bytes = static_cast<int64_t>(bytes);
    block->managed.dl_tensor = {address, device, 1, GALOP_UINT8, &block->bytes, nullptr, 0};
    block->managed.manager_ctx = block.get();
    block->managed.deleter = [](DLManagedTensor *managed) {
      std::unique_ptr<Shared> ended(static_cast<Shared *>(managed->manager_ctx));
      ended->server->free_unshared(static_cast<char *>(managed->dl_tensor.data), ended->requested,
                                   ended->handle);
    };
    GALOP_TRY(galop_tensor_import_legacy(&block->managed, &block->tensor));
    shared[address] = block.release();
  }
  galop_tensor_t *tensor = shared[address]->tensor;
  guard.unlock();
  return galop_tensor_share(tensor, stream, true, out);
}

void Server::begin_route(PoolId id, StreamFilter filter) {
  Guard guard(lock);
  retire_private_blocks();
  pools[id].users++;
  routes.emplace_back(id, std::move(filter));
}

void Server::end_route(PoolId id) {
  Guard guard(lock);
  auto route = std::find_if(routes.rbegin(), routes.rend(),
                            [&](const auto &each) { return each.first == id; });
  if (route != routes.rend())
    routes.erase(std::next(route).base());
}

int Server::add_users(PoolId id, int change) {
  Guard guard(lock);
  return pools[id].users += change;
}

std::vector<PrivatePool::Span> Server::live_blocks(PoolId id) {
  Guard guard(lock);
  const PrivatePool *pool = &pools[id];
  std::vector<PrivatePool::Span> spans;
  for (const auto &[address, block] : private_blocks)
    if (block.pool == pool)
      spans.push_back(pool->block_at(address));
  return spans;
}

galop_status_t Server::revive(PoolId id, PrivatePool::Span block) {
  Guard guard(lock);
  retire_private_blocks();
  if (!pools[id].take_at(block))
    return GALOP_FAIL(GALOP_ERR_STATE, "a graph's memory at %p is in use by another tensor",
                      static_cast<void *>(block.first));
  private_blocks[block.first].pool = &pools[id];
  count(block.second, true);
  return GALOP_OK;
}

Counts Server::counts() {
  Guard guard(lock);
  return figures;
}

void Server::reset_counts(bool peaks) {
  Guard guard(lock);
  for (Tallies *tallies : {&figures.blocks, &figures.bytes, &figures.requested_bytes})
    for (Tally *tally : {&tallies->all, &tallies->small, &tallies->large})
      *tally = peaks ? Tally{tally->current, tally->current, tally->added, tally->removed}
                     : Tally{tally->current, tally->peak, 0, 0};
  if (!peaks)
    figures.refusals = 0;
}

void Server::set_limit(uint64_t bytes) {
  Guard guard(lock);
  limit = bytes;
}
