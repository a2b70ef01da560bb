/* Reads CSV as programs and spreadsheets save it: in UTF-8 or UTF-16, with any line ends, with
 * commas, semicolons or tabs, and with or without quotes. */
#ifndef GALOP_CLI_CSV_H
#define GALOP_CLI_CSV_H

#include "cli.h"

enum { CSV_MOST_FIELDS = 64 }; /* later ones are skipped */

typedef struct csv {
  char *text, *next;
  char separator;
  size_t line, next_line;              /* where the row and the next one start, from 1 */
  const char *fields[CSV_MOST_FIELDS]; /* of the row, trimmed; those past its end are empty */
} csv_t;

/* Call csv_close even after a failure. */
galop_status_t csv_open(const char *path, csv_t *out);
void csv_close(csv_t *csv);

/* Moves to the next row that is not blank. False at the end. */
bool csv_next(csv_t *csv);

/* Whether a field is a number in the form 1.2E+11, for which a spreadsheet has dropped digits. */
bool csv_is_rounded(const char *field);

/* A positive whole number, perhaps formatted as 1,234.00 or 1 234. On failure the message is words
 * that follow the field. */
galop_status_t csv_count(const csv_t *csv, const char *field, int64_t *out);

#endif
