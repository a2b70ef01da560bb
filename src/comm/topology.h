/* What the ranks of a communicator have settled about their GPUs. */
#ifndef GALOP_COMM_TOPOLOGY_H
#define GALOP_COMM_TOPOLOGY_H

#include "bootstrap/bootstrap.h"

typedef struct topology {
  int processors;             /* the fewest multiprocessors that any rank's GPU has */
  int processors_each;        /* the fewest multiprocessors that any rank can count as its own */
  bool gpu_is_shared;         /* by two ranks, here or in an ancestor */
  bool shares_process;        /* two ranks, here or in an ancestor, are threads of one process */
  bool lacks_nvlink;          /* there are more than two GPUs, and some pair of them has none */
  bool nccl_uses_peer_access; /* not all ranks have turned that off */
  int nccl_twins[2];   /* two ranks that NCCL would see on one GPU; equal if there are none */
  size_t packet_bytes; /* the longest part that goes through lanes */
  size_t nccl_bytes;   /* the largest allreduce that `auto` keeps from NCCL */
} topology_t;

/* Collective. Ranks outside it may share its GPUs, so it takes `parent`'s into account, if given.
 */
galop_status_t topology_survey(galop_bootstrap_t *bootstrap, DLDevice device,
                               const topology_t *parent, topology_t *out);

#endif
