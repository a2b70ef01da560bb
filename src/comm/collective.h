/* One operation, checked and put in the form that every back end runs: for each peer, the
 * span of `send` that goes to it and the span of `recv` that comes from it. */
#ifndef GALOP_COMM_COLLECTIVE_H
#define GALOP_COMM_COLLECTIVE_H

#include "base/error.h"
#include "base/wait.h"
#include "comm/norm.h"
#include "comm/signature.h"

#include <galop/comm.h>

typedef struct span {
  size_t offset, bytes;
} span_t;

/* What is left of `span` after `done` bytes, up to `limit`. */
static inline size_t piece_of(span_t span, size_t done, size_t limit) {
  return span.bytes > done ? MIN(span.bytes - done, limit) : 0;
}

/* One rank's share of `whole`, in cache lines. The last shares may be short or empty. */
static inline span_t slice_of(span_t whole, int rank, int size) {
  size_t each = round_up((whole.bytes + (size_t)size - 1) / (size_t)size, CACHE_LINE);
  return (span_t){whole.offset + (size_t)rank * each, piece_of(whole, (size_t)rank * each, each)};
}

typedef struct collective {
  signature_t signature;
  const char *send;
  char *recv;
  size_t send_bytes, recv_bytes;
  span_t *to, *from; /* one for each rank, this one included */
  size_t longest;    /* the longest span of any rank */
  bool multicast;    /* every rank sends the same span to all peers */
  bool reduces;      /* the spans in `from` are all the same, and are combined */
  DLDevice device;
  galop_stream_t *stream;
  int tag;               /* of a transfer */
  const int64_t *counts; /* as the caller gave them, or NULL */
  int64_t timeout_ns;    /* for waits on a GPU: the request's own, or else the communicator's */
  const norm_t *norm;    /* on a GPU, what the back end does after an allreduce; or NULL */
} collective_t;

static inline bool is_pairwise(operation_t operation) {
  return operation == OP_SEND || operation == OP_RECV;
}

#endif
