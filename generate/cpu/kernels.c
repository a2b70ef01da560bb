#include "kernels.h"

#include "vector.h"

enum { PER_PANEL = PANEL / LANES, MOST_SUMS = 24, MOST_PANELS = 8, MOST_TILE_INPUTS = 12 };

/* A tile is the part of a product whose sums are kept in registers. */
typedef struct tile {
  int inputs, panels;
} tile_t;

#define FOR_ONE ((tile_t){1, 8 / PER_PANEL})
#define FOR_FEW ((tile_t){4, LANES == 16 ? 4 : 1})
#define FOR_MANY ((tile_t){LANES == 16 ? 12 : 6, LANES == 16 ? 2 : 1})

/* Vector `v` of the first or second of a pair of columns. */
INLINE floats_t load_column(format_t format, const char *pair, int second, int v) {
  if (format == FLOAT32)
    return load(pair + (second * PANEL + v * LANES) * 4);
  if (format == FLOAT16)
    return load_float16(pair + (second * PANEL + v * LANES) * 2);
  bits_t both = (bits_t)load(pair + v * LANES * 4);
  return (floats_t)(second ? both & 0xffff0000 : both << 16);
}

INLINE void add_column(format_t format, tile_t tile, const char *const *panels,
                       const float *const *in, size_t pair, int second, floats_t *sums) {
  const int width = tile.panels * PER_PANEL;
  floats_t weights[MOST_PANELS];
  FOR_UNROLLED(v, width)
    weights[v] = load_column(format, panels[v / PER_PANEL] + pair * column_bytes(format), second,
                             v % PER_PANEL);
  FOR_UNROLLED(i, tile.inputs)
    FOR_UNROLLED(v, width)
      sums[i * width + v] += weights[v] * in[i][pair + second];
}

INLINE void multiply_tile(format_t format, tile_t tile, const char *const *panels,
                          const float *const *in, size_t columns, size_t ahead, float *out) {
  const int count = tile.inputs * tile.panels * PER_PANEL;
  const int lines = (int)(2 * column_bytes(format) / 64); /* of the cache, in a pair of columns */
  floats_t sums[MOST_SUMS];
  FOR_UNROLLED(i, count)
    sums[i] = splat(0);
  size_t pair = 0;
  for (; pair + 1 < columns; pair += 2) {
    FOR_UNROLLED(i, tile.panels)
      FOR_UNROLLED(line, lines)
        __builtin_prefetch(panels[i] + pair * column_bytes(format) + line * 64 + ahead, 0, 2);
    add_column(format, tile, panels, in, pair, 0, sums);
    add_column(format, tile, panels, in, pair, 1, sums);
  }
  if (pair < columns)
    add_column(format, tile, panels, in, pair, 0, sums);
  FOR_UNROLLED(i, count)
    store(out + i * LANES, sums[i]);
}

/* Writes what one panel gives for `inputs` inputs. */
static void put(const product_t *p, int first, int inputs, int row, const float *sums, int stride) {
  int rows = MIN(PANEL, p->matrix.rows - row);
  float *out = p->out + first * p->out_stride + row;
  for (int i = 0; i < inputs; i++, out += p->out_stride, sums += stride) {
    int r = 0;
    for (; r + LANES <= rows; r += LANES)
      store(out + r, p->add ? load(out + r) + load(sums + r) : load(sums + r));
    for (; r < rows; r++)
      out[r] = p->add ? out[r] + sums[r] : sums[r];
  }
}

/* A tile's panels are far apart: a core reads several streams faster than one. A tile that is short
 * of panels or inputs computes some twice, or from what the stage happens to hold. */
