/* Finding the plug-in that fits this process's MPI. */
#ifndef GALOP_TRANSPORT_MPI_H
#define GALOP_TRANSPORT_MPI_H

#include "transport/ops.h"

/* Fails with what to install if no MPI can be used. */
galop_status_t mpi_check(void);

/* Collective. `comm` points to an MPI_Comm, or is NULL for all ranks of the job. */
galop_status_t mpi_open(const void *comm, int64_t timeout_ns, transport_t **out);

#endif
