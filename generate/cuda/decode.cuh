/* Decoding: one persistent kernel takes a token through the model, with a block on each
 * multiprocessor.
 *
 * Every block needs the whole of each product's input, so blocks pass their results to each other
 * through global memory, and the residual stream to all workers' blocks, which sums the shares.
 * The words carry their round, so there are no barriers between blocks. None is overwritten too
 * soon: every block sends part of the stream in every step, and needs all of it for the next. */
#pragma once

#include "decode_attention.cuh"
#include "decode_product.cuh"

struct DecodeShared {
  uint64_t barriers[2][MOST_SLOTS];
  float2 turns[MAX_HEAD_DIM / 2];
  float squares[WARPS];
  candidate_t candidates[WARPS];
};

template <class T> class Decoder {
  /* Pairs of the stream that a thread waits for at once. Few make the shorter code. */
  static constexpr int FEW = 2, MANY = 8;

  /* The products, in the order that they come. A step is two of them, or the last alone. */
  enum Kind { QKV, OUT, GATE_UP, DOWN, LOGITS };

  const decode_t &k;
  DecodeShared &shared;
  Ring ring;
  float2 *input;    /* of the present product; attention's scratch too */
  float2 *residual; /* this block's rows of the stream */
  Range own;
  uint32_t round;

  /* Of the warps that compute. */
  static INLINE void meet() { asm volatile("bar.sync 1, %0;" ::"n"(int(THREADS)) : "memory"); }

  INLINE int end_product() const { return min(2 * k.end_step, 2 * k.last_step + 1); }

  INLINE Kind kind_of(int product) const {
    return product == 2 * k.last_step ? LOGITS : Kind(product % 4);
  }

  INLINE matrix_t matrix_of(int product) const {
    if (kind_of(product) == LOGITS)
      return k.output;
    const layer_t &layer = k.layers[product / 4];
    Kind kind = kind_of(product);
    return *(kind == QKV       ? &layer.qkv
             : kind == OUT     ? &layer.out
             : kind == GATE_UP ? &layer.gate_up
                               : &layer.down);
  }

  template <class Do> INLINE void with_attention(int product, Do work) const {
    const layer_t &layer = k.layers[product / 4];
    switch (head_pitch(&k.shape)) {
    case 64: return work(SplitAttention<T, 64>(k, layer));
    case 128: return work(SplitAttention<T, 128>(k, layer));
    default: return work(SplitAttention<T, 256>(k, layer));
    }
  }

  /* The launch's first round: the shares of the embedding, or the stream as the host left it. */
  INLINE void send_stream() {
    float *rows = &residual->x;
#pragma unroll 1
    for (int row = 2 * own.begin + threadIdx.x; row < 2 * own.end; row += THREADS)
      rows[row - 2 * own.begin] = k.token >= 0 ? embedding_of<T>(k.shape, k.embedding, k.token, row)
                                  : k.comm.rank == 0 && row < k.shape.width ? k.stream[row]
                                                                            : 0;
    meet();
#pragma unroll 1
    for (int pair = own.begin + threadIdx.x; pair < own.end; pair += THREADS)
      galop::allreduce_send(k.comm, round, pair, residual[pair - own.begin]);
  }

  /* Makes the stream times the norm's weights the input, and gives the norm's remaining factor. */
  template <int Batch> INLINE float receive_stream(const float *norm) {
    int pairs = pitch_of(k.shape.width) / 2;
    float squares = 0;
#pragma unroll 1
    for (int first = threadIdx.x; first < pairs; first += Batch * THREADS) {
      float2 weights[Batch] = {}, sums[Batch];
#pragma unroll
      for (int i = 0, pair = first; i < Batch; i++, pair += THREADS) {
        if (2 * pair < k.shape.width)
          weights[i].x = __ldg(norm + 2 * pair);
        if (2 * pair + 1 < k.shape.width)
          weights[i].y = __ldg(norm + 2 * pair + 1);
      }
      galop::allreduce_receive(k.comm, round, first, THREADS, k.comm.pairs, sums);
#pragma unroll
      for (int i = 0, pair = first; i < Batch; i++, pair += THREADS) {
        squares += sums[i].x * sums[i].x + sums[i].y * sums[i].y;
        if (pair < pairs)
          input[pair] = {sums[i].x * weights[i].x, sums[i].y * weights[i].y};
        if (uint32_t(pair - own.begin) < uint32_t(own.end - own.begin))
          residual[pair - own.begin] = sums[i];
      }
    }
    round++;
    __syncwarp();
    shared.squares[warp_id()] = warp_sum(squares);
    meet();
    squares = 0;
#pragma unroll
    for (float part : shared.squares)
      squares += part;
    return rsqrtf(squares / k.shape.width + k.shape.epsilon);
  }

  /* Makes `count` values from this worker's blocks the input. */
  template <int Batch> INLINE void receive_input(const uint64_t *words, int count) {
    int pairs = pitch_of(count) / 2;
#pragma unroll 1
    for (int first = threadIdx.x; first < pairs; first += 2 * Batch * THREADS) {
      float2 got[2 * Batch];
      galop::get(
          k.comm, round, [&](int i) { return words + 2 * first + 2 * i * THREADS; },
          [&](int i) { return 2 * (first + i * THREADS) < count; }, got);
#pragma unroll
      for (int i = 0, pair = first; i < 2 * Batch; i++, pair += THREADS)
        if (pair < pairs)
          input[pair] = got[i];
    }
    meet();
  }

  /* Waits for a product's input, and gives the factor for its results. */
  template <int Batch> INLINE float receive(int product, int columns) {
    Kind kind = kind_of(product);
    if (kind == OUT || kind == DOWN) {
      receive_input<Batch>(kind == OUT ? k.heads : k.hidden, columns);
      return 1;
    }
    return receive_stream<Batch>(kind == LOGITS ? k.final_norm
                                 : kind == QKV  ? k.layers[product / 4].attention_norm
                                                : k.layers[product / 4].mlp_norm);
  }

  INLINE void send(Kind kind, int pair, float2 values, candidate_t &best) const {
    if (kind == QKV) {
      galop::put(k.qkv + 2 * pair, round, values);
    } else if (kind == GATE_UP) {
      galop::put(k.hidden + pair, round, gated(values));
    } else if (kind == LOGITS) {
      if (int row = 2 * pair; row < k.shape.tokens)
        best = better(best, k.logits[row] = values.x, k.shape.first_token + row);
      if (int row = 2 * pair + 1; row < k.shape.tokens)
        best = better(best, k.logits[row] = values.y, k.shape.first_token + row);
    } else {
      float2 kept = k.shape.keeps_residual ? residual[pair - own.begin] : float2{};
      galop::allreduce_send(k.comm, round, pair, {kept.x + values.x, kept.y + values.y});
    }
  }

  INLINE void nominate(candidate_t best) const {
    if (int warp = warp_id(); lane_id() == 0)
      shared.candidates[warp] = best;
    meet();
    if (threadIdx.x == 0) {
#pragma unroll 1
      for (candidate_t other : shared.candidates)
        best = better(best, other.logit, other.token);
      reinterpret_cast<int2 *>(k.candidates)[blockIdx.x] = {__float_as_int(best.logit), best.token};
    }
  }

  /* One loop with one copy of each part, so that the code fits the instruction cache. A launch
   * that ends before the logits goes round once more, for the last step's sum. */
  INLINE void compute() {
    candidate_t best = no_candidate();
    send_stream();
    make_turns(k.shape, k.rope, k.position, shared.turns);
#pragma unroll 1
    for (int product = 2 * k.first_step; product <= 2 * k.last_step; product++) {
      Kind kind = kind_of(product);
      Product<T> multiply(matrix_of(product));
      meet();
      float scale = k.comm.pairs <= FEW * THREADS ? receive<FEW>(product, multiply.matrix.columns)
                                                  : receive<MANY>(product, multiply.matrix.columns);
      if (product == end_product())
        return write_stream();
      multiply.compute(ring, &input->x, scale,
                       [&](int pair, float2 values) { send(kind, pair, values, best); });
      if (kind == QKV)
        with_attention(product, [&](auto attention) {
          meet();
          attention.compute(ring, round, shared.turns, &input->x);
        });
    }
    nominate(best);
  }

  INLINE void write_stream() const {
#pragma unroll 1
    for (int row = 2 * own.begin + threadIdx.x; row < min(2 * own.end, k.shape.width);
         row += THREADS)
      k.stream[row] = (&residual->x)[row - 2 * own.begin];
  }

  INLINE void load() {
#pragma unroll 1
    for (int product = 2 * k.first_step; product < end_product(); product++) {
      Product<T>(matrix_of(product)).load(ring);
      if (kind_of(product) == QKV)
        with_attention(product, [&](auto attention) { attention.load(ring); });
    }
  }

public:
  INLINE Decoder(const decode_t &k, DecodeShared &shared, char *memory)
      : k(k), shared(shared), ring(memory, k.slots, shared.barriers),
        input(reinterpret_cast<float2 *>(memory + k.slots * SLOT_BYTES)),
        residual(input + k.input_floats / 2),
        own(own_pairs(matrix_t{nullptr, nullptr, k.shape.width})), round(k.round + 1) {}

  INLINE void run() {
    __syncthreads();
    if (warp_id() < WARPS)
      compute();
    else
      load();
  }
};
