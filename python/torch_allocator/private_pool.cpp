#include "private_pool.h"

size_t PrivatePool::segment_bytes(size_t bytes) {
  const size_t page = 2 << 20, shared = 20 << 20;
  return !is_small(bytes) && bytes < shared / 2 ? shared : (bytes + page - 1) / page * page;
}

void PrivatePool::add_free(char *address, Block block) {
  block.is_free = true;
  free_blocks.insert(fit_of(blocks.insert_or_assign(address, block).first));
}

/* Takes part of a free block. */
void PrivatePool::carve(Blocks::iterator block, Span span) {
  auto [address, bytes] = span;
  char *begin = block->first, *end = begin + block->second.bytes;
  Block part = block->second;
  free_blocks.erase(fit_of(block));
  if ((part.bytes = static_cast<size_t>(address - begin)))
    add_free(begin, part);
  if ((part.bytes = static_cast<size_t>(end - address) - bytes))
    add_free(address + bytes, part);
  part.bytes = bytes;
  part.is_free = false;
  blocks.insert_or_assign(address, part);
}

void PrivatePool::add_segment(Span segment, size_t taken, galop_stream_t *stream) {
  add_free(segment.first, {segment.second, segment, stream, is_small(taken), true});
  take_at({segment.first, taken});
}

char *PrivatePool::take(size_t bytes, galop_stream_t *stream) {
  auto best = free_blocks.lower_bound({stream, is_small(bytes), bytes, nullptr});
  if (best == free_blocks.end() || std::get<0>(*best) != stream ||
      std::get<1>(*best) != is_small(bytes))
    return nullptr;
  char *address = std::get<3>(*best);
  carve(blocks.find(address), {address, bytes});
  return address;
}

bool PrivatePool::take_at(Span span) {
  auto block = blocks.upper_bound(span.first);
  if (block == blocks.begin())
    return false;
  --block;
  if (!block->second.is_free || span.first + span.second > block->first + block->second.bytes)
    return false;
  carve(block, span);
  return true;
}

void PrivatePool::give_back(char *address) {
  auto block = blocks.find(address);
  Block merged = block->second;
  auto absorb = [&](Blocks::iterator other) {
    if (!other->second.is_free || other->second.segment != merged.segment)
      return;
    address = std::min(address, other->first);
    merged.bytes += other->second.bytes;
    free_blocks.erase(fit_of(other));
    blocks.erase(other);
  };
  if (std::next(block) != blocks.end())
    absorb(std::next(block));
  if (block != blocks.begin())
    absorb(std::prev(block));
  blocks.erase(block);
  add_free(address, merged);
}

std::vector<PrivatePool::Span> PrivatePool::remove_free_segments() {
  std::vector<Span> segments;
  for (auto block = blocks.begin(); block != blocks.end();) {
    if (!block->second.is_free || block->second.bytes != block->second.segment.second) {
      ++block;
      continue;
    }
    segments.push_back(block->second.segment);
    free_blocks.erase(fit_of(block));
    block = blocks.erase(block);
  }
  return segments;
}
