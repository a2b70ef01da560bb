/* Copying rank 0's commands into the other ranks' rings.
 *
 * Rank 0 sends a batch to each host's *forwarder*, its lowest rank other than 0, which passes it on
 * to its *followers*, the rest of the host. A batch says where it belongs, and a rank drops what it
 * already has. So rank 0 may also send to a follower itself, which it does in two cases:
 *
 * - The follower is idle, and the forwarder is in a long call, where it polls seldom.
 * - There is a failure, a recovery or a stall. The forwarder may be lost, and news of a cancel or
 *   a new member must come before later commands. Shipping is then *direct*: it starts from
 *   where each rank is known to be, and lasts until all have caught up. */
#ifndef GALOP_SESSION_SHIPPING_H
#define GALOP_SESSION_SHIPPING_H

#include "session/validation.h"
#include "transport/message.h"

typedef struct relay relay_t;

typedef struct shipping {
  bool forwards;      /* rank 0's: it is not direct */
  bool is_recovering; /* rank 0's */
  validator_t validator;
  bool is_garbled; /* a command was refused, so no later one may run */
} shipping_t;

/* These need the network's lock. The first is rank 0's, and is true if it sent anything. */
bool shipping_send(relay_t *relay);
bool shipping_receive(relay_t *relay, message_t *message); /* false if it is malformed */

/* For a controller that has seen no progress for a while: a forwarder may be stopped. */
void shipping_bypass_forwarders(relay_t *relay);

/* For the controller, around a recovery. Accepts NULL. */
void shipping_set_recovering(relay_t *relay, bool is_recovering);

#endif
