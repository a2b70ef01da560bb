/* How the ranks of a communicator find each other. Each rank has its own handle, used by one
 * thread at a time. The ranks are threads or processes of one host, or the ranks of an MPI job.
 * What is made from a bootstrap retains it, and counts as a use of it. */
#ifndef GALOP_BOOTSTRAP_H
#define GALOP_BOOTSTRAP_H

#include <galop/value.h>

typedef struct galop_bootstrap galop_bootstrap_t;

#define GALOP_MAX_RANKS 1024
#define GALOP_MAX_HOST_RANKS 256

/* Gathers `bytes` from every rank into `recv`, in rank order, as MPI_Allgather does. */
typedef galop_status_t galop_all_gather_t(void *context, const void *send, size_t bytes,
                                          void *recv);

/* Fills `out` with `size` handles, one for each thread to take and release. `timeout` is how long
 * a wait may see no progress of the awaited rank, in seconds; 0 is the default of status.h. */
GALOP_API galop_status_t galop_bootstrap_create_threads(int size, double timeout,
                                                        galop_bootstrap_t **out);

/* Collective. Joins ranks of one host that already have a way to talk, such as torch.distributed.
 * `all_gather` is used only during this call. Processes must share a user and a PID namespace. */
GALOP_API galop_status_t galop_bootstrap_create(int rank, int size, galop_all_gather_t *all_gather,
                                                void *context, double timeout,
                                                galop_bootstrap_t **out);

/* Collective. Joins the ranks of an MPI communicator, on any number of hosts. `mpi_comm` points to
 * an MPI_Comm, which is duplicated. With NULL it is MPI_COMM_WORLD, and unless the program has
 * started MPI, Galop starts it and ends it at exit: by MPI_Abort if a rank is stuck.
 *
 * Galop calls MPI only from within calls on this bootstrap and on what is made from it. They count
 * as MPI calls under the program's thread level, and must all be released before MPI_Finalize. */
GALOP_API galop_status_t galop_bootstrap_create_mpi(const void *mpi_comm, double timeout,
                                                    galop_bootstrap_t **out);

GALOP_API int galop_bootstrap_rank(const galop_bootstrap_t *bootstrap);
GALOP_API int galop_bootstrap_size(const galop_bootstrap_t *bootstrap);

/* This rank's place among those of its host, as for choosing a GPU. */
GALOP_API int galop_bootstrap_local_rank(const galop_bootstrap_t *bootstrap);

/* How many of the ranks are on this one's host. */
GALOP_API int galop_bootstrap_local_size(const galop_bootstrap_t *bootstrap);

#endif
