/* The memory that a controller shares with its workers, threads and processes alike. */
#ifndef GALOP_SESSION_CONTROL_H
#define GALOP_SESSION_CONTROL_H

#include "bootstrap/bootstrap.h"
#include "session/pipe.h"
#include "session/request.h"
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
  bool local_worker0;
} settings_t;

/* Whether that worker is a thread that shares its live objects with the controller. */
static inline bool shares_objects(const settings_t *settings, int worker) {
  return settings->mode == GALOP_MODE_THREAD || (settings->local_worker0 && worker == 0);
}

/* Whether a recovery puts new workers in the place of dead ones. */
static inline bool replaces_workers(const settings_t *settings) {
  return settings->mode == GALOP_MODE_PROCESS || settings->mode == GALOP_MODE_NETWORK;
}

/* What concerns one worker, besides its entry on the status page. */
typedef struct worker_slot {
  OWN_LINE _Atomic bool has_request;
  eventcount_t server_wakeup;
  _Atomic uint64_t wake_controller_at; /* a position; the worker does not before reaching it */
  _Atomic bool is_dead;                /* its process has been reaped, or given up */
  _Atomic int64_t timeout_ns;          /* of the call that it is in, if that has its own; else 0 */
  _Atomic uint64_t declined[2];        /* positions of the latest calls that it declined, in turn */
  _Atomic bool is_broken;              /* only a new process can go on, as after a GPU's fault */
  /* For a worker that replaces another; otherwise 0. */
  uint64_t start_position;
  operand_t lost_registers; /* how many the controller has made */
} worker_slot_t;

/* For another rank's slot. News of them may come out of order, but they only rise. */
static inline void slot_note_declined(worker_slot_t *slot, const uint64_t positions[2]) {
  for (int i = 0; i < 2; i++)
    if (positions[i] > atomic_load(&slot->declined[i]))
      atomic_store(&slot->declined[i], positions[i]);
}

/* The workers' status page follows it, and for processes then their replies. */
typedef struct control {
  settings_t settings;
  OWN_LINE _Atomic bool closing;
  OWN_LINE eventcount_t controller_wakeup;
  OWN_LINE request_t request;
  galop_value_t to_thread, from_thread; /* owned values on their way to and from a thread worker */
  _Atomic bool has_changed_weight;      /* an audit has found one */
  worker_slot_t slots[GALOP_MAX_RANKS];
  pipe_t to_worker, from_worker;
  ring_t ring;
} control_t;

static inline status_page_t *control_status_page(control_t *control) {
  return (status_page_t *)(control + 1);
}

/* Hands a request to a worker of this control block, whose commands end at `issued_at`. An idle
 * worker answers by itself, which is quicker than waking its server. */
static inline void control_post_request(control_t *control, int worker, const request_t *request,
                                        uint64_t issued_at) {
  worker_slot_t *slot = &control->slots[worker];
  control->request = *request;
  atomic_store(&slot->has_request, true);
  bool is_idle = atomic_load(&control_status_page(control)->ranks[worker].position) >= issued_at;
  eventcount_wake(is_idle ? &control->ring.wakeup : &slot->server_wakeup);
}

/* Whether requests to that worker can go on. They outlast a function's failure and the death of
 * another process, so that finished results can be collected. */
static inline bool control_serves(control_t *control, int worker) {
  const status_page_t *page = control_status_page(control);
  if (!status_page_failed_by(page, 0))
    return true;
  return control->settings.mode == GALOP_MODE_PROCESS && !atomic_load(&page->outside.written) &&
         !atomic_load(&control->slots[worker].is_dead);
}

/* Where the status page ends, from the start of the control block. */
static inline size_t control_replies_offset(int workers) {
  return round_up(sizeof(control_t) + bootstrap_root_bytes(workers), 2 * (size_t)CACHE_LINE);
}

#endif
