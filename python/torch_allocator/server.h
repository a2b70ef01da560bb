/* One GPU's memory, as PyTorch uses it. Any thread may call. Nothing that can wait for a stream
 * runs under the lock, since that stream may be waiting for another thread's collective. */
#ifndef GALOP_TORCH_SERVER_H
#define GALOP_TORCH_SERVER_H

#include "private_pool.h"

#include <galop/ticket.h>

#include <functional>
#include <mutex>
#include <unordered_map>

using PoolId = std::pair<unsigned long long, unsigned long long>;
using StreamFilter = std::function<bool(void *)>;

/* _server.py reads these three as arrays of 64-bit words. */
struct Tally {
  uint64_t current, peak, added, removed;
};
struct Tallies {
  Tally all, small, large;
};
struct Counts {
  Tallies blocks, bytes, requested_bytes;
  uint64_t refusals;
};

/* The stream on which this thread is capturing one of Galop's own graphs, if any. */
extern thread_local galop_stream_t *captured_by_galop;

class Server {
public:
  Server(galop_resource_t *source, galop_stream_t *default_stream);

  galop_status_t allocate(size_t requested, void *handle, void **out);
  void free(char *address, size_t requested, void *handle);
  galop_status_t record_stream(char *address, void *handle);
  galop_status_t empty_cache();
  galop_status_t share(char *address, size_t bytes, void *handle, galop_ticket_t *out);

  /* While a route lasts, allocations on the streams that pass its filter come from its pool. It
   * counts as a user of that pool, until release_pool. */
  void begin_route(PoolId id, StreamFilter filter);
  void end_route(PoolId id);

  /* Changes the number of a pool's users, and gives it. */
  int add_users(PoolId id, int change);

  std::vector<PrivatePool::Span> live_blocks(PoolId id);

  /* Makes a block live again that has been freed. It is freed with a `requested` of its size. */
  galop_status_t revive(PoolId id, PrivatePool::Span block);

  Counts counts();
  void reset_counts(bool peaks);
  void set_limit(uint64_t bytes);

private:
  using Guard = std::lock_guard<std::mutex>;
  struct PrivateBlock {
    PrivatePool *pool;
    std::set<galop_stream_t *> other_streams;
  };
  struct Shared;

  galop_status_t borrow(void *handle, galop_stream_t **out);
  galop_status_t try_allocate(size_t requested, void *handle, char **out);
  galop_status_t grow(PrivatePool *pool, size_t bytes, galop_stream_t *stream, char **out);
  galop_status_t collect_pools();
  void count(size_t requested, bool is_added);
  void free_unshared(char *address, size_t requested, void *handle);
  void retire_private_blocks();

  galop_resource_t *const resource;
  const DLDevice device;
  galop_stream_t *segment_stream = nullptr; /* never captured */

  std::mutex lock;
  std::unordered_map<void *, galop_stream_t *> streams;
  std::map<PoolId, PrivatePool> pools;
  std::vector<std::pair<PoolId, StreamFilter>> routes;
  std::unordered_map<char *, PrivateBlock> private_blocks;
  std::vector<std::pair<char *, PrivateBlock>> retiring; /* freed, but used by other streams */
  std::unordered_map<char *, Shared *> shared;
  Counts figures = {};
  uint64_t limit = UINT64_MAX;
};

#endif
