#include "comm/streams.h"

static galop_status_t follow(galop_stream_t *stream, galop_stream_t *earlier) {
  if (!earlier || earlier->handle == stream->handle || stream_in_foreign_capture(earlier))
    return GALOP_OK;
  galop_event_t *mark;
  GALOP_TRY(stream_mark(earlier, &mark));
  galop_status_t status = galop_stream_wait(stream, mark);
  galop_release(mark);
  return status;
}

galop_status_t comm_use_stream(galop_comm_t *comm, galop_stream_t *stream) {
  if ((stream->borrowed || stream != comm->last_stream) && stream_in_foreign_capture(stream))
    return GALOP_FAIL(GALOP_ERR_STATE,
                      "the stream is being captured, but not by galop_graph_begin, so the graph's "
                      "launches could be neither checked nor ordered");
  if (stream == comm->last_stream || stream_capture(stream))
    return GALOP_OK;
  GALOP_TRY(follow(stream, comm_last_stream(comm)));
  galop_release(comm->last_stream);
  comm->last_stream = galop_retain(stream);
  return GALOP_OK;
}
