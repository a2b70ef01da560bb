/* Choosing and launching the kernels of a collective. */
#ifndef GALOP_COMM_CUDA_COLLECTIVES_H
#define GALOP_COMM_CUDA_COLLECTIVES_H

#include "comm/cuda/mailboxes.h"

/* Gets the memory that it needs, which may wait for a running kernel. */
galop_status_t collective_prepare(mailboxes_t *self, const collective_t *c);

galop_status_t collective_launch(const mailboxes_t *self, const collective_t *c, uint64_t position);

/* The back end's `fuses` and `algorithm`. */
bool collective_fuses(const galop_comm_t *comm, const collective_t *c);
const char *collective_algorithm(const galop_comm_t *comm, const collective_t *c);

#endif
