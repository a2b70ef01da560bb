/* What the parts of the conformance module share. */
#ifndef GALOP_TESTS_CONFORMANCE_H
#define GALOP_TESTS_CONFORMANCE_H

#include <galop/galop.h>

#include <string.h>

/* Whether NCCL would do that arithmetic. */
static inline bool rounds_its_own_way(galop_comm_t *comm, const char *operation, DLDataType dtype,
                                      int64_t count, galop_reduction_t reduction) {
  galop_comm_choice_t choice = {.struct_size = sizeof choice};
  return galop_comm_explain(comm, operation, dtype, count, reduction, &choice) == GALOP_OK &&
         strcmp(choice.algorithm, "NCCL's own") == 0;
}

/* Collective over all workers. Gives NULL if they cannot address each other's memory. */
static inline galop_status_t make_symmetric(const galop_worker_t *worker, size_t bytes,
                                            galop_symmetric_t **out) {
  galop_symmetric_heap_t *heap;
  *out = NULL;
  if (strcmp(galop_comm_backend(worker->world), "cuda") != 0)
    return GALOP_OK;
  GALOP_TRY(
      galop_symmetric_heap_create(galop_comm_bootstrap(worker->world), worker->device, &heap));
  galop_status_t status = galop_symmetric_alloc(heap, bytes, worker->stream, out);
  galop_release(heap);
  return status;
}

galop_status_t try_norms(const galop_worker_t *worker, galop_comm_t *comm, uint64_t seed);

/* replay(rounds): launches a graph of every kind of collective, with new inputs and a late rank. */
galop_callback_t replay_collectives;

/* posted(): requests, tags, groups and subsets, on up to 8 workers. */
galop_callback_t try_posting;

/* leave_posted(): posts operations that nothing will complete. */
galop_callback_t leave_posted;

#endif
