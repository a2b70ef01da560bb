/* Calling serving.so, and calls with options. */
#ifndef GALOP_TESTS_SESSION_SERVING_H
#define GALOP_TESTS_SESSION_SERVING_H

#include "check.h"

#include <math.h>
#include <stdio.h>

#define REF galop_object
#define ALL GALOP_ALL_WORKERS
#define NEVER 1000 /* a timeout that no case outlasts */
#define SERVING TEST_FOLDER "/serving.so"
#define PROBE TEST_FOLDER "/probe.so"
#define FLAGS(given) (&(galop_call_options_t){sizeof(galop_call_options_t), 0, given})
#define TIMEOUT(seconds) (&(galop_call_options_t){sizeof(galop_call_options_t), seconds, 0})

/* Of the module at `path`, or with NULL a built-in one. */
static inline galop_ref_t *function_of(galop_session_t *s, const char *path, const char *name) {
  galop_ref_t *module = NULL, *function;
  if (path)
    assert_ok(galop_session_load(s, path, &module));
  assert_ok(galop_session_function(s, module, name, &function));
  galop_release(module);
  return until_the_end(function);
}

static inline galop_ref_t *submit(galop_session_t *s, const char *path, const char *name,
                                  const galop_call_options_t *options, const galop_value_t *args,
                                  size_t count) {
  galop_ref_t *result;
  assert_ok(
      galop_session_submit(s, function_of(s, path, name), args, (int32_t)count, options, &result));
  return until_the_end(result);
}

/* Saves first, first + 1, ... as a .npy file of float32. */
static inline void save_ramp(const char *path, int count, float first) {
  FILE *file = fopen(path, "we");
  char header[118];
  snprintf(header, sizeof header, "{'descr': '<f4', 'fortran_order': False, 'shape': (%d,)}",
           count);
  fprintf(file, "\x93NUMPY\x01%c\x76%c%-117s\n", 0, 0, header);
  for (int i = 0; i < count; i++)
    fwrite(&(float){first + (float)i}, sizeof(float), 1, file);
  assert_int_equal(fclose(file), 0);
}

/* Each worker's part of it. The file's own reference is released. */
static inline galop_ref_t *read_slices(galop_session_t *s, const char *path) {
  size_t mark = handles_held();
  galop_ref_t *file = builtin(s, "open_weights", ARGS(galop_string(path)));
  galop_ref_t *slice =
      galop_retain(builtin(s, "read_weight", ARGS(REF(file), galop_none(), galop_int(0))));
  release_held_since(mark);
  return until_the_end(slice);
}

#endif
