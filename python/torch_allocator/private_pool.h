/* What PyTorch calls a private pool: the memory of a MemPool, or of graphs that run in turn. Unlike
 * a Galop graph's, its free blocks pass from one capture to the next. This only keeps the books. */
#ifndef GALOP_TORCH_PRIVATE_POOL_H
#define GALOP_TORCH_PRIVATE_POOL_H

#include <galop/device.h>

#include <map>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

class PrivatePool {
public:
  using Span = std::pair<char *, size_t>;

  /* Small blocks have segments of their own, so that they do not split the large ones. */
  static bool is_small(size_t bytes) { return bytes <= 1 << 20; }

  /* The size of segment to add when `bytes` cannot be taken. */
  static size_t segment_bytes(size_t bytes);

  /* Adds a segment for `stream`, and takes its first `taken` bytes. */
  void add_segment(Span segment, size_t taken, galop_stream_t *stream);

  /* The best fit among the stream's free blocks, or NULL. */
  char *take(size_t bytes, galop_stream_t *stream);

  /* False unless all of `span` is free. */
  bool take_at(Span span);

  void give_back(char *address);

  Span block_at(char *address) const { return {address, blocks.at(address).bytes}; }

  galop_stream_t *stream_of(char *address) const { return blocks.at(address).stream; }

  /* Takes out the segments that are wholly free. */
  std::vector<Span> remove_free_segments();

  bool empty() const { return blocks.empty(); }

  int users = 0; /* graphs, MemPools and routes */

private:
  struct Block {
    size_t bytes;
    Span segment;
    galop_stream_t *stream;
    bool in_small_segment, is_free;
  };
  using Blocks = std::map<char *, Block>;
  using Fit = std::tuple<galop_stream_t *, bool, size_t, char *>;

  static Fit fit_of(Blocks::iterator block) {
    const Block &it = block->second;
    return {it.stream, it.in_small_segment, it.bytes, block->first};
  }
  void add_free(char *address, Block block);
  void carve(Blocks::iterator block, Span span);

  Blocks blocks;
  std::set<Fit> free_blocks;
};

#endif
