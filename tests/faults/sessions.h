/* What the tests of sessions under faults and load share. */
#ifndef GALOP_TESTS_FAULTS_SESSIONS_H
#define GALOP_TESTS_FAULTS_SESSIONS_H

#include "sweep.h"

#include <stdlib.h>

/* From 0 up to `limit`. */
static inline uint64_t next_random(uint64_t *state, uint64_t limit) {
  *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
  return (*state >> 33) % limit;
}

/* A session of the variant's mode, with workers whose calls can be failed. */
static inline galop_status_t start_session(int workers, int groups, galop_session_t **out) {
  galop_session_options_t options = {.struct_size = sizeof options,
                                     .workers = workers,
                                     .groups = groups,
                                     .mode = test_uses_processes() ? GALOP_MODE_PROCESS : 0,
                                     .timeout = 20,
                                     .worker_path = TEST_FOLDER "/faulty-worker"};
  TRY_HOLD(galop_session_create(&options, out), *out);
  return GALOP_OK;
}

/* As builtin(), but it gives any failure back. */
static inline galop_status_t try_builtin(galop_session_t *session, const char *name,
                                         const galop_value_t *args, size_t count,
                                         galop_ref_t **out) {
  galop_ref_t *function;
  TRY_HOLD(galop_session_function(session, NULL, name, &function), function);
  TRY_HOLD(galop_session_call(session, function, args, (int32_t)count, out), *out);
  return GALOP_OK;
}

#endif
