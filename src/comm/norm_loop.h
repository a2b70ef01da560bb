/* Residual add and RMSNorm on the CPU, in the order that norm.h fixes. Part of reduce.c. */
#ifndef GALOP_COMM_NORM_LOOP_H
#define GALOP_COMM_NORM_LOOP_H

#include "base/fp_mode.h"
#include "comm/norm.h"
#include "comm/vectors.h"

#include <math.h>

enum { FLOAT_LANES = WIDTH / sizeof(float) };

INLINE size_t bytes_of_number(number_t number) {
  return number == NUMBER_FLOAT32 ? 4 : 2;
}

/* The elements from `at` on. Lanes from `end` on are zero. */
INLINE f32_t load_floats(const char *row, number_t number, size_t at, size_t end) {
  size_t each = bytes_of_number(number);
  u8_t raw = {0};
  halves_t halves;
  if (end - at >= FLOAT_LANES)
    memcpy(&raw, row + at * each, FLOAT_LANES * each);
  else
    raw = load_part(row + at * each, (end - at) * each);
  memcpy(&halves, &raw, sizeof halves);
  return number == NUMBER_FLOAT32   ? (f32_t)raw
         : number == NUMBER_FLOAT16 ? from_float16(halves)
                                    : from_bfloat16(halves);
}

/* Gives the values as they were rounded. */
INLINE f32_t store_floats(char *row, number_t number, size_t at, size_t end, f32_t values) {
  size_t each = bytes_of_number(number);
  u8_t raw = (u8_t)values;
  if (number != NUMBER_FLOAT32) {
    halves_t halves = number == NUMBER_FLOAT16 ? to_float16(values) : to_bfloat16(values);
    values = number == NUMBER_FLOAT16 ? from_float16(halves) : from_bfloat16(halves);
    memcpy(&raw, &halves, sizeof halves);
  }
  if (end - at >= FLOAT_LANES)
    memcpy(row + at * each, &raw, FLOAT_LANES * each);
  else
    store_part(row + at * each, raw, (end - at) * each);
  return values;
}

INLINE float fold_in_halves(float values[NORM_RUN]) {
  for (int half = NORM_RUN / 2; half; half /= 2)
    for (int i = 0; i < half; i++)
      values[i] += values[i + half];
  return values[0];
}

/* Updates the residual, and gives the sum of its squares. */
INLINE float add_row(const char *sum, char *residual, number_t number, size_t width) {
  const size_t per_word = NORM_WORD_BYTES / bytes_of_number(number), per_run = NORM_RUN * per_word;
  float totals[NORM_RUN] = {0};
  for (size_t first = 0; first < width; first += per_run) {
    float squares[NORM_RUN * 4] = {0}, words[NORM_RUN] = {0};
    for (size_t at = first; at < first + per_run && at < width; at += FLOAT_LANES) {
      f32_t added = load_floats(sum, number, at, width) + load_floats(residual, number, at, width);
      added = store_floats(residual, number, at, width, added);
      added *= added;
      memcpy(&squares[at - first], &added, sizeof added);
    }
    for (size_t word = 0; word < NORM_RUN; word++)
      for (size_t i = 0; i < per_word; i++)
        words[word] += squares[word * per_word + i];
    totals[first / per_run % NORM_RUN] += fold_in_halves(words);
  }
  return fold_in_halves(totals);
}

INLINE void norm_loop_as(const norm_t *norm, number_t number) {
  size_t width = norm->width, row_bytes = width * bytes_of_number(number);
  for (size_t start = 0; start < norm->rows * row_bytes; start += row_bytes) {
    char *residual = norm->residual + start;
    float squares = add_row(norm->sum + start, residual, number, width);
    float scale = 1 / sqrtf(squares / (float)width + norm->epsilon);
    for (size_t at = 0; at < width; at += FLOAT_LANES)
      store_floats(norm->out + start, number, at, width,
                   load_floats(residual, number, at, width) * scale *
                       load_floats(norm->weight, (number_t)norm->weight_number, at, width));
  }
}

static void norm_loop(const norm_t *norm) {
  fp_mode_t mode = fp_mode_enter();
  if (norm->number == NUMBER_FLOAT32)
    norm_loop_as(norm, NUMBER_FLOAT32);
  else if (norm->number == NUMBER_FLOAT16)
    norm_loop_as(norm, NUMBER_FLOAT16);
  else
    norm_loop_as(norm, NUMBER_BFLOAT16);
  fp_mode_leave(mode);
}

#endif
