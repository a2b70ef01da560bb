/* The table behind a communicator's GPU tensors. Host tensors always go through shm or a cluster,
 * which back ends also use to meet on the host. */
#ifndef GALOP_COMM_BACKEND_H
#define GALOP_COMM_BACKEND_H

#include "comm/collective.h"

/* All but `name`, `run` and `algorithm` are optional. `state` is the counted object from `open`. */
typedef struct backend {
  const char *name;
  bool can_capture;
  /* Fails with the reason if this host cannot use it at all. */
  galop_status_t (*available)(void);
  /* Collective. If it cannot serve these ranks, it fails on all alike and aborts nothing: with
   * GALOP_ERR_MISMATCH if GPUs that have access to each other lose a test transfer.
   * `seed` is what `split` gave, or NULL. */
  galop_status_t (*open)(galop_comm_t *comm, void *seed, void **state);
  /* Collective, as galop_comm_split. Gives a counted object. */
  galop_status_t (*split)(galop_comm_t *comm, void *state, int color, int key, void **seed);
  /* Any operation, once the ranks' counts are known to fit. */
  galop_status_t (*run)(galop_comm_t *comm, void *state, const collective_t *collective);
  /* Whether `run` can do that allreduce's `norm` too. Ranks need not agree. */
  bool (*fuses)(const galop_comm_t *comm, const collective_t *collective);
  /* How `run` would do it. Only the signature, `reduces` and `longest` are set. */
  const char *(*algorithm)(const galop_comm_t *comm, const collective_t *collective);
  /* Reports what went wrong in queued work, and stops that work if it cannot finish. */
  galop_status_t (*poll)(galop_comm_t *comm, void *state);
  /* As shm_reset; the rank's streams are idle. */
  galop_status_t (*reset)(galop_comm_t *comm, void *state);
  /* Collective, once all ranks have reset. */
  galop_status_t (*resume)(galop_comm_t *comm, void *state);
} backend_t;

extern const backend_t staged_backend; /* carries GPU tensors through the host, and so blocks */
extern const backend_t mpi_backend;    /* the same, for ranks on any hosts */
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
