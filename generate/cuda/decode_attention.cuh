/* Decoding's attention, split along the sequence so that all blocks share a long one.
 *
 * A job is a run of earlier positions, for up to WARPS heads that share their keys and values. One
 * block does it, with one or more warps for each head. Every such warp leaves a partial result, and
 * a second pass joins each head's. */
#pragma once

#include "head.cuh"
#include "ring.cuh"

#include <galop/device_comm.cuh>

template <class T, int Pitch> class SplitAttention {
  using Head = Attention<T, Pitch>;
  static constexpr int ENTRY_BYTES = 2 * Pitch * sizeof(T), TILE = SLOT_BYTES / ENTRY_BYTES;
  static constexpr int JOINED = 2 * WARP; /* partial results that a warp waits for at once */

  const decode_t &k;
  const layer_t &layer;
  int job_heads, warps_per_head, jobs_per_run; /* the last for each key-value head */
  int start, runs, run_length;

  struct Job {
    int kv_head, first_head, run, begin, end; /* `first_head` counts from the key-value head's */
  };

  INLINE int job_count() const { return k.shape.kv_heads * jobs_per_run * runs; }

  INLINE Job job_at(int index) const {
    int run = index % runs, unit = index / runs, begin = start + run * run_length;
    return {unit / jobs_per_run, unit % jobs_per_run * job_heads, run, begin,
            min(begin + run_length, k.position)};
  }

  INLINE Tile tile(const Job &job, int position) const {
    return {reinterpret_cast<char *>(cache_entry<T>(k.shape, layer, job.kv_head, position)),
            min(TILE, job.end - position), ENTRY_BYTES, ENTRY_BYTES};
  }

  INLINE uint64_t *partial(int head, int index) const {
    return k.partials + (head * runs * warps_per_head + index) * partial_words(Pitch);
  }

  /* Waits for a query, and with `is_first` for this position's key and value too. */
  INLINE void receive(int head, int kv_head, bool is_first, uint32_t round, float *to) const {
    constexpr int EACH = Pitch / (2 * WARP);
    const shape_t &s = k.shape;
    const int rows[] = {head, s.heads + kv_head, s.heads + s.kv_heads + kv_head};
    auto element = [&](int i) { return 2 * (i % EACH * WARP + lane_id()); };
    float2 got[3 * EACH];
    galop::get(
        k.comm, round, [&](int i) { return k.qkv + rows[i / EACH] * s.head_dim + element(i); },
        [&](int i) { return element(i) < s.head_dim && (i < EACH || is_first); }, got);
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 3 * EACH; i++)
      reinterpret_cast<float2 *>(to)[i * WARP + lane_id()] = got[i];
  }

  /* Makes this position's entry of the cache, at the end of the scratch. */
  INLINE void make_entry(int kv_head, bool stores, const float2 *turns, float *scratch) const {
    T *entry = reinterpret_cast<T *>(scratch + 3 * Pitch);
    T *cached = cache_entry<T>(k.shape, layer, kv_head, k.position);
    rotate(k.shape, layer.key_norm, turns, scratch + Pitch);
#pragma unroll
    for (int i = 0; i < 2 * Pitch; i += WARP) {
      T value = entry[i + lane_id()] = T(scratch[Pitch + i + lane_id()]);
      if (stores)
        cached[i + lane_id()] = value;
    }
    __syncwarp();
  }

  INLINE void attend(Ring &ring, const Job &job, uint32_t round, const float2 *turns,
                     float *scratch) const {
    int warp = warp_id(), part = warp / job_heads, in_group = job.first_head + warp % job_heads;
    int head = job.kv_head * k.shape.heads_per_kv + in_group - k.shape.head_offset;
    if (part >= warps_per_head || in_group >= k.shape.heads_per_kv || head < 0 ||
        head >= k.shape.heads) {
#pragma unroll 1
      for (int position = job.begin; position < job.end; position += TILE)
        ring.use(tile(job, position), [](Tile) {});
      return;
    }
    int index = job.run * warps_per_head + part;
    receive(head, job.kv_head, index == 0, round, scratch);
    rotate(k.shape, layer.query_norm, turns, scratch);
    Head attention(k.shape, scratch);
    if (index == 0) { /* a head's first warp takes in the present position */
      make_entry(job.kv_head, head == 0 || in_group == 0, turns, scratch);
      attention.template absorb<1>(reinterpret_cast<T *>(scratch + 3 * Pitch), 1);
    }
#pragma unroll 1
    for (int position = job.begin; position < job.end; position += TILE)
      ring.use(tile(job, position), [&](Tile tile) {
        attention.absorb(reinterpret_cast<const T *>(tile.data), tile.rows, part, warps_per_head);
      });
    attention.join_teams();
    uint64_t *out = partial(head, index);
    attention.for_each_pair([&](int at, float2 sums) { galop::put(out + at, round, sums); });
    if (lane_id() == 0)
      galop::put(out + Pitch, round, float2{attention.most, attention.total});
  }

  /* Joins four elements of a head. The lanes share its partial results. */
  INLINE void join(int head, int element, uint32_t round) const {
    float most = NO_SCORE, sums[5] = {}; /* the last is that of the weights */
    int count = runs * warps_per_head;
#pragma unroll 1
    for (int first = lane_id(); first < count; first += JOINED) {
      const uint64_t *from = partial(head, first);
      auto exists = [&](int turn) { return first + turn * WARP < count; };
      float2 got[3 * JOINED / WARP];
      galop::get(
          k.comm, round,
          [&](int i) {
            return from + i / 3 * WARP * partial_words(Pitch) +
                   (i % 3 < 2 ? element + i % 3 * 2 : Pitch);
          },
          [&](int i) { return exists(i / 3); }, got);
#pragma unroll
      for (int turn = 0; turn < JOINED / WARP; turn++) {
        const float2 *one = got + 3 * turn;
        const float theirs[] = {one[0].x, one[0].y, one[1].x, one[1].y, one[2].y};
        float score = exists(turn) ? one[2].x : NO_SCORE, highest = fmaxf(most, score);
#pragma unroll
        for (int i = 0; i < 5; i++)
          sums[i] = sums[i] * exp2f(most - highest) + theirs[i] * exp2f(score - highest);
        most = highest;
      }
    }
    float factor = exp2f(most - warp_max(most));
#pragma unroll
    for (float &sum : sums)
      sum = warp_sum(sum * factor);
    float2 pair = lane_id() ? float2{sums[2], sums[3]} : float2{sums[0], sums[1]};
    if (int at = element + 2 * lane_id(); lane_id() < 2 && at < k.shape.head_dim)
      galop::put(k.heads + head * k.shape.head_dim + at, round,
                 float2{pair.x / sums[4], pair.y / sums[4]});
  }

