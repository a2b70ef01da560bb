/* Products on Intel's matrix unit. It has eight registers, each of 16 rows of 64 bytes, and adds
 * the product of two that hold bfloat16 to a third that holds float32. */
#include "kernels.h"

#include <immintrin.h>
#include <stdint.h>
#include <string.h>

enum { ROWS = 16, ROW_BYTES = 64, TILE_BYTES = ROWS * ROW_BYTES, BLOCK = 2 * ROWS };

/* GCC does not know that loading a tile reads memory. */
#define FINISH_STORES() __asm__ volatile("" ::: "memory")

static const struct {
  _Alignas(64) uint8_t palette;
  uint8_t reserved[15];
  uint16_t row_bytes[16];
  uint8_t rows[16];
} layout = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};

/* A mask for two vectors. */
static uint32_t first_lanes(unsigned count) {
  return count < 32 ? (1u << count) - 1 : UINT32_MAX;
}

/* Lays the inputs out in the order of their use: for each BLOCK of them and each step along the
 * columns, two tiles. */
static void stage_inputs(const product_t *p, int column, int steps) {
  __m512i *stage = (__m512i *)p->stage;
  for (int i = 0; i < p->inputs; i++)
    for (int step = 0; step < steps; step++) {
      const int at = column + step * COLUMN_STEP;
      const float *in = p->in + i * p->in_stride + at;
      const uint32_t wanted = first_lanes(p->matrix.columns - at);
      stage[(i / BLOCK * steps + step) * BLOCK + i % BLOCK] =
          (__m512i)_mm512_cvtne2ps_pbh(_mm512_maskz_loadu_ps((__mmask16)(wanted >> 16), in + 16),
                                       _mm512_maskz_loadu_ps((__mmask16)wanted, in));
    }
  FINISH_STORES();
}

/* A BLOCK of inputs by two panels. Meanwhile prefetches 4 lines a step from `next`. */
static void multiply_block(const char *in, const char *left, const char *right, int steps,
                           size_t ahead, float sums[BLOCK][BLOCK]) {
  _tile_zero(0);
  _tile_zero(1);
  _tile_zero(2);
  _tile_zero(3);
  for (size_t step = 0; step < (size_t)steps; step++) {
    _tile_stream_loadd(4, in + 2 * step * TILE_BYTES, ROW_BYTES);
    _tile_loadd(6, left + step * TILE_BYTES, ROW_BYTES);
    _tile_dpbf16ps(0, 4, 6);
    _tile_loadd(7, right + step * TILE_BYTES, ROW_BYTES);
    _tile_dpbf16ps(1, 4, 7);
    _tile_stream_loadd(5, in + (2 * step + 1) * TILE_BYTES, ROW_BYTES);
    _tile_dpbf16ps(2, 5, 6);
    _tile_dpbf16ps(3, 5, 7);
    for (size_t line = 2 * step; line < 2 * step + 2; line++) {
      __builtin_prefetch(left + ahead + line * ROW_BYTES, 0, 2);
      __builtin_prefetch(right + ahead + line * ROW_BYTES, 0, 2);
    }
  }
  _tile_stored(0, &sums[0][0], sizeof sums[0]);
  _tile_stored(1, &sums[0][PANEL], sizeof sums[0]);
  _tile_stored(2, &sums[ROWS][0], sizeof sums[0]);
  _tile_stored(3, &sums[ROWS][PANEL], sizeof sums[0]);
}

static void put_block(const product_t *p, int first, int row, bool add, float sums[BLOCK][BLOCK]) {
  const uint32_t wanted = first_lanes(p->matrix.rows - row);
  for (int i = 0; i < MIN(BLOCK, p->inputs - first); i++)
    for (int half = 0; half < BLOCK; half += PANEL) {
      float *out = p->out + (first + i) * p->out_stride + row + half;
      __mmask16 mask = (__mmask16)(wanted >> half);
      __m512 sum = _mm512_load_ps(&sums[i][half]);
      if (add)
        sum = _mm512_add_ps(sum, _mm512_maskz_loadu_ps(mask, out));
      _mm512_mask_storeu_ps(out, mask, sum);
      __builtin_prefetch(out + BLOCK, 1, 2);
    }
}

void multiply_amx(const product_t *p) {
  const panels_t *m = &p->matrix;
  if (m->format != BFLOAT16 || p->inputs <= FEW_INPUTS || m->columns == 0) {
    kernels_avx512.multiply(p);
    return;
  }
  _tile_loadconfig(&layout);
  for (int column = 0; column < m->columns; column += DEPTH) {
    int steps = howmany(MIN(DEPTH, m->columns - column), COLUMN_STEP);
    stage_inputs(p, column, steps);
    for (int row = 0; row < m->rows; row += BLOCK) {
      const char *left = panels_element(m, row, column);
      const char *right = row + PANEL < m->rows ? left + m->panel_bytes : left;
      for (int block = 0; block * BLOCK < p->inputs; block++) {
        _Alignas(64) float sums[BLOCK][BLOCK];
        /* Each block prefetches an eighth of the next two panels. */
        size_t ahead = 2 * m->panel_bytes + (size_t)block * steps * TILE_BYTES / 8;
        const char *in = (const char *)p->stage + (size_t)block * steps * 2 * TILE_BYTES;
        multiply_block(in, left, right, steps, ahead, sums);
        put_block(p, block * BLOCK, row, p->add || column > 0, sums);
      }
    }
  }
  _tile_release();
}
