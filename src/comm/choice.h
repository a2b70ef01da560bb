/* Which back ends a communicator opens, and which of them takes an operation. Every rank makes the
 * same choices, from what all have agreed on. */
#ifndef GALOP_COMM_CHOICE_H
#define GALOP_COMM_CHOICE_H

#include "comm/comm.h"

/* Reads the `backend` option. */
galop_status_t backend_find(const char *name, const backend_t **wanted, bool *strict);

/* Collective. Opens those for its device. `parent` is what it was made from, or NULL. */
galop_status_t comm_open_engines(galop_comm_t *comm, const galop_comm_t *parent);

/* `why` may be NULL. */
const engine_t *comm_choose(const galop_comm_t *comm, const collective_t *collective,
                            const char **why);

/* The same for a collective that is about to be queued. The engine for large tensors connects at
 * its first, since many communicators never have one. Until then, and if it cannot, captures and
 * calls go to the main engine. */
galop_status_t comm_choose_and_connect(galop_comm_t *comm, const collective_t *collective,
                                       const engine_t **out);

#endif
