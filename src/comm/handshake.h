/* Transfers for a back end that checks nothing between ranks, and has no `advance`, as NCCL.
 *
 * The two ends first shake hands on the host. The sender's note says what it sends, and the
 * receiver checks that. If both are in stream order, the back end then carries the data. If either
 * was posted alone or is from any source, it is staged through the host: such a back end runs one
 * launch at a time, so that launch could hold up the one that its partner needs. */
#ifndef GALOP_COMM_HANDSHAKE_H
#define GALOP_COMM_HANDSHAKE_H

#include "comm/comm.h"

typedef struct note {
  signature_t signature; /* of the send */
  int32_t tag;           /* of later messages from the sender; the receiver's have one less */
  int32_t is_staged;
} note_t;

typedef struct handshake {
  enum { HANDSHAKE_OVER, HANDSHAKE_NOTE, HANDSHAKE_REPLY } step;
  note_t note;
  note_t *result;       /* for an end in stream order, whose task ends with the handshake */
  host_transfer_t data; /* for any other: what follows */
} handshake_t;

struct task;

/* Puts a handshake before the transfer of a task that stages its data. */
void handshake_begin(struct task *task);

/* Call it when a message of the handshake is done. If `*goes_on`, the task has another transfer. */
galop_status_t handshake_continue(struct task *task, bool *goes_on);

/* As the engine's `post`, for transfers in stream order. It overwrites `calls`. */
galop_status_t handshake_and_post(galop_comm_t *comm, const engine_t *engine, collective_t *calls,
                                  int count);

#endif
