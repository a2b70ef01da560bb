/* A reduction with a scale, as in a premultiplied sum. Each rank multiplies its own input first,
 * into its output if that has room, and then takes part in a plain reduction. */
#ifndef GALOP_COMM_SCALE_H
#define GALOP_COMM_SCALE_H

#include "comm/comm.h"

/* Checks `scale` against the planned reduction, and reads it if it is on the host. */
galop_status_t scale_plan(const DLTensor *scale, const collective_t *c, scaling_t *out);

/* As comm_run_collective. */
galop_status_t comm_run_scaled(galop_comm_t *comm, collective_t *c, scaling_t *scaling);

/* The same on a GPU, where `scaling->out` is NULL if it needs scratch memory. */
galop_status_t comm_queue_scaled(galop_comm_t *comm, collective_t *c, scaling_t *scaling);

#endif
