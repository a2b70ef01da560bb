/* What the kernels in guard.cu share with the host. */
#ifndef GALOP_COMM_NCCL_GUARD_PROTOCOL_H
#define GALOP_COMM_NCCL_GUARD_PROTOCOL_H

#include <stdint.h>

/* The ranks without which a call cannot finish: one of these, or 1 + a rank. */
enum { AWAITS_NONE = 0, AWAITS_ALL = -1, AWAITS_SOME = -2 };

/* A rank's calls of NCCL, as the kernels note them in pinned host memory. */
typedef struct call_log {
  int64_t awaits;     /* of the running call; AWAITS_NONE between calls */
  int64_t timeout_ns; /* likewise */
  uint64_t finished, finished_outside_graphs;
} call_log_t;

typedef struct call_begin {
  call_log_t *log;
  int64_t awaits, timeout_ns;
} call_begin_t;

/* A call with several outputs ends with one of these for each. */
typedef struct call_end {
  const uint32_t *aborted; /* in pinned host memory */
  call_log_t *log;         /* NULL for all but the last */
  uint64_t is_outside_graphs;
  uint64_t poison;
  char *outputs[2];
  uint64_t bytes[2];
} call_end_t;

#endif
