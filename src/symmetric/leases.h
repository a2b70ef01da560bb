/* The blocks of a symmetric heap that some rank may still be using. Each rank reports only what has
 * changed for it, and all count every report, so the work does not grow with the live blocks. */
#ifndef GALOP_SYMMETRIC_LEASES_H
#define GALOP_SYMMETRIC_LEASES_H

#include "memory/heap.h"

#include <galop/device.h>

#include <sys/queue.h>

typedef struct lease {
  uint64_t number; /* the same on every rank */
  struct leases *owner;
  block_t *block;
  galop_stream_t *stream;
  galop_event_t *passed; /* the point of the drop; NULL if it could not be marked */
  struct lease *dropped_before;
  LIST_ENTRY(lease) busy;
  bool drop_reported;
  int ranks_dropped, ranks_idle;
} lease_t;

/* Zeroed, it is empty. */
typedef struct leases {
  void *by_number;
  lease_t *_Atomic last_dropped; /* the drops since the last leases_first_busy */
  LIST_HEAD(, lease) busy;       /* dropped here, and not yet reported idle */
  size_t awaited;                /* dropped on every rank, and busy on some */
} leases_t;

typedef struct lease_report {
  uint32_t count, is_partial;
  uint64_t changes[16];
} lease_report_t;

/* Its block is the caller's to fill in. NULL when host memory is short. */
lease_t *lease_create(leases_t *leases, uint64_t number, galop_stream_t *stream);
void lease_destroy(lease_t *lease);

/* Once for a lease, from any thread, which may not touch it afterwards. */
void lease_drop(lease_t *lease);

/* Where a series of reports starts. */
lease_t *leases_first_busy(leases_t *leases);

/* Reports from `*next` on, and moves that past what fitted. With `wait`, it waits for the streams.
 * A change that is never counted is reported again by the next series. */
lease_report_t leases_report(lease_t **next, bool wait);

/* Counts a change that one of `ranks` reported; `own` if this one did. When that leaves a lease
 * idle everywhere, destroys it and gives its block; otherwise gives NULL. */
galop_status_t leases_count(leases_t *leases, uint64_t change, bool own, int ranks, block_t **idle);

/* Waits for the work on each lease's stream. */
void leases_destroy(leases_t *leases);

#endif
