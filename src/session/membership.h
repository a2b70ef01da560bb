/* The workers of a GALOP_MODE_NETWORK session: giving each its rank, and replacing a lost one. */
#ifndef GALOP_SESSION_MEMBERSHIP_H
#define GALOP_SESSION_MEMBERSHIP_H

#include "session/relay.h"

/* For the controller. Waits for all workers but its own, and gives a relay with its settings. */
galop_status_t members_convene(const galop_session_options_t *options, relay_t **out);

/* Gives up for good the workers that do not answer, or that a death names, and marks them dead. */
void members_cut_lost(relay_t *relay);

/* Waits for a worker, and makes it `rank` in a new epoch. It starts as its slot says. */
galop_status_t members_replace(relay_t *relay, int rank);

#endif
