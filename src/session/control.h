/* The memory that a controller shares with its workers, threads and processes alike. */
#ifndef GALOP_SESSION_CONTROL_H
#define GALOP_SESSION_CONTROL_H

#include "bootstrap/bootstrap.h"
#include "session/pipe.h"
#include "session/ring.h"

#include <galop/session.h>

typedef struct settings {
  char version[16]; /* a worker program may be from another build */
  size_t control_bytes;
  pid_t controller;
  int workers, groups;
  galop_mode_t mode;
  DLDeviceType device_type;
  int device_ids[GALOP_MAX_RANKS];
  char backend[32];
  int64_t timeout_ns;
  bool crowded; /* the workers and the controller outnumber the cores */
} settings_t;

/* The workers' page follows it. */
typedef struct control {
  settings_t settings;
  OWN_LINE _Atomic bool closing;
  OWN_LINE eventcount_t controller_wakeup;
  OWN_LINE _Atomic uint64_t
      wake_controller_at; /* a position: workers do not ring before reaching it */
  galop_value_t handoff;  /* an owned value on its way to or from a thread worker */
  pipe_t pipe;
  ring_t ring;
} control_t;

static inline status_page_t *control_status_page(control_t *control) {
  return (status_page_t *)(control + 1);
}

#endif
