/* Running a planned operation as a blocking call does. */
#ifndef GALOP_COMM_RUN_H
#define GALOP_COMM_RUN_H

#include "base/trace.h"
#include "comm/host.h"
#include "comm/reduce.h"
#include "device/device.h"

/* Checks the devices of GPU tensors and their stream, and marks the signature. */
galop_status_t comm_plan_for_gpu(const galop_comm_t *comm, collective_t *c);

/* Completes what collective_plan began. */
static inline galop_status_t comm_plan_device(const galop_comm_t *comm, collective_t *c) {
  if (!device_is_host(c->device))
    return comm_plan_for_gpu(comm, c);
  if (c->stream && stream_capture(c->stream))
    return GALOP_FAIL(GALOP_ERR_STATE, "a collective on CPU tensors cannot be captured");
  return GALOP_OK;
}

galop_status_t comm_queue_collective(galop_comm_t *comm, collective_t *c);

/* Queues GPU transfers with tag 0 so that they advance together, ordered with all their streams.
 * A rank's nth send to itself is copied to its nth receive from itself, which must be there. */
galop_status_t comm_queue_transfers(galop_comm_t *comm, const collective_t *calls, int count);

/* Whether either of those may wait for another rank. */
bool comm_queueing_waits(const galop_comm_t *comm, const collective_t *c);

ALWAYS_INLINE galop_status_t comm_run_collective(galop_comm_t *comm, collective_t *c) {
  if (!device_is_host(c->device))
    return comm_queue_collective(comm, c);
  if (c->counts)
    GALOP_TRY(comm_agree_on_counts(comm, c));
  GALOP_TRY(comm_run_on_host(comm, c));
  if (c->norm)
    cpu_loops_choose()->norm(c->norm);
  return GALOP_OK;
}

static inline int64_t trace_enter_operation(const signature_t *signature) {
  return trace_is_on() ? trace_enter(operation_name(signature->operation)) : 0;
}

static inline void trace_leave_operation(int64_t began_ns, const signature_t *signature) {
  if (began_ns)
    trace_leave(began_ns, EVENT_COLLECTIVE, signature, sizeof *signature);
}

#endif