public:
  /* A head gets more partial results than a warp can join at once only when that pays. */
  INLINE SplitAttention(const decode_t &k, const layer_t &layer) : k(k), layer(layer) {
    job_heads = min(k.shape.heads_per_kv, WARPS);
    warps_per_head = WARPS / job_heads;
    jobs_per_run = divide_up(k.shape.heads_per_kv, WARPS);
    start = window_start(layer.window, k.position);
    int earlier = k.position - start, stride = Head::STRIDE * warps_per_head;
    int most_runs = min(int(gridDim.x) / max(k.shape.kv_heads * jobs_per_run, 1),
                        max(JOINED / warps_per_head, earlier / (16 * stride)));
    run_length = max(divide_up(earlier, max(most_runs, 1) * stride), 1) * stride;
    runs = max(divide_up(earlier, run_length), 1);
  }

  INLINE void load(Ring &ring) const {
#pragma unroll 1
    for (int index = blockIdx.x; index < job_count(); index += gridDim.x) {
      Job job = job_at(index);
#pragma unroll 1
      for (int position = job.begin; position < job.end; position += TILE)
        ring.load(tile(job, position));
    }
  }

  INLINE void compute(Ring &ring, uint32_t round, const float2 *turns, float *scratch) const {
#pragma unroll 1
    for (int index = blockIdx.x; index < job_count(); index += gridDim.x)
      attend(ring, job_at(index), round, turns, scratch + warp_id() * attention_scratch(Pitch));
    int fours = divide_up(k.shape.head_dim, 4);
#pragma unroll 1
    for (int i = warp_id() * gridDim.x + gridDim.x - 1 - blockIdx.x; i < k.shape.heads * fours;
         i += WARPS * gridDim.x)
      join(i / fours, i % fours * 4, round);
  }
};
