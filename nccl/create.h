/* Making communicators. */
#ifndef GALOP_NCCL_CREATE_H
#define GALOP_NCCL_CREATE_H

#include "comm.h"

typedef struct creation {
  galop_status_t (*connect)(const struct creation *creation);
  /* Both are held, and either may be NULL. The program gets the handle in `out` before it is ready,
   * since it may copy that before its group ends. */
  comm_t *made, *parent;
  ncclComm_t *out;
  union {
    ncclConfig_t head;
    char bytes[256];
  } config; /* for the real NCCL; its size is 0 if the program gave none */

  ncclUniqueId id;
  int rank, size;
  int color, key;
  int *excluded; /* owned */
  int excluded_count, flags;
} creation_t;

/* Runs them side by side, since they may be ranks of one communicator. */
galop_status_t creations_run(const creation_t *creations, int count);

/* Takes the handle back from the program. */
void creation_undo(const creation_t *creation);

void creation_clear(const creation_t *creation);

#endif
