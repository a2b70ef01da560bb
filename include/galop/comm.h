/* Communicators.
 *
 * All ranks call the same collectives of a communicator in the same order, each from one thread at
 * a time. Communicators are independent: ranks may use them from any threads, and post to them in
 * different orders. On CPU tensors a call returns when this rank's part is done. On CUDA tensors it
 * is queued on `stream`, behind the communicator's earlier work on any stream, and anyone's
 * graph may capture it. Threads of one process, and NCCL's ranks, first wait on the host for their
 * peers' calls. galop_comm_post starts any operations without waiting for them.
 *
 * Tensors are dense. Where one has a part for each rank, the parts lie one after another in rank
 * order, and are equal unless `counts` gives the elements of each. Shapes that put the parts along
 * any axis but the first are refused; otherwise only dtypes and element counts matter.
 * All ranks pass counts, or none. In place means that the smaller tensor is this rank's part of the
 * larger, or that the two are the same; any other overlap is refused.
 *
 * Reductions combine in rank order, half types in float32 with one rounding, so a result has the
 * same bits on every rank, at any size and offset, on CPU and GPU (NaN payloads aside). NCCL rounds
 * its own way; the "strict" back end keeps its arithmetic out.
 *
 * Any failure, a wrong argument included, aborts the communicator: every rank's present and later
 * calls on it fail with the first cause. Other communicators go on, except among a session's
 * workers, where all fail and recover together. A GPU collective that was already queued and cannot
 * finish fills its output with poison: NaN, the lowest signed integer, or else all bits set. The
 * rank's next call then fails, as galop_comm_sync does. */
#ifndef GALOP_COMM_H
#define GALOP_COMM_H

#include <galop/bootstrap.h>
#include <galop/tensor.h>

typedef struct galop_comm galop_comm_t;
typedef struct galop_request galop_request_t;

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

/* Collective. `options` may be NULL. Releasing a communicator is local. Once its requests are
 * released too, it cancels what is still posted on the host, and waits for running callbacks. */
GALOP_API galop_status_t galop_comm_create(galop_bootstrap_t *bootstrap,
                                           const galop_comm_options_t *options, galop_comm_t **out);

/* Makes all `size` ranks of a communicator in this process, as for one thread that drives them.
 * Rank r is on `devices[r]`, or with NULL on the CPU. `backend` is as in the options, and `timeout`
 * as for a bootstrap. */
GALOP_API galop_status_t galop_comm_create_all(int size, const DLDevice *devices,
                                               const char *backend, double timeout,
                                               galop_comm_t **out);

/* Collective. Ranks of one colour form a communicator, ordered by key and then by rank.
 * A negative colour gives NULL. */
GALOP_API galop_status_t galop_comm_split(galop_comm_t *comm, int color, int key,
                                          galop_comm_t **out);

/* A communicator of the listed ranks of `comm`, in that order. Only they call it, with the same
 * list. Outside a session it works on an aborted communicator too, which is how the survivors of a
 * death go on, and its failure leaves `comm` as it was. */
