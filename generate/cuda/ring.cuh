/* Tiles of weights and of the cache, on their way from memory to the warps that compute.
 *
 * One more warp, the loader, walks the same list of tiles as they do. It needs none of their
 * results, so it runs ahead, and memory stays busy while they wait for other blocks. It has the
 * copy engine fill a ring of slots in shared memory. A GPU without that engine has no loader:
 * tiles are then read where they lie. */
#pragma once

#include "basics.cuh"

#define HAS_RING (__CUDA_ARCH__ >= 900 && __CUDA_ARCH__ < 1100)

struct Tile {
  const char *data;
  int rows, row_bytes, pitch; /* the last in bytes too */
};

class Ring {
  /* More tiles on their way at once add nothing to the rate, and hold up all other reads. */
  static constexpr int IN_FLIGHT = 2;

  char *slots;
  uint64_t *filled, *emptied; /* a barrier for each slot */
  int count, slot = 0;
  uint32_t lap = 0;

  INLINE void advance() {
    if (++slot == count)
      slot = 0, lap ^= 1;
  }

  static INLINE void await(uint64_t *barrier, uint32_t parity) {
#if HAS_RING
    asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1;"
                 "@!done bra again; }" ::"r"(shared_address(barrier)),
                 "r"(parity)
                 : "memory");
#endif
  }

public:
  /* All threads of the block make one, and then meet. */
  INLINE Ring(char *slots, int count, uint64_t (&barriers)[2][MOST_SLOTS])
      : slots(slots), filled(barriers[0]), emptied(barriers[1]), count(count) {
#if HAS_RING
    if (threadIdx.x < count) {
      asm volatile("mbarrier.init.shared.b64 [%0], 1; mbarrier.init.shared.b64 [%1], %2;"
                   "fence.proxy.async.shared::cta;" ::"r"(shared_address(filled + threadIdx.x)),
                   "r"(shared_address(emptied + threadIdx.x)), "n"(int(WARPS))
                   : "memory");
    }
#endif
  }

  /* The loader's side. Each byte is read once, so it should be the first to leave the L2 cache. */
  INLINE void load(Tile tile) {
#if HAS_RING
    uint32_t barrier = shared_address(filled + slot);
    if (tile.row_bytes == tile.pitch)
      tile.row_bytes *= tile.rows, tile.rows = 1;
    await(emptied + slot, lap ^ 1);
    int earlier = slot - min(IN_FLIGHT, count);
    await(filled + (earlier < 0 ? earlier + count : earlier), lap ^ (earlier < 0));
    if (lane_id() == 0)
      asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier),
                   "r"(tile.rows * tile.row_bytes)
                   : "memory");
    __syncwarp();
    if (int row = lane_id(); row < tile.rows)
      asm volatile("{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy, 1.0;"
                   "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
                   ".L2::cache_hint [%0], [%1], %2, [%3], policy; }" ::"r"(
                       shared_address(slots + slot * SLOT_BYTES + row * tile.row_bytes)),
                   "l"(tile.data + size_t(row) * tile.pitch), "r"(tile.row_bytes), "r"(barrier)
                   : "memory");
    advance();
#endif
  }

  /* The other warps' side: calls read(the tile, wherever it is by now). */
  template <class Read> INLINE void use(Tile tile, Read read) {
#if HAS_RING
    await(filled + slot, lap);
    read(Tile{slots + slot * SLOT_BYTES, tile.rows, tile.row_bytes, tile.row_bytes});
    __syncwarp();
    if (lane_id() == 0)
      asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared_address(emptied + slot))
                   : "memory");
    advance();
#else
    read(tile);
#endif
  }
};
