/* Keeps thread workers from sharing a tensor's memory with each other.
 *
 * The controller may share a tensor with one thread worker, by a set or a get: a loan. While that
 * tensor lives, any other worker that is given some of its memory gets a copy, as a process would.
 */
#ifndef GALOP_SESSION_SHARING_H
#define GALOP_SESSION_SHARING_H

#include <galop/session.h>

typedef struct loans {
  struct loan *items;
  size_t count, capacity;
} loans_t;

/* Notes that the controller shares the tensors in `value` with `worker`. */
galop_status_t loans_add(loans_t *loans, const galop_value_t *value, int worker);

/* Whether a worker other than `worker` has some of the memory in `value` on loan. */
bool loans_conflict(const loans_t *loans, const galop_value_t *value, int worker);

void loans_free(loans_t *loans);

/* galop_tensor_record_use, for each tensor in `value`. */
galop_status_t value_record_use(const galop_value_t *value, galop_stream_t *stream);

/* As galop_value_copy, but tensors are copied too, and the copies are complete on return. */
galop_status_t value_copy_for(const galop_worker_t *worker, const galop_value_t *value,
                              galop_value_t *out);

#endif
