/* A communicator's GPU work runs in the order of the calls, whichever streams it is queued on.
 *
 * A stream that only Galop holds is marked when the work moves to another. Others' streams may be
 * destroyed or captured at any time, so an event follows each call on those. A graph of another
 * library waits for that event and records it too, as NCCL's graphs do, since nothing tells us when
 * it is launched. */
#ifndef GALOP_COMM_STREAMS_H
#define GALOP_COMM_STREAMS_H

#include "device/device.h"

#include <galop/comm.h>

typedef struct stream_order {
  galop_stream_t *last; /* of the latest work outside graphs, unless it was borrowed */
  galop_event_t *end;   /* follows that work, unless it `is_unmarked` */
  bool is_unmarked;
  bool has_foreign_graphs; /* which may have recorded `end` since */

  /* The latest capture that has held its work. */
  uint64_t capture_id;
  galop_event_t *captured_end;
  const void *captured_on;    /* the handle of the stream that recorded it */
  void *end_node, *last_node; /* in a foreign one: the record of `end`, and what that follows */
} stream_order_t;

/* These enclose all that a call queues on `stream`. The first may be repeated. */
galop_status_t comm_enter_stream(galop_comm_t *comm, galop_stream_t *stream);
galop_status_t comm_leave_stream(galop_comm_t *comm, galop_stream_t *stream);

/* As stream_drain, for the communicator's work on any stream. */
galop_status_t comm_await_work(galop_comm_t *comm, int64_t timeout_ns,
                               galop_status_t (*check)(void *context), void *context);

static inline void stream_order_clear(stream_order_t *order) {
  galop_release(order->last);
  galop_release(order->end);
  galop_release(order->captured_end);
  *order = (stream_order_t){0};
}

/* Has `later` wait for the present work of `earlier`, in a capture too. */
galop_status_t streams_order(galop_stream_t *earlier, galop_stream_t *later);

#endif
