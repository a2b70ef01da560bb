/* Bringing the workers' progress back to rank 0, the way that their commands came (shipping.h).
 *
 * A forwarder holds its host's reports, and sends them as one message when all its workers have run
 * out of commands, or else after a millisecond. A rank that knows of a failure reports by itself,
 * so that its progress cannot overtake the news. */
#ifndef GALOP_SESSION_REPORTS_H
#define GALOP_SESSION_REPORTS_H

#include "status/failure.h"
#include "transport/message.h"

#include <galop/bootstrap.h>

typedef struct relay relay_t;

/* A MESSAGE_PROGRESS has one or more. */
typedef struct report {
  uint64_t rank, position, calls, operations;
  int64_t timeout_ns;
  uint64_t declined[2]; /* since it may overtake the rank's MESSAGE_DECLINED */
  label_t activity;
} report_t;

typedef struct reports {
  int to;             /* the rank that takes this one's */
  bool has_followers; /* whose reports come here */
  report_t own;       /* the latest */
  int64_t own_at_ns;
  int held;
  int64_t held_since_ns;
  struct {
    report_t latest; /* these two are a forwarder's */
    bool is_held;
    int64_t moved_at_ns; /* rank 0's: when it last heard of a new position */
  } ranks[GALOP_MAX_RANKS];
} reports_t;

/* All need the network's lock. The first is true if it sent anything. */
bool reports_send(relay_t *relay);
bool reports_receive(relay_t *relay, message_t *message); /* false if it is malformed */

/* Has this rank report straight to rank 0, and repeat what a forwarder may have lost. */
void reports_go_alone(relay_t *relay);

#endif
