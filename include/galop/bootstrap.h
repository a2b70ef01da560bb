/* How the ranks of a communicator find each other. Each rank has its own handle, used by one
 * thread at a time. The ranks are threads of one process, or processes on any hosts.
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

/* Collective. Joins ranks that already have a way to talk, such as torch.distributed. `all_gather`
 * is used only during this call. Processes of one host and PID namespace must share a user.
 *
 * Ranks on several hosts talk through UCX, on the interfaces in $UCX_NET_DEVICES or else the one
 * that leads to $MASTER_ADDR. They gather the keys that admit a message, so whoever can read what
 * they gather can send to them. */
GALOP_API galop_status_t galop_bootstrap_create(int rank, int size, galop_all_gather_t *all_gather,
                                                void *context, double timeout,
                                                galop_bootstrap_t **out);

/* A key-value store that all ranks can reach. Each key is set once. */
typedef struct galop_store {
  size_t struct_size;
  void *context;
  galop_status_t (*set)(void *context, const char *key, const void *value, size_t bytes);
  /* Does not wait: if the key is not there yet, it succeeds and leaves `*found` false. */
  galop_status_t (*get)(void *context, const char *key, void *value, size_t bytes, bool *found);
} galop_store_t;

/* Collective. As galop_bootstrap_create, through keys that begin with `prefix`, which must be new
 * to the store. `timeout` also bounds the wait for the ranks to come. */
GALOP_API galop_status_t galop_bootstrap_create_store(int rank, int size,
                                                      const galop_store_t *store,
                                                      const char *prefix, double timeout,
                                                      galop_bootstrap_t **out);

/* Names a set of ranks that have yet to meet. It is plain bytes, to be passed by any means. */
typedef struct galop_token {
  char bytes[64];
} galop_token_t;

/* Any process may make one. It holds no resources, and its maker need not be a rank or live on. */
GALOP_API galop_status_t galop_token_create(galop_token_t *out);

/* Collective. The same for the ranks that give one token. They must share a network namespace. */
GALOP_API galop_status_t galop_bootstrap_create_token(int rank, int size,
                                                      const galop_token_t *token, double timeout,
                                                      galop_bootstrap_t **out);

/* Collective. Joins the ranks of an MPI communicator, on any number of hosts. `mpi_comm` points to
 * an MPI_Comm, which is duplicated. With NULL it is MPI_COMM_WORLD, and unless the program has
 * started MPI, Galop starts it and ends it at exit: by MPI_Abort if a rank is stuck.
 *
 * Galop calls MPI only from within calls on this bootstrap and on what is made from it. They count
 * as MPI calls under the program's thread level, and must all be released before MPI_Finalize.
 * A request counts as one call on another thread, until it is done. */
GALOP_API galop_status_t galop_bootstrap_create_mpi(const void *mpi_comm, double timeout,
                                                    galop_bootstrap_t **out);

GALOP_API int galop_bootstrap_rank(const galop_bootstrap_t *bootstrap);
GALOP_API int galop_bootstrap_size(const galop_bootstrap_t *bootstrap);

/* This rank's place among those of its host, as for choosing a GPU. */
GALOP_API int galop_bootstrap_local_rank(const galop_bootstrap_t *bootstrap);

/* How many of the ranks are on this one's host. */
GALOP_API int galop_bootstrap_local_size(const galop_bootstrap_t *bootstrap);

#endif
