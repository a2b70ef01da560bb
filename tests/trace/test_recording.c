#include "check.h"

#include <json-c/json.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static json_object *end_trace(galop_session_t *session) {
  char path[] = "/tmp/galop-trace-XXXXXX";
  close(mkstemp(path));
  assert_ok(galop_trace_end(session, path));
  json_object *trace = json_object_from_file(path);
  unlink(path);
  assert_non_null(trace);
  return trace;
}

/* The longest event of that name on a worker's track, or NULL. */
static json_object *event_named(json_object *trace, int worker, const char *name) {
  json_object *events = json_object_object_get(trace, "traceEvents"), *found = NULL;
  for (size_t i = 0; i < json_object_array_length(events); i++) {
    json_object *event = json_object_array_get_idx(events, i);
    if (json_object_get_int64(json_object_object_get(event, "pid")) == worker &&
        strcmp(json_object_get_string(json_object_object_get(event, "name")), name) == 0 &&
        json_object_get_double(json_object_object_get(event, "dur")) >=
            json_object_get_double(json_object_object_get(found, "dur")))
      found = event;
  }
  return found;
}

TEST_ON(a_wait_names_the_late_rank, MODES " mpich") {
  galop_session_t *s = open_session(2, 1, 0);
  builtin(s, "worker_id", NO_ARGS);
  assert_ok(galop_trace_begin(s));
  probe(s, "sleep_on", ARGS(galop_int(1), galop_float(0.5)));
  builtin(s, "barrier", NO_ARGS);
  json_object *trace = end_trace(s);
  double waited_us = json_object_get_double(
      json_object_object_get(event_named(trace, 0, "wait for rank 1"), "dur"));
  assert_true(waited_us > 100e3 && waited_us < 10e6);
  assert_null(event_named(trace, 0, "worker_id"));
  json_object_put(trace);
  assert_fails(galop_trace_end(s, "/dev/null"), GALOP_ERR_STATE, "no trace has been begun");
}

static galop_status_t do_nothing(void *context, const galop_value_t *args, int32_t count,
                                 galop_value_t *result) {
  return GALOP_OK;
}

TEST(any_name_is_escaped) {
  static const char *const names[][2] = {{"a \"b\" \\ \n\t\x01 é", "a \"b\" \\ \n\t\x01 é"},
                                         {"not \xff UTF-8", "not  UTF-8"}};
  galop_session_t *s = open_session(1, 1, 0);
  assert_ok(galop_trace_begin(s));
  for (size_t i = 0; i < COUNT_OF(names); i++) {
    galop_function_t *function;
    assert_ok(galop_function_create(names[i][0], do_nothing, NULL, NULL, &function));
    assert_ok(galop_function_register(names[i][0], until_the_end(function)));
    builtin(s, names[i][0], NO_ARGS);
  }
  assert_fails(galop_trace_end(s, "/nowhere/trace.json"), GALOP_ERR_NOT_FOUND, "/nowhere");
  json_object *trace = end_trace(s);
  for (size_t i = 0; i < COUNT_OF(names); i++)
    assert_non_null(event_named(trace, 0, names[i][1]));
  json_object_put(trace);
}

TEST_ON(a_thread_records_its_communicator_until_it_is_full, "heavy") {
  galop_bootstrap_t *bootstrap;
  galop_comm_t *comm;
  assert_ok(galop_bootstrap_create_threads(1, 0, &bootstrap));
  assert_ok(galop_comm_create(until_the_end(bootstrap), NULL, &comm));
  assert_ok(galop_trace_begin(NULL));
  for (int i = 0; i < (1 << 19) + 7; i++)
    assert_ok(galop_comm_barrier(comm));
  json_object *trace = end_trace(NULL), *note = event_named(trace, 0, "the recording is full");
  assert_non_null(event_named(trace, 0, "barrier"));
  assert_int_equal(json_object_get_int64(json_object_object_get(
                       json_object_object_get(note, "args"), "events dropped")),
                   7);
  json_object_put(trace);
  galop_release(comm);
}
