/* Attention over a chunk of a prompt. A block takes QUERY_TILE tokens of one head, and each of its
 * warps 16 of those. */
#pragma once

#include "head.cuh"

#include <cuda/std/type_traits>
#include <cuda_pipeline.h>

#define HAS_MMA (__CUDA_ARCH__ >= 800)

/* The last tokens attend to the most, so their blocks start first. */
INLINE int first_query() {
  return (gridDim.y - 1 - blockIdx.y) * QUERY_TILE;
}

template <class T, int Pitch> INLINE const T *query_of(const attend_t &k, int token) {
  return static_cast<const T *>(k.queries) + (token * k.shape.heads + blockIdx.x) * Pitch;
}

template <class T>
INLINE void store_output(const attend_t &k, int token, int element, float2 pair) {
  const shape_t &s = k.shape;
  T *out = static_cast<T *>(k.out) + token * pitch_of(s.heads * s.head_dim) +
           blockIdx.x * s.head_dim + element;
  if (token < k.count && element < s.head_dim)
    out[0] = pair.x, out[1] = pair.y;
}

template <class T, int Pitch> INLINE void attend_on_cores(const attend_t &k) {
  int first = first_query() + 16 * warp_id(), kv_head = kv_head_of(k.shape, blockIdx.x);
  for (int token = first; token < min(first + 16, k.count); token++) {
    int position = k.position + token, start = window_start(k.layer.window, position);
    Attention<T, Pitch> attention(k.shape, query_of<T, Pitch>(k, token));
    attention.absorb(cache_entry<T>(k.shape, k.layer, kv_head, start), position + 1 - start);
    attention.join_teams();
    attention.for_each_pair([&](int element, float2 sums) {
      store_output<T>(k, token, element, {sums.x / attention.total, sums.y / attention.total});
    });
  }
}

#if HAS_MMA
/* FlashAttention-2 on tensor cores. In their m16n8k16 fragments, a lane has two neighbouring
 * columns of row lane / 4 and of the row 8 below it. */
template <class T, int Pitch> class FlashAttention {
  static constexpr int ROW = TILE_ROW(Pitch);
  static constexpr bool IS_HALF = cuda::std::is_same_v<T, half>;

  const attend_t &k;
  int token;  /* of this lane's upper row */
  int column; /* the first of this lane's two */
  uint32_t query[Pitch / 16][4];
  float sums[Pitch / 8][4] = {}, most[2] = {NO_SCORE, NO_SCORE}, totals[2] = {};

  static INLINE void multiply_add(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#define MMA(type)                                                                                  \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 {%0, %1, %2, %3},"              \
      "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                              \
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                             \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
    if constexpr (IS_HALF)
      MMA("f16");
    else
      MMA("bf16");
#undef MMA
  }

  /* Four matrices of 8 by 8. Each lane gives the address of one row. */
  template <bool Transposed> static INLINE void load_matrices(const T *row, uint32_t (&b)[4]) {
#define LOAD(how)                                                                                  \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0, %1, %2, %3}, [%4];"           \
               : "=r"(b[0]), "=r"(b[1]), "=r"(b[2]), "=r"(b[3])                                    \
               : "r"(shared_address(row))                                                          \
               : "memory")
    if constexpr (Transposed)
      LOAD(".trans");
    else
      LOAD("");
#undef LOAD
  }

  static INLINE uint32_t pack(float low, float high) {
    cuda::std::conditional_t<IS_HALF, half2, nv_bfloat162> both;
    if constexpr (IS_HALF)
      both = __floats2half2_rn(low, high);
    else
      both = __floats2bfloat162_rn(low, high);
    return reinterpret_cast<uint32_t &>(both);
  }

  /* Positions from `end` on may hold anything, so the last good one stands in for them. */
  static INLINE void fetch(const T *cache, int first, int end, T *tile) {
    constexpr int VECTORS = 2 * Pitch / 8;
#pragma unroll
    for (int i = threadIdx.x; i < KEY_TILE * VECTORS; i += 2 * QUERY_TILE)
      __pipeline_memcpy_async(
          tile + i / VECTORS * ROW + i % VECTORS * 8,
          cache + size_t(min(first + i / VECTORS, end - 1)) * 2 * Pitch + i % VECTORS * 8, 16);
    __pipeline_commit();
  }

  INLINE void score(const T *tile, float (&scores)[KEY_TILE / 8][4]) const {
    const T *rows = tile + lane_id() % 8 * ROW + lane_id() / 8 * 8;
#pragma unroll
    for (int part = 0; part < Pitch / 32; part++)
#pragma unroll
      for (int keys = 0; keys < KEY_TILE / 8; keys++) {
        uint32_t b[4];
        load_matrices<false>(rows + 8 * keys * ROW + 32 * part, b);
        multiply_add(scores[keys], query[2 * part], b[0], b[1]);
        multiply_add(scores[keys], query[2 * part + 1], b[2], b[3]);
      }
  }

  INLINE void mask(int first_key, float (&scores)[KEY_TILE / 8][4]) const {
#pragma unroll
    for (int i = 0; i < KEY_TILE / 2; i++) {
      int age = k.position + token + i % 4 / 2 * 8 - (first_key + i / 4 * 8 + column + i % 2);
      if (age < 0 || age >= k.layer.window)
        scores[i / 4][i % 4] = -INFINITY;
    }
  }

  INLINE void soften(float (&scores)[KEY_TILE / 8][4]) {
    float scale = score_scale(k.shape);
#pragma unroll
    for (int row = 0; row < 2; row++) {
      float highest = -INFINITY;
#pragma unroll
      for (float(&four)[4] : scores)
        highest = fmaxf(highest, fmaxf(four[2 * row], four[2 * row + 1]));
      highest = fmaxf(most[row], warp_max<4>(highest) * scale);
      float factor = exp2f(most[row] - highest);
      most[row] = highest;
      totals[row] *= factor;
#pragma unroll
      for (float(&four)[4] : sums)
        four[2 * row] *= factor, four[2 * row + 1] *= factor;
#pragma unroll
      for (int i = 0; i < KEY_TILE / 4; i++) {
        float &score = scores[i / 2][2 * row + i % 2];
        totals[row] += score = exp2f(score * scale - highest);
      }
    }
  }

  INLINE void add_values(const T *tile, const float (&weights)[KEY_TILE / 8][4]) {
    const T *rows = tile + Pitch + lane_id() % 16 * ROW + lane_id() / 16 * 8;
#pragma unroll
    for (int keys = 0; keys < KEY_TILE / 16; keys++) {
      const float(&left)[4] = weights[2 * keys], (&right)[4] = weights[2 * keys + 1];
      const uint32_t a[] = {pack(left[0], left[1]), pack(left[2], left[3]),
                            pack(right[0], right[1]), pack(right[2], right[3])};
#pragma unroll
      for (int part = 0; part < Pitch / 16; part++) {
        uint32_t b[4];
        load_matrices<true>(rows + 16 * keys * ROW + 16 * part, b);
        multiply_add(sums[2 * part], a, b[0], b[1]);
        multiply_add(sums[2 * part + 1], a, b[2], b[3]);
      }
    }
  }

