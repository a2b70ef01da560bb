/* A request counts the parts of a post that are not done yet. Only its users hold strong
 * references, which keep its communicators; each part holds a weak one. */
#ifndef GALOP_COMM_REQUEST_H
#define GALOP_COMM_REQUEST_H

#include <galop/comm.h>

/* It begins with one part, which is the poster's to finish. */
galop_status_t request_create(galop_comm_t *const *comms, int count, galop_request_t **out);

/* Returns `request`. */
galop_request_t *request_add_part(galop_request_t *request);

/* The first failure stands, with this thread's message. The last part runs the callback. */
void request_finish_part(galop_request_t *request, galop_status_t status);

void request_set_source(galop_request_t *request, int source);

#endif
