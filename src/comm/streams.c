#include "comm/streams.h"

#include "base/object.h"
#include "comm/comm.h"
#include "device/cuda_extras.h"

static galop_status_t record(galop_event_t **event, galop_stream_t *stream) {
  if (!*event)
    GALOP_TRY(event_create_for(stream, event));
  return galop_event_record(*event, stream);
}

galop_status_t streams_order(galop_stream_t *earlier, galop_stream_t *later) {
  galop_event_t *event = NULL;
  galop_status_t status = record(&event, earlier);
  if (status == GALOP_OK)
    status = galop_stream_wait(later, event);
  object_discard(event);
  return status;
}

static galop_status_t follow_unmarked(galop_stream_t *earlier, galop_stream_t *stream) {
  if (earlier == stream || stream_is_out_of_reach(earlier))
    return GALOP_OK;
  galop_event_t *mark;
  GALOP_TRY(stream_mark(earlier, &mark));
  galop_status_t status = galop_stream_wait(stream, mark);
  galop_release(mark);
  return status;
}

static galop_status_t enter_foreign_graph(galop_comm_t *comm, galop_stream_t *stream) {
  stream_order_t *order = &comm->order;
  GALOP_TRY(stream_capture_keep(stream, comm));
  if (!order->end)
    GALOP_TRY(event_create_for(stream, &order->end));
  if (order->is_unmarked && !stream_capture_id(order->last))
    GALOP_TRY(record(&order->end, order->last));
  order->is_unmarked = false;
  order->has_foreign_graphs = true;
  return cuda_capture_wait(stream, order->end);
}

static galop_status_t mark_capture(stream_order_t *order, galop_stream_t *stream) {
  order->captured_on = stream->handle;
  return record(&order->captured_end, stream);
}

static galop_status_t enter_capture(galop_comm_t *comm, galop_stream_t *stream, uint64_t id) {
  stream_order_t *order = &comm->order;
  if (id == SPOILT_CAPTURE)
    return GALOP_FAIL(GALOP_ERR_STATE, "the stream's capture has failed, and must be ended");
  if (id == order->capture_id)
    return stream->handle == order->captured_on ? GALOP_OK
                                                : galop_stream_wait(stream, order->captured_end);
  if (!stream_capture(stream))
    GALOP_TRY(enter_foreign_graph(comm, stream));
  GALOP_TRY(mark_capture(order, stream));
  order->capture_id = id;
  order->end_node = order->last_node = NULL;
  return GALOP_OK;
}

galop_status_t comm_enter_stream(galop_comm_t *comm, galop_stream_t *stream) {
  const stream_order_t *order = &comm->order;
  uint64_t capture_id = stream_capture_id(stream);
  if (capture_id)
    return enter_capture(comm, stream, capture_id);
  if (order->is_unmarked)
    return follow_unmarked(order->last, stream);
  bool follows_anyway = stream == order->last && !order->has_foreign_graphs;
  return order->end && !follows_anyway ? galop_stream_wait(stream, order->end) : GALOP_OK;
}

galop_status_t comm_leave_stream(galop_comm_t *comm, galop_stream_t *stream) {
  stream_order_t *order = &comm->order;
  if (stream_capture_id(stream)) {
    GALOP_TRY(mark_capture(order, stream));
    return stream_capture(stream)
               ? GALOP_OK
               : cuda_capture_record(stream, order->end, &order->end_node, &order->last_node);
  }
  if (stream != order->last) {
    galop_release(order->last);
    order->last = stream->borrowed ? NULL : galop_retain(stream);
  }
  order->is_unmarked = order->last && !stream->is_shared && !order->has_foreign_graphs;
  return order->is_unmarked ? GALOP_OK : record(&order->end, stream);
}

galop_status_t comm_await_work(galop_comm_t *comm, int64_t timeout_ns,
                               galop_status_t (*check)(void *context), void *context) {
  const stream_order_t *order = &comm->order;
  if (!order->is_unmarked)
    return order->end ? event_await(order->end, timeout_ns, check, context) : GALOP_OK;
  galop_event_t *mark;
  GALOP_TRY(stream_mark(order->last, &mark));
  galop_status_t status = event_await(mark, timeout_ns, check, context);
  object_discard(mark);
  return status;
}
