#include "panels.h"

/* Copies a row of 16-bit numbers, of which `together` stay side by side. */
static inline void place_halves(const panels_t *m, int row, const uint16_t *from, int together) {
  uint16_t *to = panels_element(m, row, 0);
  const int whole = m->columns / together * together;
  for (int i = 0; i < whole; i += together)
    memcpy(to + (size_t)i * PANEL, from + i, together * sizeof *to);
  if (whole < m->columns)
    to[(size_t)whole * PANEL] = from[whole];
}

void panels_place(const panels_t *m, int first_row, const DLTensor *rows) {
  const format_t given = format_of(rows->dtype);
  for (int i = 0; i < rows->shape[0]; i++) {
    const size_t start = (size_t)i * m->columns;
    if (m->format == BFLOAT16) {
      place_halves(m, first_row + i, (const uint16_t *)rows->data + start, 2);
    } else if (m->format == FLOAT16) {
      place_halves(m, first_row + i, (const uint16_t *)rows->data + start, 1);
    } else {
      float *to = panels_element(m, first_row + i, 0);
      for (size_t column = 0; column < (size_t)m->columns; column++)
        to[column * PANEL] = widen(given, rows->data, start + column);
    }
  }
}

void panels_get_row(const panels_t *m, int row, float *out) {
  for (int column = 0; column < m->columns; column++)
    out[column] = widen(m->format, panels_element(m, row, column), 0);
}

static inline void set(const panels_t *m, int row, int column, float value) {
  void *to = panels_element(m, row, column);
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  if (m->format == FLOAT32)
    *(float *)to = value;
  else
    *(uint16_t *)to = isnan(value) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

void panels_set_row(const panels_t *m, int row, const float *values) {
  for (int column = 0; column < m->columns; column++)
    set(m, row, column, values[column]);
}

void panels_set_column(const panels_t *m, int column, const float *values) {
  for (int row = 0; row < m->rows; row++)
    set(m, row, column, values[row]);
}
