/* A communicator's GPU work runs in the order of the calls, whichever streams it is queued on. */
#ifndef GALOP_COMM_STREAMS_H
#define GALOP_COMM_STREAMS_H

#include "base/object.h"
#include "comm/comm.h"
#include "device/device.h"

/* That of the latest work, or NULL. Whoever lent a stream may destroy it once they have released
 * the wrapper, so it then no longer counts. */
static inline galop_stream_t *comm_last_stream(const galop_comm_t *comm) {
  galop_stream_t *stream = comm->last_stream;
  return stream && stream->borrowed && object_is_unique(stream) ? NULL : stream;
}

/* Comes before work is queued on `stream`, and makes it wait for the communicator's earlier work.
 * Fails if another library is capturing the stream. */
galop_status_t comm_use_stream(galop_comm_t *comm, galop_stream_t *stream);

#endif
