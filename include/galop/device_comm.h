/* Device communicators: an allreduce inside a kernel of your own, such as one that runs a whole
 * layer or model. The kernel's side is in device_comm.cuh.
 *
 * A kernel that waits for its peers needs all its blocks running at once, and theirs. So launch at
 * most `processors` blocks of the view. Loading a module or freeing memory waits for the GPU's
 * kernels: if `shares_gpu`, put a galop_comm_barrier before and after each launch. */
#ifndef GALOP_DEVICE_COMM_H
#define GALOP_DEVICE_COMM_H

#include <galop/comm.h>
#include <galop/device_view.h>

typedef struct galop_device_comm galop_device_comm_t;

/* Collective, for allreduces of up to `pairs` pairs of floats. `comm` has a GPU, and either one
 * rank or the "cuda" back end. Release it only when none of this rank's kernels uses it. */
GALOP_API galop_status_t galop_device_comm_create(galop_comm_t *comm, int32_t pairs,
                                                  galop_device_comm_t **out);

GALOP_API const galop_device_view_t *galop_device_comm_view(const galop_device_comm_t *device_comm);

/* As galop_comm_sync. It also fails if a kernel gave up, and after any failure makes this rank's
 * kernels give up. The device communicator is then spent, even if its session recovers. */
GALOP_API galop_status_t galop_device_comm_sync(galop_device_comm_t *device_comm,
                                                galop_stream_t *stream);

#endif
