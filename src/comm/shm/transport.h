/* The layout of the shared memory, and messages through it. shm.h has the model. */
#ifndef GALOP_COMM_SHM_TRANSPORT_H
#define GALOP_COMM_SHM_TRANSPORT_H

#include "comm/reduce.h"
#include "comm/shm/fill.h"
#include "comm/shm/helpers.h"
#include "comm/shm/shm.h"

#include <string.h>

enum { INLINE_BYTES = 40, FIFO_SLOTS = 8 };

/* A small payload shares the header's cache line, so it arrives with the flag. */
typedef struct slot {
  _Atomic uint64_t number;
  signature_t signature;
  char small[INLINE_BYTES];
  char large[];
} slot_t;

/* The same for a fragment of a transfer. */
typedef struct fifo_slot {
  _Atomic uint64_t number;
  signature_t signature;
  int32_t tag;
  uint32_t bytes;
  char small[INLINE_BYTES - 8];
  char large[];
} fifo_slot_t;

typedef struct fifo {
  OWN_LINE _Atomic uint64_t consumed;
  OWN_LINE char slots[];
} fifo_t;

typedef struct link {
  slot_t *slots[2]; /* this rank writes slots[step % 2] and reads the other */
  char *outboxes[2];
  eventcount_t *wakeup;
  pid_t pid;
  fifo_t *sending, *receiving;
  uint64_t sent, credit, received;
  filler_t filler; /* of `sending` */
} link_t;

enum { SIZE_CLASSES = 12 };

/* To move large data. The second goes through the slots too, but bypasses the caches. */
typedef enum way { BY_SLOTS, THROUGH_MEMORY, BY_PULLING, WAYS } way_t;

/* How they have fared, for one operation and class of size. */
typedef struct tuning {
  float ns_per_byte[WAYS]; /* 0 if it has not been tried */
  unsigned trials, since_trial, trial_left;
  way_t on_trial; /* now, or last */
} tuning_t;

struct shm {
  galop_object_t header;
  galop_bootstrap_t *bootstrap;
  region_t *region;
  const cpu_loops_t *loops;
  int rank, size;
  uint64_t step;
  bool could_pull; /* at creation */
  bool can_pull;   /* every rank may read every other's own memory */
  bool streams_stores;
  copy_t *fill_slot;                               /* for LEAST_FILLED_BYTES or more */
  size_t slot_bytes, outbox_bytes, fragment_bytes; /* of payload */
  size_t lone_bytes;   /* what a slot would hold if there were no helpers */
  size_t helped_bytes; /* from this size on, helpers share a copy or a sum */
  int threads;         /* of this rank, with its helpers */
  helpers_t *helpers;
  struct stall *stalls;
  uint64_t queued; /* GPU collectives for which the ranks have not met */
  tuning_t tunings[OP_ALL_TO_ALL + 1][SIZE_CLASSES];
  const char **inputs; /* scratch: one for each rank */
  link_t links[];      /* this rank's own has only the outboxes */
};

static inline char *slot_payload(slot_t *slot, size_t bytes) {
  return bytes <= INLINE_BYTES ? slot->small : slot->large;
}

static inline fifo_slot_t *fifo_slot(const shm_t *shm, fifo_t *fifo, uint64_t number) {
  return (fifo_slot_t *)(fifo->slots +
                         number % FIFO_SLOTS * (sizeof(fifo_slot_t) + shm->fragment_bytes));
}

static inline void slot_publish(slot_t *slot, uint64_t number, const signature_t *signature,
                                eventcount_t *wakeup) {
  slot->signature = *signature;
  atomic_store_explicit(&slot->number, number, memory_order_release);
  eventcount_notify(wakeup);
}

static inline bool outgrows_cache(size_t bytes) {
  return bytes >= 16u << 20;
}

/* Collective. Sets up the shared memory, and nothing more. */
galop_status_t transport_create(galop_bootstrap_t *bootstrap, shm_t **out);

/* The slow path of shm_wait. Also fails if the ranks are waiting for each other in a circle. */
galop_status_t shm_wait_long(shm_t *shm, int peer, const _Atomic uint64_t *counter, uint64_t target,
                             const signature_t *signature);

/* Waits for `peer` to raise a counter in the shared memory. */
static inline galop_status_t shm_wait(shm_t *shm, int peer, const _Atomic uint64_t *counter,
                                      uint64_t target, const signature_t *signature) {
  enum { QUICK_POLLS = 64 };
  int polls = shm->bootstrap->root->crowded ? 1 : QUICK_POLLS;
  for (; polls; polls--) {
    if (atomic_load_explicit(counter, memory_order_acquire) >= target)
      return GALOP_OK;
    cpu_relax();
  }
  return shm_wait_long(shm, peer, counter, target, signature);
}

size_t stalls_bytes(int size);
void stall_reset(shm_t *shm);

#endif