public:
  INLINE explicit FlashAttention(const attend_t &k)
      : k(k), token(first_query() + 16 * warp_id() + lane_id() / 4), column(lane_id() % 4 * 2) {
#pragma unroll
    for (int i = 0; i < Pitch / 4; i++)
      query[i / 4][i % 4] = *reinterpret_cast<const uint32_t *>(
          query_of<T, Pitch>(k, min(token + i % 2 * 8, k.count - 1)) + i / 2 * 8 + column);
  }

  /* One of two tiles of the cache arrives while the other is used. */
  INLINE void run(T *tiles) {
    const T *cache = cache_entry<T>(k.shape, k.layer, kv_head_of(k.shape, blockIdx.x), 0);
    int earliest = k.position + first_query();
    int end = min(earliest + QUERY_TILE, k.position + k.count);
    int first = window_start(k.layer.window, earliest);
    fetch(cache, first, end, tiles);
    for (int turn = 0; first < end; first += KEY_TILE, turn ^= 1) {
      const T *tile = tiles + turn * KEY_TILE * ROW;
      __pipeline_wait_prior(0);
      __syncthreads();
      if (first + KEY_TILE < end)
        fetch(cache, first + KEY_TILE, end, tiles + (turn ^ 1) * KEY_TILE * ROW);
      float scores[KEY_TILE / 8][4] = {};
      score(tile, scores);
      if (first + KEY_TILE - 1 > earliest || first < window_start(k.layer.window, end - 1))
        mask(first, scores);
      soften(scores);
      add_values(tile, scores);
    }
#pragma unroll
    for (int row = 0; row < 2; row++) {
      float factor = 1 / warp_sum<4>(totals[row]);
#pragma unroll
      for (int part = 0; part < Pitch / 8; part++)
        store_output<T>(k, token + 8 * row, 8 * part + column,
                        {sums[part][2 * row] * factor, sums[part][2 * row + 1] * factor});
    }
  }
};
#endif

template <class T, int Pitch> INLINE void attend(const attend_t &k, char *memory) {
#if HAS_MMA
  if constexpr (sizeof(T) == 2 && Pitch <= 128)
    FlashAttention<T, Pitch>(k).run(reinterpret_cast<T *>(memory));
  else
#endif
    attend_on_cores<T, Pitch>(k);
}
