#include "session/timeline.h"

#include "base/error.h"
#include "base/output.h"
#include "base/trace.h"
#include "base/value.h"
#include "comm/signature.h"

#include <iconv.h>
#include <inttypes.h>
#include <json-c/json.h>
#include <stdio.h>
#include <string.h>

typedef struct track {
  FILE *file;
  iconv_t utf8;
  int number;
  int64_t origin_ns; /* on this track's own clock */
} track_t;

/* A name need not be UTF-8, and may have been cut inside a character. Such bytes are left out. */
static void write_name(const track_t *track, const char *name) {
  char text[sizeof(signature_text_t)], *end = text;
  size_t left = strlen(name), room = sizeof text;
  int cause = errno;
  iconv(track->utf8, (char **)&name, &left, &end, &room);
  errno = cause;
  json_object *json = json_object_new_string_len(text, (int)(end - text));
  const char *quoted = json_object_to_json_string(json);
  fputs(quoted ? quoted : "", track->file);
  json_object_put(json);
}

/* In microseconds, and the same in every locale. */
static void write_time(FILE *file, const char *key, int64_t ns) {
  fprintf(file, ",\"%s\":%" PRId64 ".%03d", key, ns / 1000, (int)(ns % 1000));
}

static void begin_event(const track_t *track, const char *phase, const char *name, int64_t at_ns) {
  fprintf(track->file, "{\"ph\":\"%s\",\"pid\":%d,\"tid\":%d,\"name\":", phase, track->number,
          track->number);
  write_name(track, name);
  write_time(track->file, "ts", at_ns - track->origin_ns);
}

static void write_span(const track_t *track, const trace_event_t *event, const char *category,
                       const char *name) {
  begin_event(track, "X", name, event->began_ns);
  write_time(track->file, "dur", event->ended_ns - event->began_ns);
  fprintf(track->file, ",\"cat\":\"%s\"}", category);
}

static void write_event(const track_t *track, const trace_event_t *event) {
  signature_t signature;
  uint64_t memory[2];
  int peer;
  char name[32];
  fputs(",\n", track->file);
  switch (event->kind) {
  case EVENT_CALL: write_span(track, event, "call", event->detail); break;
  case EVENT_COLLECTIVE:
    memcpy(&signature, event->detail, sizeof signature);
    write_span(track, event, "collective", signature_text(&signature).text);
    break;
  case EVENT_WAIT:
    memcpy(&peer, event->detail, sizeof peer);
    snprintf(name, sizeof name, "wait for rank %d", peer);
    write_span(track, event, "wait", name);
    break;
  case EVENT_MEMORY:
    memcpy(memory, event->detail, sizeof memory);
    begin_event(track, "C", "memory", event->began_ns);
    fprintf(track->file, ",\"args\":{\"live bytes\":%" PRIu64 ",\"reserved bytes\":%" PRIu64 "}}",
            memory[0], memory[1]);
  }
}

/* Bytes need not be aligned, so the head is copied out. Returns where the events are. */
static const char *read_head(const galop_value_t *value, recording_t *head) {
  galop_bytes_t bytes;
  value_as_bytes(value, &bytes);
  memcpy(head, bytes.data, sizeof *head);
  return bytes.data + sizeof *head;
}

/* It may have crossed a network. */
static bool is_whole(const galop_value_t *value) {
  galop_bytes_t bytes;
  recording_t head;
  return value_as_bytes(value, &bytes) && bytes.size >= sizeof head && read_head(value, &head) &&
         head.count == (bytes.size - sizeof head) / sizeof(trace_event_t);
}

static void write_track(FILE *file, iconv_t utf8, const char *role, int number,
                        const galop_value_t *value, int64_t origin_ns) {
  recording_t head;
  const char *events = read_head(value, &head);
  track_t track = {file, utf8, number, origin_ns - head.clock_offset_ns};
  trace_event_t event = {.ended_ns = head.began_ns};
  fputs(number ? ",\n" : "", file);
  begin_event(&track, "M", "process_name", head.began_ns);
  fprintf(file, ",\"args\":{\"name\":\"%s\"}}", role); /* viewers add the number */
  for (uint64_t i = 0; i < head.count; i++)
    write_event(&track, memcpy(&event, events + i * sizeof event, sizeof event));
  if (!head.dropped)
    return;
  fputs(",\n", file);
  begin_event(&track, "i", "the recording is full", event.ended_ns);
  fprintf(file, ",\"args\":{\"events dropped\":%" PRIu64 "}}", head.dropped);
}

galop_status_t timeline_write(const char *path, const char *role, const galop_value_t *recordings,
                              int count) {
  int64_t origin_ns = INT64_MAX;
  for (int i = 0; i < count; i++) {
    recording_t head;
    if (!is_whole(&recordings[i]))
      return GALOP_FAIL(GALOP_ERR_FORMAT, "the recording of %s %d is malformed", role, i);
    read_head(&recordings[i], &head);
    origin_ns = MIN(origin_ns, head.began_ns + head.clock_offset_ns);
  }
  char *text = NULL;
  size_t bytes = 0;
  iconv_t utf8 = iconv_open("UTF-8//IGNORE", "UTF-8");
  if ((intptr_t)utf8 == -1)
    return FAIL_ERRNO("cannot write %s", path);
  FILE *file = open_memstream(&text, &bytes);
  if (!file) {
    iconv_close(utf8);
    return FAIL_MEMORY();
  }
  errno = 0; /* the only sign that json-c or the stream has dropped text for lack of memory */
  fputs("{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n", file);
  for (int i = 0; i < count; i++)
    write_track(file, utf8, role, i, &recordings[i], origin_ns);
  fputs("\n]}\n", file);
  bool whole = !ferror(file) && errno != ENOMEM;
  iconv_close(utf8);
  galop_status_t status = fclose(file) == 0 && whole && text
                              ? outputs_write(&(output_t){path, {{text, bytes}}}, 1)
                              : FAIL_MEMORY();
  free(text);
  return status;
}
