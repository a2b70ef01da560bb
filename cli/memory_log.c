#include "memory_log.h"

#include "csv.h"

#include <strings.h>

enum { ACTION, POINTER, BYTES, STREAM, COLUMNS };
static const char *const column_names[COLUMNS] = {"action", "pointer", "bytes", "stream"};

typedef struct reader {
  csv_t csv;
  size_t columns[COLUMNS];     /* where each is in a row */
  json_object *live, *streams; /* from the log's labels to numbers */
  size_t blocks;
  memory_log_visitor_t *visit;
  void *context;
} reader_t;

static galop_status_t read_header(reader_t *reader, const char *path) {
  if (!csv_next(&reader->csv))
    return GALOP_FAIL(GALOP_ERR_FORMAT, "%s is empty", path);
  for (int column = 0; column < COLUMNS; column++) {
    int found = 0;
    for (size_t i = 0; i < CSV_MOST_FIELDS; i++)
      if (strcasecmp(reader->csv.fields[i], column_names[column]) == 0 && !found++)
        reader->columns[column] = i;
    if (found != 1)
      return GALOP_FAIL(GALOP_ERR_FORMAT,
                        "%s is not a memory log: its header has %s column '%s', and needs action, "
                        "pointer, bytes and stream",
                        path, found ? "more than one" : "no", column_names[column]);
  }
  return GALOP_OK;
}

/* Gives `label` the number `next` if it has none. */
static galop_status_t number_of(json_object *numbers, const char *label, size_t next, size_t *out) {
  json_object *number = json_object_object_get(numbers, label);
  if (!number &&
      (!(number = json_object_new_uint64(next)) || json_object_object_add(numbers, label, number)))
    return FAIL_MEMORY();
  *out = json_object_get_uint64(number);
  return GALOP_OK;
}

static galop_status_t read_row(reader_t *reader) {
  const char *row[COLUMNS];
  for (int column = 0; column < COLUMNS; column++) {
    row[column] = reader->csv.fields[reader->columns[column]];
    if (!*row[column])
      return GALOP_FAIL(GALOP_ERR_FORMAT, "has nothing under '%s'", column_names[column]);
    if (csv_is_rounded(row[column]))
      return GALOP_FAIL(GALOP_ERR_FORMAT,
                        "has %.32s under '%s', which a spreadsheet has rounded: import the "
                        "original's column as text",
                        row[column], column_names[column]);
  }
  int64_t bytes;
  bool frees = strcasecmp(row[ACTION], "free") == 0;
  if (!frees && strcasecmp(row[ACTION], "allocate") != 0)
    return GALOP_FAIL(GALOP_ERR_FORMAT, "has an action that is not allocate or free");
  if (csv_count(&reader->csv, row[BYTES], &bytes) != GALOP_OK)
    return GALOP_FAIL(GALOP_ERR_FORMAT, "has a size that %s", galop_error_message());
  if (frees != json_object_object_get_ex(reader->live, row[POINTER], NULL))
    return GALOP_FAIL(GALOP_ERR_FORMAT, "%s; are the rows still whole and in their order?",
                      frees ? "frees what is not live" : "allocates what is live");
  size_t block, stream, streams = (size_t)json_object_object_length(reader->streams);
  GALOP_TRY(number_of(reader->live, row[POINTER], reader->blocks, &block));
  GALOP_TRY(number_of(reader->streams, row[STREAM], streams, &stream));
  if (frees)
    json_object_object_del(reader->live, row[POINTER]);
  reader->blocks += !frees;
  return reader->visit(reader->context, block, (size_t)bytes, stream);
}

static galop_status_t read_log(reader_t *reader, const char *path) {
  if (!reader->live || !reader->streams)
    return FAIL_MEMORY();
  GALOP_TRY(csv_open(path, &reader->csv));
  GALOP_TRY(read_header(reader, path));
  while (csv_next(&reader->csv)) {
    galop_status_t status = read_row(reader);
    if (status != GALOP_OK)
      return GALOP_FAIL(status, "%s: line %zu %s", path, reader->csv.line, galop_error_message());
  }
  return reader->blocks ? GALOP_OK : GALOP_FAIL(GALOP_ERR_FORMAT, "%s is empty", path);
}

galop_status_t memory_log_read(const char *path, memory_log_visitor_t *visit, void *context) {
  reader_t reader = {.live = json_object_new_object(),
                     .streams = json_object_new_object(),
                     .visit = visit,
                     .context = context};
  galop_status_t status = read_log(&reader, path);
  csv_close(&reader.csv);
  json_object_put(reader.live);
  json_object_put(reader.streams);
  return status;
}
