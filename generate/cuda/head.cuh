/* One warp's work on one attention head: RoPE, and attention on the ordinary cores. */
#pragma once

#include "basics.cuh"

/* The cosine and sine for each pair of a head's elements. THREADS threads call it. */
INLINE void make_turns(const shape_t &shape, const rope_t &rope, int position, float2 *turns) {
#pragma unroll 1
  for (int i = threadIdx.x; i < shape.head_dim / 2; i += THREADS) {
    float sine, cosine;
    sincosf(float(position) * rope.frequencies[i], &sine, &cosine);
    turns[i] = {cosine * rope.scale, sine * rope.scale};
  }
}

/* Applies the norm, if there is one, and RoPE to a query or key in shared memory. */
INLINE void rotate(const shape_t &shape, const float *norm, const float2 *turns, float *head) {
  int half = shape.head_dim / 2;
  float scale = 1;
  __syncwarp();
  if (norm) {
    float squares = 0;
#pragma unroll 1
    for (int i = lane_id(); i < shape.head_dim; i += WARP)
      squares += head[i] * head[i];
    scale = rsqrtf(warp_sum(squares) / shape.head_dim + shape.epsilon);
    __syncwarp();
  }
#pragma unroll 1
  for (int i = lane_id(); i < half; i += WARP) {
    float x = head[i], y = head[i + half];
    if (norm)
      x *= scale * norm[i], y *= scale * norm[i + half];
    head[i] = x * turns[i].x - y * turns[i].y;
    head[i + half] = y * turns[i].x + x * turns[i].y;
  }
  __syncwarp();
}

INLINE int kv_head_of(const shape_t &shape, int head) {
  return (head + shape.head_offset) / shape.heads_per_kv;
}

template <class T>
INLINE T *cache_entry(const shape_t &shape, const layer_t &layer, int kv_head, int position) {
  return static_cast<T *>(layer.cache) +
         (size_t(kv_head) * shape.context + position) * 2 * head_pitch(&shape);
}

/* Scores are kept in units of log 2. */
INLINE float score_scale(const shape_t &shape) {
  return rsqrtf(float(shape.head_dim)) * float(M_LOG2E);
}

/* The highest score before there is any. It is finite, so that differences from it are not NaN. */
constexpr float NO_SCORE = -1e30f;

/* Attention of one query, with a running softmax. A team of 8 lanes takes one position at a time,
 * and each lane has 8 of every 64 elements. */
template <class T, int Pitch> struct Attention {
  static constexpr int TEAM = 8, TEAMS = WARP / TEAM, PIECES = Pitch / 64, BATCH = 4;
  static constexpr int STRIDE = TEAMS * BATCH; /* positions between rescalings */

  float query[PIECES][8], sum[PIECES][8] = {}, most = NO_SCORE, total = 0;

  static INLINE int element(int piece) { return 64 * piece + 8 * (lane_id() % TEAM); }

  template <class Q> INLINE Attention(const shape_t &shape, const Q *from) {
#pragma unroll
    for (int piece = 0; piece < PIECES; piece++) {
      load8(from + element(piece), query[piece]);
#pragma unroll
      for (float &x : query[piece])
        x *= score_scale(shape);
    }
  }

  /* Takes in part `part` of `parts` of `count` entries of the cache. */
  template <int Batch = BATCH>
  INLINE void absorb(const T *entries, int count, int part = 0, int parts = 1) {
#pragma unroll 1
    for (int first = part * TEAMS * Batch; first < count; first += parts * TEAMS * Batch) {
      const T *entry[Batch];
      float scores[Batch], row[8], highest = most;
#pragma unroll
      for (int i = 0; i < Batch; i++) {
        int index = first + i * TEAMS + lane_id() / TEAM;
        float score = 0;
        entry[i] = entries + size_t(min(index, count - 1)) * 2 * Pitch;
#pragma unroll
        for (int piece = 0; piece < PIECES; piece++) {
          load8(entry[i] + element(piece), row);
#pragma unroll
          for (int j = 0; j < 8; j++)
            score += query[piece][j] * row[j];
        }
        score = warp_sum<TEAM>(score);
        scores[i] = index < count ? score : -INFINITY;
        highest = fmaxf(highest, scores[i]);
      }
      rescale(highest);
#pragma unroll
      for (int i = 0; i < Batch; i++) {
        float weight = exp2f(scores[i] - most);
        total += weight;
#pragma unroll
        for (int piece = 0; piece < PIECES; piece++) {
          load8(entry[i] + Pitch + element(piece), row);
#pragma unroll
          for (int j = 0; j < 8; j++)
            sum[piece][j] += weight * row[j];
        }
      }
    }
  }

  /* Afterwards every team has the whole warp's result. */
  INLINE void join_teams() {
    rescale(warp_max(most));
#pragma unroll
    for (int distance = TEAM; distance < WARP; distance *= 2) {
      total += __shfl_xor_sync(ALL_LANES, total, distance);
#pragma unroll
      for (int i = 0; i < 8 * PIECES; i++)
        sum[i / 8][i % 8] += __shfl_xor_sync(ALL_LANES, sum[i / 8][i % 8], distance);
    }
  }

  /* Then each lane calls take(element, two sums) for its share of the head. */
  template <class Take> INLINE void for_each_pair(Take take) const {
    int team = lane_id() / TEAM;
#pragma unroll
    for (int piece = 0; piece < PIECES; piece++) {
      float2 pair = {};
#pragma unroll
      for (int i = 0; i < TEAMS; i++)
        pair = i == team ? float2{sum[piece][2 * i], sum[piece][2 * i + 1]} : pair;
      take(element(piece) + 2 * team, pair);
    }
  }

private:
  INLINE void rescale(float highest) {
    float factor = exp2f(most - highest);
    most = highest;
    total *= factor;
#pragma unroll
    for (int i = 0; i < 8 * PIECES; i++)
      sum[i / 8][i % 8] *= factor;
  }
};