INLINE void sweep(const product_t *p, format_t format, tile_t tile, bool staged) {
  const panels_t *m = &p->matrix;
  const int count = howmany(m->rows, PANEL), apart = howmany(count, tile.panels);
  const size_t ahead = p->ahead ? p->ahead : staged ? m->panel_bytes : 4096;
  for (int start = 0; start < apart; start++) {
    const char *panels[MOST_PANELS];
    FOR_UNROLLED(i, tile.panels)
      panels[i] =
          m->data + (start + i * apart < count ? start + i * apart : start) * m->panel_bytes;
    for (int first = 0; first < p->inputs; first += tile.inputs) {
      const int inputs = MIN(tile.inputs, p->inputs - first);
      const float *in[MOST_TILE_INPUTS];
      _Alignas(64) float sums[MOST_SUMS * LANES];
      FOR_UNROLLED(i, tile.inputs)
        in[i] = staged ? p->stage->rows[(size_t)first + i]
                       : p->in + (first + MIN(i, inputs - 1)) * p->in_stride;
      for (int i = 0; staged && i < inputs; i++)
        for (int panel = start; panel < count; panel += apart)
          __builtin_prefetch(p->out + (first + i) * p->out_stride + panel * PANEL, 1, 2);
      multiply_tile(format, tile, panels, in, (size_t)m->columns, ahead, sums);
      for (int i = 0, panel = start; panel < count; i++, panel += apart)
        put(p, first, inputs, panel * PANEL, sums + i * PANEL, tile.panels * PANEL);
    }
  }
}

INLINE void multiply_as(const product_t *p, format_t format) {
  if (p->inputs == 1) {
    sweep(p, format, FOR_ONE, false);
  } else if (p->inputs <= FEW_INPUTS) {
    sweep(p, format, FOR_FEW, false);
  } else {
    product_t part = *p;
    for (int column = 0; column == 0 || column < p->matrix.columns; column += DEPTH) {
      part.matrix.data = p->matrix.data + column * column_bytes(format);
      part.matrix.columns = MIN(DEPTH, p->matrix.columns - column);
      for (int i = 0; i < p->inputs; i++)
        memcpy(p->stage->rows[i], p->in + i * p->in_stride + column,
               part.matrix.columns * sizeof(float));
      sweep(&part, format, FOR_MANY, true);
      part.add = true;
    }
  }
}

static void multiply(const product_t *p) {
  switch (p->matrix.format) {
  case FLOAT32: multiply_as(p, FLOAT32); break;
  case FLOAT16: multiply_as(p, FLOAT16); break;
  case BFLOAT16: multiply_as(p, BFLOAT16); break;
  }
}

static void weigh(softmax_t *state, float *scores, int count, float *sums, int sum_count) {
  floats_t highest = splat(state->highest), total = splat(0);
  for (int i = 0; i < count; i += LANES)
    highest = choose(load(scores + i) > highest, load(scores + i), highest);
  float top = highest_lane(highest);
  for (int i = 0; i < count; i += LANES) {
    floats_t weights = exponential(load(scores + i) - top);
    store(scores + i, weights);
    total += weights;
  }
  floats_t fade = exponential(splat(state->highest - top));
  for (int i = 0; i < sum_count; i += LANES)
    store(sums + i, load(sums + i) * fade);
  *state = (softmax_t){top, state->total * fade[0] + sum_of_lanes(total)};
}

static void activate(float *gate_up, int count) {
  for (int i = 0; i < count; i += LANES) {
    floats_t gate = load(gate_up + i), up = load(gate_up + count + i);
    floats_t small = exponential(choose(gate < 0, gate, -gate)); /* which cannot overflow */
    store(gate_up + i, choose(gate < 0, gate * small, gate) / (1 + small) * up);
  }
}

static void norm(const float *in, const float *weight, int count, float epsilon, float *out) {
  const int whole = count / LANES * LANES;
  floats_t squares = splat(0);
  for (int i = 0; i < whole; i += LANES)
    squares += load(in + i) * load(in + i);
  float total = sum_of_lanes(squares);
  for (int i = whole; i < count; i++)
    total += in[i] * in[i];
  const float scale = 1 / sqrtf(total / (float)count + epsilon);
  for (int i = 0; i < whole; i += LANES)
    store(out + i, load(in + i) * scale * load(weight + i));
  for (int i = whole; i < count; i++)
    out[i] = in[i] * scale * weight[i];
}

const kernels_t KERNELS = {multiply, weigh, activate, norm};
