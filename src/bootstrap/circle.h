/* Finding ranks on several hosts that wait for each other in a circle, by chasing edges.
 *
 * A rank that waits long asks its peer for the chain of waits that begins there. The answer comes
 * behind all that the peer has sent. So if the wait still stands, the rank can put itself in front
 * and show that chain in turn. A chain that leads back to its own present wait is a circle. A rank
 * with posted operations may still free its peers, so it shows none. */
#ifndef GALOP_BOOTSTRAP_CIRCLE_H
#define GALOP_BOOTSTRAP_CIRCLE_H

#include "bootstrap/bootstrap.h"

typedef struct circle_watch {
  galop_bootstrap_t *bootstrap;
  int peer;
  uint32_t wait;     /* 0 until the wait has grown long */
  int64_t looked_ns; /* into the wait */
  bool has_found;    /* a chain that is yet to be shown */
  wait_chain_t found;
} circle_watch_t;

static inline void circle_begin(circle_watch_t *watch, galop_bootstrap_t *bootstrap, int peer) {
  watch->bootstrap = bootstrap;
  watch->peer = peer;
  watch->wait = 0;
  watch->looked_ns = 0;
  watch->has_found = false;
}

/* Fails if the wait is in a circle, provided that it is found to stand afterwards. */
galop_status_t circle_look(circle_watch_t *watch, int64_t waited_ns);

/* Says that it does. */
void circle_confirm(circle_watch_t *watch);

/* Comes before the rank sends anything. */
void circle_end(const circle_watch_t *watch);

#endif
