/* One rank's part of a symmetric GPU buffer, as one rank sees it. A part keeps its address while it
 * sleeps. It belongs to the thread that reserved the buffer, and sleeps with that thread's worker.
 */
#ifndef GALOP_SYMMETRIC_CUDA_PART_H
#define GALOP_SYMMETRIC_CUDA_PART_H

#include "base/loan/loan.h"
#include "device/asleep.h"

typedef enum part_kind {
  PART_OWN,
  PART_OF_THREAD, /* a peer's in this process, at the peer's own address */
  PART_OF_PROCESS,
} part_kind_t;

typedef struct part_spec {
  part_kind_t kind;
  int gpu; /* that uses it */
  size_t bytes;
  uint64_t thread; /* from part_this_thread */
  int64_t timeout_ns;
  char *address;  /* given for PART_OF_THREAD, and otherwise reserved */
  loan_id_t loan; /* for PART_OF_PROCESS */
} part_spec_t;

typedef struct part {
  galop_object_t header;
  part_spec_t spec;
  loan_offer_t offer; /* of PART_OWN, which loan_offer opens to other processes */
  bool is_mapped;
  void *saved; /* the contents of PART_OWN, while it sleeps */
  sleeping_range_t sleeping;
  LIST_ENTRY(part) all;
} part_t;

uint64_t part_this_thread(void);

/* Allocates or maps it. Releasing it waits for no kernel. */
galop_status_t part_create(const part_spec_t *spec, part_t **out);

#endif
