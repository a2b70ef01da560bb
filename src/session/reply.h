/* Replies: small results that a process worker puts in shared memory unasked, so that getting one
 * takes no request. They are only a cache, in which later results overwrite earlier ones. */
#ifndef GALOP_SESSION_REPLY_H
#define GALOP_SESSION_REPLY_H

#include "session/control.h"

enum { REPLY_BYTES = 4080 };

/* The size of the replies of that many workers. */
size_t replies_bytes(int workers);

/* Publishes the result of the call that ends at `made_at`, unless it is too large or cannot travel.
 * `is_mutable` says that a later call could change what it stands for. */
void reply_write(control_t *control, int worker, operand_t result, uint64_t made_at,
                 const galop_value_t *value, bool is_mutable);

/* False if there is no such reply, or if it is mutable and a later call `was_given` the result. */
bool reply_read(control_t *control, int worker, operand_t result, uint64_t made_at, bool was_given,
                galop_value_t *out);

/* For a worker that has died. */
void replies_forget(control_t *control, int worker);

#endif
