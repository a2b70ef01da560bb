/* Commands that arrive over a network. Workers trust their ring, so each is checked here, once,
 * before it goes in. */
#ifndef GALOP_SESSION_VALIDATION_H
#define GALOP_SESSION_VALIDATION_H

#include "session/ring.h"

/* What the commands so far allow the next to name. It starts zeroed. */
typedef struct validator {
  uint64_t registers; /* about how many the controller has made */
  uint64_t locals;    /* of the program being recorded */
  bool is_recording;
} validator_t;

/* Publishes `bytes` of whole commands at `*position`, and moves that on. It fails at the first that
 * is malformed, or that would overwrite what follows `read_position`. */
galop_status_t validate_and_publish(validator_t *validator, const void *commands, size_t bytes,
                                    ring_t *ring, uint64_t read_position, uint64_t *position);

#endif
