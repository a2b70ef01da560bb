/* Communicators.
 *
 * All ranks call the same collectives in the same order, each from one thread at a time. On CPU
 * tensors a call returns when this rank's part is done. On CUDA tensors it waits on the host for
 * the other ranks' calls, and is queued on `stream`, behind the communicator's earlier work on any
 * stream whose wrapper is still held. Only galop_graph_begin may be capturing that stream.
 *
 * Tensors are dense. Where one has a part for each rank, the parts lie one after another in rank
 * order, and are equal unless `counts` gives the elements of each. Shapes that put the parts along
 * any axis but the first are refused; otherwise only dtypes and element counts matter.
 * All ranks pass counts, or none. In place means that the smaller tensor is this rank's part of the
 * larger, or that the two are the same; any other overlap is refused.
 *
 * Reductions combine in rank order, narrow floats in float32 with one rounding, so a result has the
 * same bits on every rank, at any size and offset, on CPU and GPU (NaN payloads aside). NCCL rounds
 * its own way; the "strict" back end keeps its arithmetic out.
 *
 * Any failure, a wrong argument included, aborts the communicator and all that share its bootstrap:
 * every rank's present and later calls fail with the first cause. A GPU collective that was
 * already queued and cannot finish fills its output with poison: NaN, the lowest signed integer, or
 * else all bits set. The rank's next call then fails, as galop_comm_sync does. */
#ifndef GALOP_COMM_H
#define GALOP_COMM_H

#include <galop/bootstrap.h>
#include <galop/tensor.h>

typedef struct galop_comm galop_comm_t;

/* Integers of 8 to 64 bits have all of these, and their sums and products wrap. float8 (but for
 * e8m0), float16, bfloat16, float32 and float64 have the first five. Complex numbers have sum, prod
 * and avg. Bools have all but avg: sum and max mean or, and prod and min mean and. */
typedef enum galop_reduction {
  GALOP_SUM = 0,
  GALOP_PROD = 1,
  GALOP_MIN = 2, /* a NaN wins */
  GALOP_MAX = 3, /* likewise */
  GALOP_AVG = 4, /* the sum divided by the rank count; for integers, exact and toward zero */
  GALOP_AND = 5, /* bit by bit, as are the next two */
  GALOP_OR = 6,
  GALOP_XOR = 7,
} galop_reduction_t;

typedef struct galop_comm_options {
  size_t struct_size;
  DLDevice device;     /* the GPU of this rank's tensors, if any; CPU tensors always work */
  const char *backend; /* "auto" by default, "strict", or one of "cuda", "nccl", "shm", "mpi" */
} galop_comm_options_t;

/* The name of back end number `index`, or NULL past the last. */
GALOP_API const char *galop_comm_backend_name(int index);

/* Succeeds if that back end can run on this host; otherwise says why not. */
GALOP_API galop_status_t galop_comm_backend_check(const char *name);

/* A function of the NCCL that the "nccl" back end uses, which is never Galop's own libnccl. */
GALOP_API galop_status_t galop_nccl_function(const char *name, void **out);

/* Collective. `options` may be NULL. Releasing a communicator is local. */
GALOP_API galop_status_t galop_comm_create(galop_bootstrap_t *bootstrap,
                                           const galop_comm_options_t *options, galop_comm_t **out);

/* Collective. Ranks of one colour form a communicator, ordered by key and then by rank.
 * A negative colour gives NULL. */
GALOP_API galop_status_t galop_comm_split(galop_comm_t *comm, int color, int key,
                                          galop_comm_t **out);

/* For NULL they are -1 and 0. */
GALOP_API int galop_comm_rank(const galop_comm_t *comm);
GALOP_API int galop_comm_size(const galop_comm_t *comm);

/* Lends the bootstrap of its ranks, as for a symmetric heap. */
GALOP_API galop_bootstrap_t *galop_comm_bootstrap(const galop_comm_t *comm);

/* The back end that serves small tensors on the communicator's device. Lent for good. */
GALOP_API const char *galop_comm_backend(const galop_comm_t *comm);

typedef struct galop_comm_choice {
  size_t struct_size;              /* set by the caller */
  const char *backend, *algorithm; /* lent for good */
  bool can_capture;                /* in a graph */
  char reason[640];                /* for people, with why any other back end cannot serve */
} galop_comm_choice_t;

