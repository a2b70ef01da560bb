/* The layout of every matrix on a CPU: the weights, and the cache's keys and values.
 *
 * A panel is 16 rows, stored column by column. One load then gives a column's share of 16 outputs,
 * so a product needs no sum across a vector's lanes, and reads each panel from start to end.
 * In bfloat16 a row's neighbouring columns share 32 bits: a shift widens one and a mask the other,
 * and Intel's matrix unit (AMX) takes the same bytes as they are. */
#ifndef GALOP_GENERATE_CPU_PANELS_H
#define GALOP_GENERATE_CPU_PANELS_H

#include "formats.h"

#include <stddef.h>
#include <sys/param.h>

enum { PANEL = 16, COLUMN_STEP = 32 }; /* rows and columns are padded to these, with zeros */

typedef struct panels {
  char *data; /* aligned to 64 bytes */
  format_t format;
  int rows, columns; /* may be lowered, to use only the first ones */
  size_t panel_bytes;
} panels_t;

static inline size_t column_bytes(format_t format) {
  return PANEL * format_bytes(format);
}

/* The caller sets `data`. */
static inline panels_t panels_shaped(format_t format, int rows, int columns) {
  size_t panel_bytes = (size_t)roundup(columns, COLUMN_STEP) * column_bytes(format);
  return (panels_t){NULL, format, rows, columns, panel_bytes};
}

static inline size_t panels_bytes(const panels_t *m) {
  return (size_t)howmany(m->rows, PANEL) * m->panel_bytes;
}

static inline void *panels_element(const panels_t *m, size_t row, size_t column) {
  char *panel = m->data + row / PANEL * m->panel_bytes;
  if (m->format == BFLOAT16)
    return panel + (column / 2 * PANEL + row % PANEL) * 4 + column % 2 * 2;
  return panel + (column * PANEL + row % PANEL) * format_bytes(m->format);
}

/* `rows` is in the matrix's format, unless that is float32. */
void panels_place(const panels_t *m, int first_row, const DLTensor *rows);

void panels_get_row(const panels_t *m, int row, float *out);

/* These round to nearest. The matrix is float32 or bfloat16. */
void panels_set_row(const panels_t *m, int row, const float *values);
void panels_set_column(const panels_t *m, int column, const float *values);

#endif