GALOP_API galop_status_t galop_comm_subset(galop_comm_t *comm, const int *ranks, int count,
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

/* Fails with the first cause if the communicator is aborted. Any thread may call it. */
GALOP_API galop_status_t galop_comm_status(galop_comm_t *comm);

/* Whether that rank is known to have died or released the communicator. Over UCX it is asked, and
 * is lost if it stays silent for 5 s or the timeout, whichever is less. The others are asked
 * meanwhile, so a loop over all waits that long only once. Any thread may call it. */
GALOP_API bool galop_comm_rank_is_lost(const galop_comm_t *comm, int rank);

/* Waits for `stream`, or with NULL for the communicator's latest GPU work, and reports any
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

/* Transfers, with tag 0. Those between two ranks that have one tag are received in order, each by a
 * tensor of the same dtype and count. A send may return before its receive begins, or wait for it.
 * Both tensors are on CPUs or both on GPUs, and both calls are captured in graphs or neither. */
GALOP_API galop_status_t galop_comm_send(galop_comm_t *comm, const DLTensor *tensor, int to,
                                         galop_stream_t *stream);
GALOP_API galop_status_t galop_comm_recv(galop_comm_t *comm, const DLTensor *tensor, int from,
                                         galop_stream_t *stream);

#define GALOP_ROW_BYTES 16

/* Reduces the rows of a matrix into `to`, with the bits that ranks holding one each would get. It
 * is for those who move the data themselves. Each row begins at a multiple of GALOP_ROW_BYTES, and
 * its memory lasts to the next. A GPU's first call, even with empty rows, waits for running
 * kernels. */
GALOP_API galop_status_t galop_reduce_rows(const DLTensor *to, const DLTensor *rows,
                                           galop_reduction_t reduction, galop_stream_t *stream);

typedef enum galop_op_kind {
  GALOP_OP_BARRIER = 0,
  GALOP_OP_ALLREDUCE = 1,
  GALOP_OP_REDUCE = 2,
  GALOP_OP_REDUCE_SCATTER = 3,
  GALOP_OP_ALLGATHER = 4,
  GALOP_OP_BROADCAST = 5,
  GALOP_OP_SCATTER = 6,
  GALOP_OP_GATHER = 7,
  GALOP_OP_ALL_TO_ALL = 8,
  GALOP_OP_SEND = 9,
  GALOP_OP_RECV = 10,
} galop_op_kind_t;

#define GALOP_ANY_SOURCE (-1)

/* The arguments of one of the calls above. Leave 0 in those that it does not take. */
typedef struct galop_op {
  size_t struct_size;
  galop_comm_t *comm;
  galop_op_kind_t kind;
  galop_reduction_t reduction;
  const DLTensor *send, *recv;
  galop_stream_t *stream;
  int root;                   /* or a transfer's peer: any rank, this one too, or any source */
  int tag;                    /* of a transfer; not negative */
  const int64_t *counts;      /* in an all-to-all, those of `send` */
  const int64_t *recv_counts; /* all-to-all only */
  const DLTensor *residual, *weight; /* make an allreduce an allreduce_rms_norm, with `recv` out */
  float epsilon;
  /* One element that multiplies this rank's `send` before it is reduced, as in a premultiplied sum.
   * It is of any real floating-point type, or for integers of theirs or int64. On the host it is
   * read in the call; on the tensors' GPU, when the stream gets there. */
  const DLTensor *scale;
} galop_op_t;

/* Starts a group of `count` operations, and gives one request for them all. Work on the host then
 * advances on threads of the communicator. With a NULL `out`, it returns when the calls above
 * would. The tensors' memory must last until the request is done; nothing else that `ops` points to
 * is used after the call.
 *
 * A communicator's collectives run in the order in which they were posted or called, and all its
 * posted transfers advance together, at any size. A group may span communicators, and ranks of one.
 * A wrong argument starts nothing, and aborts all the group's communicators.
 *
 * With a `timeout` of 0, the communicator's deadline holds. Otherwise the request must be done in
 * that many seconds, or its communicators are aborted; INFINITY sets no deadline.
 *
 * GPU work is queued on its stream, so later work there may use the results at once. The exception
 * is a transfer that is posted alone for a request, or that has a tag other than 0: it follows the
 * stream's earlier work, but is complete only when its request is. On a GPU, one with such a tag
 * passes through the host and cannot be captured, and only those can be from any source.
 * In a capture, `out` must be NULL. */
GALOP_API galop_status_t galop_comm_post(const galop_op_t *ops, int count, double timeout,
                                         galop_request_t **out);

/* Any thread may use a request. Releasing one does not cancel it. Both of these give its failure,
 * which makes it done: Galop then no longer touches its tensors on the host. */
GALOP_API galop_status_t galop_request_test(galop_request_t *request, bool *done);
GALOP_API galop_status_t galop_request_wait(galop_request_t *request);

/* Has `callback` run once, when the request is done, even if it has been released by then. It runs
 * on the thread that finds that out, which may be this one, with any failure's message in
 * galop_error_message. It must not wait for a request or a rank. A request takes one callback. */
GALOP_API galop_status_t galop_request_on_done(galop_request_t *request,
                                               void (*callback)(void *context,
                                                                galop_status_t status),
                                               void *context);

/* Once it is done, the rank that its first receive came from. Otherwise -1. */
GALOP_API int galop_request_source(const galop_request_t *request);

#endif