/* Says how `operation`, such as "allreduce" or "send", would run on the communicator's device with
 * parts of `count` elements. `reduction` counts only if it reduces. Not collective, and the same on
 * every rank. A failure here aborts nothing. */
GALOP_API galop_status_t galop_comm_explain(const galop_comm_t *comm, const char *operation,
                                            DLDataType dtype, int64_t count,
                                            galop_reduction_t reduction,
                                            galop_comm_choice_t *choice);

/* Makes every rank's waits fail as cancelled, with `reason`. Any thread may call it. */
GALOP_API void galop_comm_abort(galop_comm_t *comm, const char *reason);

/* Waits for `stream`, or with NULL for the stream of the latest GPU collective, and reports any
 * failure of the queued collectives. Not collective. */
GALOP_API galop_status_t galop_comm_sync(galop_comm_t *comm, galop_stream_t *stream);

/* Returns once every rank's thread has called it. It does not wait for streams. */
GALOP_API galop_status_t galop_comm_barrier(galop_comm_t *comm);

GALOP_API galop_status_t galop_comm_allreduce(galop_comm_t *comm, const DLTensor *send,
                                              const DLTensor *recv, galop_reduction_t reduction,
                                              galop_stream_t *stream);

/* Adds the sum of all ranks' `send` to `residual`, and puts the RMSNorm of that in `out`, for rows
 * as long as `weight`: out = residual / sqrt(mean(residual^2) + epsilon) * weight. Small ones take
 * one kernel on a GPU, and the same bits come out anywhere. The tensors are float32, float16 or
 * bfloat16; only `weight` may differ from the rest. Each of those has one dimension, or ends in the
 * weight's. `out` may be `send`. */
GALOP_API galop_status_t galop_comm_allreduce_rms_norm(galop_comm_t *comm, const DLTensor *send,
                                                       const DLTensor *residual,
                                                       const DLTensor *weight, float epsilon,
                                                       const DLTensor *out, galop_stream_t *stream);

/* Only the root's `recv` is used; others may pass NULL. */
GALOP_API galop_status_t galop_comm_reduce(galop_comm_t *comm, const DLTensor *send,
                                           const DLTensor *recv, galop_reduction_t reduction,
                                           int root, galop_stream_t *stream);

/* Each rank receives the reduction of its part of `send`. */
GALOP_API galop_status_t galop_comm_reduce_scatter(galop_comm_t *comm, const DLTensor *send,
                                                   const DLTensor *recv, const int64_t *counts,
                                                   galop_reduction_t reduction,
                                                   galop_stream_t *stream);

GALOP_API galop_status_t galop_comm_allgather(galop_comm_t *comm, const DLTensor *send,
                                              const DLTensor *recv, const int64_t *counts,
                                              galop_stream_t *stream);

/* Only the root's `send` is used; others may pass NULL. */
GALOP_API galop_status_t galop_comm_broadcast(galop_comm_t *comm, const DLTensor *send,
                                              const DLTensor *recv, int root,
                                              galop_stream_t *stream);

/* Only the root's `send` is used; others may pass NULL. */
GALOP_API galop_status_t galop_comm_scatter(galop_comm_t *comm, const DLTensor *send,
                                            const DLTensor *recv, const int64_t *counts, int root,
                                            galop_stream_t *stream);

/* Only the root's `recv` is used; others may pass NULL. */
GALOP_API galop_status_t galop_comm_gather(galop_comm_t *comm, const DLTensor *send,
                                           const DLTensor *recv, const int64_t *counts, int root,
                                           galop_stream_t *stream);

/* Part j of rank i's `send` becomes part i of rank j's `recv`. Give both lists of counts or
 * neither; in place, they must be equal. */
GALOP_API galop_status_t galop_comm_all_to_all(galop_comm_t *comm, const DLTensor *send,
                                               const DLTensor *recv, const int64_t *send_counts,
                                               const int64_t *recv_counts, galop_stream_t *stream);

/* Between two ranks, in order. A send may return before its receive begins, or wait for it.
 * Both tensors are on CPUs or both on GPUs, and both calls are captured in graphs or neither. */
GALOP_API galop_status_t galop_comm_send(galop_comm_t *comm, const DLTensor *tensor, int to,
                                         galop_stream_t *stream);
GALOP_API galop_status_t galop_comm_recv(galop_comm_t *comm, const DLTensor *tensor, int from,
                                         galop_stream_t *stream);

#endif
