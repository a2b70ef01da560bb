/* The table behind a communicator. Each has a host back end: shm, or cluster for several hosts. One
 * with a GPU has one or two more: cuda, nccl, or staged.
 *
 * What reaches `post` is checked and planned. It is one collective, or any number of transfers that
 * must advance together; a group gives each back end its collectives in order, and then all its
 * transfers at once. They have one stream, which already follows the communicator's earlier work.
 * `post` keeps no pointer into them, and is called by one thread at a time.
 *
 * On a GPU, `post` only queues work, and a request is done when an event after it is. On the host
 * it returns when the work is done, so a collective that was posted runs on a thread of the
 * communicator.
 *
 * Tags and any source are matched on the host, over the fragments that `host` moves. A GPU back end
 * sees only transfers with tag 0 and another rank named as the peer, and matches them in order. The
 * rest are copies between a rank's own tensors, or pass through the host. */
#ifndef GALOP_COMM_BACKEND_H
#define GALOP_COMM_BACKEND_H

#include "comm/collective.h"
#include "comm/matcher.h"

/* What only a host back end has. Its `post` takes no transfers. */
typedef struct host_ops {
  /* Returns once all ranks have called it with the same signature. */
  galop_status_t (*barrier)(void *state, const signature_t *signature);
  /* Before an uneven collective: checks that the ranks' counts fit, and settles `longest`. */
  galop_status_t (*agree_on_counts)(void *state, collective_t *collective);
  /* On one host. Hears of each GPU collective that is queued with no meeting, so that a peer that
   * has called one on the host in its place is told. */
  void (*note_queued)(void *state, const signature_t *signature);
  fragment_ops_t fragments;
} host_ops_t;

/* Only `name` and `post` are required, and on a GPU `algorithm`. `state` is the counted object from
 * `open`. */
typedef struct backend {
  const char *name;
  bool can_capture;
  bool stages;          /* it copies through the host, so all its transfers are matched there */
  bool checks_counts;   /* itself; in an all-to-all, `longest` is then only this rank's */
  bool needs_handshake; /* for its transfers; see handshake.h */
  /* Fails with the reason if this host cannot use it at all. */
  galop_status_t (*available)(void);
  /* Collective. If it cannot serve these ranks, it fails on all alike and aborts nothing: with
   * GALOP_ERR_MISMATCH if GPUs that have access to each other lose a test transfer. */
  galop_status_t (*open)(galop_comm_t *comm, void **state);
  /* The costly part of `open`, which may wait until a collective needs it. It fails likewise. */
  galop_status_t (*connect)(galop_comm_t *comm, void *state);
  bool (*is_connected)(const void *state);

  galop_status_t (*post)(galop_comm_t *comm, void *state, const collective_t *calls, int count);
  /* Whether a GPU's `post` may wait for another rank's. If a group spans communicators, such posts
   * run each on its communicator's thread, while the caller waits for them all. */
  bool (*post_waits)(const galop_comm_t *comm, const void *state, const collective_t *call);
  /* Runs before a graph of Galop's own that holds the communicator's work is launched. */
  galop_status_t (*before_replay)(galop_comm_t *comm, void *state, galop_stream_t *stream);
  /* Takes a step, without waiting, of a GPU transfer that was posted alone and whose stream has
   * reached the post. `scratch` is zero at first, and lasts for the transfer. It is called until
   * `*done`, by any thread but one at a time, maybe while `post` runs, and only for the oldest
   * transfer of each peer and direction; no `post` has one of those meanwhile. If it is NULL, such
   * transfers go to `post`, or with `needs_handshake` through the host. */
  galop_status_t (*advance)(galop_comm_t *comm, void *state, const collective_t *call,
                            uint64_t scratch[2], bool *done);
  /* Whether `peer` has called a send for which no receive has been called here. With `advance`, it
   * allows a receive from any source with tag 0. */
  bool (*has_send_from)(galop_comm_t *comm, void *state, int peer);
  /* Reports what went wrong in queued work. Any thread may call it. */
  galop_status_t (*progress)(galop_comm_t *comm, void *state);
  /* Stops queued work, once bootstrap_has_failed. From any thread, any number of times. */
  void (*abort)(galop_comm_t *comm, void *state);
  /* Undoes whatever was abandoned. Every rank calls it, while none is in a call and the rank's
   * streams are idle. */
  galop_status_t (*reset)(galop_comm_t *comm, void *state);
  /* Collective, once all ranks have reset. */
  galop_status_t (*resume)(galop_comm_t *comm, void *state);

  /* Whether `post` can do that allreduce's `norm` too. Ranks need not agree. */
  bool (*fuses)(const galop_comm_t *comm, const collective_t *collective);
  /* How `post` would do it. Only the signature, `reduces` and `longest` are set. */
  const char *(*algorithm)(const galop_comm_t *comm, const collective_t *collective);
  const host_ops_t *host;
} backend_t;

extern const backend_t shm_backend, cluster_backend; /* for host tensors */
extern const backend_t staged_backend; /* carries GPU tensors through the host, and so blocks */
extern const backend_t mpi_backend;    /* the same, for ranks on any hosts */
extern const backend_t ucx_backend;
extern const backend_t cuda_backend;
extern const backend_t nccl_backend;

/* Whether NCCL's own arithmetic has that reduction as Galop defines it, rounding aside. */
static inline bool nccl_can_reduce(const signature_t *signature) {
  if (signature->flags & SIGNATURE_UNEVEN || signature->reduction > GALOP_AVG)
    return false;
  if (signature->dtype.code == kDLFloat || signature->dtype.code == kDLBfloat)
    return signature->reduction != GALOP_MIN && signature->reduction != GALOP_MAX; /* NaNs lose */
  return (signature->dtype.code == kDLInt || signature->dtype.code == kDLUInt) &&
         signature->dtype.bits != 16 && signature->reduction != GALOP_AVG;
}

#endif
