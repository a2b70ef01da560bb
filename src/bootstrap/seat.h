#ifndef GALOP_BOOTSTRAP_SEAT_H
#define GALOP_BOOTSTRAP_SEAT_H

#include "bootstrap/bootstrap.h"

/* What one rank of one bootstrap shows to the others. Two buffers are enough, because a rank
 * finishes a round only after every other has begun it. */
typedef struct seat {
  OWN_LINE _Atomic uint64_t round;
  _Atomic bool left;
  size_t bytes[2];
  char data[2][BOOTSTRAP_MAX_BYTES];
} seat_t;

galop_status_t bootstrap_check_size(int size, int most);

/* Gives a bootstrap that has a network its channel, in place of seats. */
galop_status_t bootstrap_open_channel(galop_bootstrap_t *bootstrap, uint64_t id);

/* A bootstrap with its ranks in board order, and no board or seats yet. */
galop_status_t bootstrap_new(int rank, int size, int64_t timeout_ns, galop_bootstrap_t **out);

#endif
