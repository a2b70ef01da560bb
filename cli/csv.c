#include "csv.h"

#include <ctype.h>
#include <errno.h>
#include <iconv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"

static bool starts_with(const char *text, const char *prefix) {
  return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* Ends the text with a NUL. The file may be a pipe. */
static galop_status_t read_all(FILE *file, char **text, size_t *bytes) {
  for (size_t capacity = 1 << 16;; capacity *= 2) {
    char *grown = realloc(*text, capacity + 1);
    if (!grown)
      return FAIL_MEMORY();
    *text = grown;
    *bytes += fread(grown + *bytes, 1, capacity - *bytes, file);
    grown[*bytes] = 0;
    bool is_binary = memmem(grown, *bytes, "\0\0\0\0", 4); /* so there is no need for the rest */
    if (*bytes < capacity || is_binary)
      return ferror(file) ? GALOP_FAIL(GALOP_ERR_SYSTEM, "%s", strerror(errno)) : GALOP_OK;
  }
}

static galop_status_t convert_utf16(char **text, size_t *bytes) {
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if ((intptr_t)converter == -1)
    return GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "it is UTF-16 text: save it as UTF-8");
  size_t room = 2 * *bytes;
  char *from = *text, *converted = calloc(room + 1, 1), *to = converted;
  bool whole = converted && iconv(converter, &from, bytes, &to, &room) != (size_t)-1;
  iconv_close(converter);
  free(*text);
  *text = converted;
  if (!converted)
    return FAIL_MEMORY();
  *bytes = (size_t)(to - converted);
  return whole ? GALOP_OK
               : GALOP_FAIL(GALOP_ERR_FORMAT, "it is UTF-16 text that is cut or damaged");
}

static galop_status_t read_text(FILE *file, char **text) {
  size_t bytes = 0;
  GALOP_TRY(read_all(file, text, &bytes));
  if (starts_with(*text, "PK\3\4") || starts_with(*text, "\xd0\xcf\x11\xe0"))
    return GALOP_FAIL(GALOP_ERR_FORMAT,
                      "it is a spreadsheet's workbook, or an archive: save it as CSV");
  if (starts_with(*text, "\xff\xfe") || starts_with(*text, "\xfe\xff"))
    GALOP_TRY(convert_utf16(text, &bytes));
  if (strlen(*text) != bytes)
    return GALOP_FAIL(GALOP_ERR_FORMAT, "it is not text: save it as CSV in UTF-8");
  return GALOP_OK;
}

/* Excel may name it on a line of its own. Otherwise it is the first that the header has. */
static void find_separator(csv_t *csv) {
  const char *first = strpbrk(csv->next, ",;\t");
  csv->separator = *(first ? first : ",");
  if (starts_with(csv->next, "sep=") && csv->next[4]) {
    csv->separator = csv->next[4];
    csv->next += strlen("sep=,");
  }
}

galop_status_t csv_open(const char *path, csv_t *out) {
  static const char byte_order_mark[] = "\xef\xbb\xbf";
  *out = (csv_t){.next_line = 1};
  FILE *file = fopen(path, "re");
  if (!file)
    return GALOP_FAIL(GALOP_ERR_NOT_FOUND, "cannot open %s: %s", path, strerror(errno));
  galop_status_t status = read_text(file, &out->text);
  fclose(file);
  if (status != GALOP_OK)
    return GALOP_FAIL(status, "cannot read %s: %s", path, galop_error_message());
  out->next = out->text + (starts_with(out->text, byte_order_mark) ? strlen(byte_order_mark) : 0);
  find_separator(out);
  return GALOP_OK;
}

void csv_close(csv_t *csv) {
  free(csv->text);
}

/* Unquotes the next field in place. Gives whether it ends the row. */
static bool take_field(csv_t *csv, const char **out) {
  char *from = csv->next + strspn(csv->next, " "), *start = from, *to = from;
  bool quoted = *from == '"';
  for (from += quoted; *from && (quoted || (*from != csv->separator && !strchr("\r\n", *from)));
       from++) {
    csv->next_line += *from == '\n';
    if (!quoted || *from != '"')
      *to++ = *from;
    else if (from[1] == '"')
      *to++ = *from++;
    else
      quoted = false;
  }
  bool ends_row = *from != csv->separator;
  csv->next = from + (starts_with(from, "\r\n") ? 2 : *from != 0);
  while (to > start && to[-1] == ' ')
    to--;
  *to = 0;
  *out = start + strspn(start, " ");
  return ends_row;
}

bool csv_next(csv_t *csv) {
  bool is_blank = true;
  while (is_blank && *csv->next) {
    bool has_ended = false;
    csv->line = csv->next_line++;
    for (size_t i = 0; i < CSV_MOST_FIELDS || !has_ended; i++) {
      const char *field = "";
      has_ended = has_ended || take_field(csv, &field);
      is_blank &= !*field;
      if (i < CSV_MOST_FIELDS)
        csv->fields[i] = field;
    }
  }
  return !is_blank;
}

bool csv_is_rounded(const char *field) {
  const char *exponent = field + strspn(field, DIGITS ".,");
  return exponent > field && toupper((unsigned char)*exponent) == 'E' && exponent[1] == '+';
}

/* The length of the mark between groups of digits at `text`, or 0. */
static size_t group_mark(const char *text) {
  static const char *const marks[] = {",", ".", " ", "'", "\u00a0", "\u202f", "\u2019", "\xa0"};
  for (size_t i = 0; i < sizeof marks / sizeof *marks; i++)
    if (starts_with(text, marks[i]) && strspn(text + strlen(marks[i]), DIGITS) == 3)
      return strlen(marks[i]);
  return 0;
}

galop_status_t csv_count(const csv_t *csv, const char *field, int64_t *out) {
  size_t first = strspn(field, DIGITS), length = 0;
  const char *mark = field + first, *rest = mark;
  size_t mark_bytes = first && first <= 3 ? group_mark(mark) : 0;
  while (mark_bytes && strncmp(rest, mark, mark_bytes) == 0 && group_mark(rest))
    rest += mark_bytes + 3;
  /* Where the comma separates fields, it is not the decimal mark. */
  if (mark_bytes && (strcmp(mark, ".000") == 0 || (!strcmp(mark, ",000") && csv->separator != ',')))
    return GALOP_FAIL(GALOP_ERR_FORMAT, "may have thousands or decimals: format the column as "
                                        "plain numbers");
  char digits[24];
  for (const char *letter = field; letter < rest && length < sizeof digits - 1; letter++)
    if (isdigit((unsigned char)*letter))
      digits[length++] = *letter;
  digits[length] = 0;
  bool has_decimals = (*rest == '.' || *rest == ',') && !(mark_bytes && *rest == *mark);
  if (has_decimals)
    rest += 1 + strspn(rest + 1, "0");
  if (*rest || !parse_integer(digits, 1, INT64_MAX, out))
    return GALOP_FAIL(GALOP_ERR_FORMAT, "is not a positive whole number");
  return GALOP_OK;
}
