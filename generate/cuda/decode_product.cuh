/* Decoding's matrix-vector products. Each block has a run of pairs of rows, and a warp takes one
 * pair at a time. */
#pragma once

#include "ring.cuh"

struct Range {
  int begin, end;
};

INLINE Range own_pairs(const matrix_t &matrix) {
  uint32_t pairs = padded_rows(matrix.rows) / 2, each = pairs / gridDim.x, rest = pairs % gridDim.x;
  int begin = blockIdx.x * each + min(blockIdx.x, rest);
  return {begin, begin + int(each + (blockIdx.x < rest))};
}

template <class T> struct Product {
  static constexpr int COLUMNS = SLOT_BYTES / (2 * WARPS) / sizeof(T); /* of a tile */

  matrix_t matrix;
  Range pairs;
  int pitch;

  INLINE explicit Product(const matrix_t &matrix)
      : matrix(matrix), pairs(own_pairs(matrix)), pitch(pitch_of(matrix.columns)) {}

  INLINE Tile tile(int first_pair, int column) const {
    const T *data = static_cast<const T *>(matrix.data) + size_t(2 * first_pair) * pitch + column;
    return {reinterpret_cast<const char *>(data), 2 * min(WARPS, pairs.end - first_pair),
            int(min(COLUMNS, pitch - column) * sizeof(T)), int(pitch * sizeof(T))};
  }

  INLINE void load(Ring &ring) const {
#pragma unroll 1
    for (int first = pairs.begin; first < pairs.end; first += WARPS)
#pragma unroll 1
      for (int column = 0; column < pitch; column += COLUMNS)
        ring.load(tile(first, column));
  }

  static INLINE void accumulate(Tile tile, int warp, const float *input, float2 (&sums)[2]) {
    const T *upper = reinterpret_cast<const T *>(tile.data + size_t(2 * warp) * tile.pitch);
    const T *lower = upper + tile.pitch / sizeof(T);
    auto add = [&](int column) {
      float4 x = load4(input + column), a = load4(upper + column), b = load4(lower + column);
      sums[0] = {sums[0].x + a.x * x.x + a.y * x.y, sums[0].y + b.x * x.x + b.y * x.y};
      sums[1] = {sums[1].x + a.z * x.z + a.w * x.w, sums[1].y + b.z * x.z + b.w * x.w};
    };
    int columns = tile.row_bytes / sizeof(T);
    if (columns == COLUMNS) {
#pragma unroll
      for (int column = 0; column < COLUMNS; column += 4 * WARP)
        add(column + 4 * lane_id());
    } else {
#pragma unroll 4
      for (int column = 4 * lane_id(); column < columns; column += 4 * WARP)
        add(column);
    }
  }

  /* One lane calls take(pair, its two rows' products, times `scale`, plus their biases). */
  template <class Take>
  INLINE void compute(Ring &ring, const float *input, float scale, Take take) const {
    int warp = warp_id();
#pragma unroll 1
    for (int first = pairs.begin; first < pairs.end; first += WARPS) {
      bool has_pair = first + warp < pairs.end;
      float2 sums[2] = {}, bias = bias_of(matrix, first + warp);
#pragma unroll 1
      for (int column = 0; column < pitch; column += COLUMNS)
        ring.use(tile(first, column), [&](Tile tile) {
          if (has_pair)
            accumulate(tile, warp, input + column, sums);
        });
      float upper = warp_sum(sums[0].x + sums[1].x), lower = warp_sum(sums[0].y + sums[1].y);
      if (has_pair && lane_id() == 0)
        take(first + warp, float2{upper * scale + bias.x, lower * scale + bias.y});
    }
  }
};
