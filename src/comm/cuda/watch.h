/* The host's side of a kernel's wait: ending it when it is hopeless, and reporting why. */
#ifndef GALOP_COMM_CUDA_WATCH_H
#define GALOP_COMM_CUDA_WATCH_H

#include "comm/cuda/mailboxes.h"

/* The watchdog's look at a mailboxes_t. */
void watch_look(void *state);

/* Has every kernel that waits, now or later, give up with that cause. */
void watch_stop_kernels(const mailboxes_t *self, uint32_t cause);

/* The back end's `abort` and `progress`. */
void watch_abort(galop_comm_t *comm, void *state);
galop_status_t watch_progress(galop_comm_t *comm, void *state);

#endif
