#include "group.h"

#include "error.h"

#include <stdlib.h>

typedef struct list {
  void *items;
  int count, capacity;
} list_t;

typedef struct group {
  int depth;
  ncclResult_t result; /* of the first call that was refused */
  list_t calls, creations;
} group_t;

static _Thread_local group_t open_group;

static galop_status_t append(list_t *list, const void *item, size_t bytes) {
  if (list->count == list->capacity) {
    int capacity = 2 * list->capacity + 4;
    void *items = reallocarray(list->items, (size_t)capacity, bytes);
    if (!items)
      return FAIL_MEMORY();
    list->items = items;
    list->capacity = capacity;
  }
  memcpy((char *)list->items + (size_t)list->count++ * bytes, item, bytes);
  return GALOP_OK;
}

static ncclResult_t refuse(galop_status_t status) {
  ncclResult_t result = to_result(status);
  if (open_group.depth > 0 && open_group.result == ncclSuccess)
    open_group.result = result;
  return result;
}

ncclResult_t group_add_call(galop_status_t status, const call_t *call) {
  if (status == GALOP_OK && open_group.depth == 0)
    status = calls_run(call, 1);
  else if (status == GALOP_OK &&
           (status = append(&open_group.calls, call, sizeof *call)) == GALOP_OK)
    return ncclSuccess;
  ncclResult_t result = refuse(status);
  comm_leave(call->comm);
  return result;
}

ncclResult_t group_add_creation(galop_status_t status, const creation_t *creation) {
  if (status == GALOP_OK && open_group.depth == 0)
    status = creations_run(creation, 1);
  else if (status == GALOP_OK &&
           (status = append(&open_group.creations, creation, sizeof *creation)) == GALOP_OK)
    return ncclSuccess;
  ncclResult_t result = refuse(status);
  if (result != ncclSuccess)
    creation_undo(creation);
  creation_clear(creation);
  return result;
}

static ncclResult_t end_group(bool runs) {
  if (open_group.depth == 0)
    return to_result(GALOP_FAIL(GALOP_ERR_STATE, "this thread has no group to end"));
  if (--open_group.depth > 0)
    return ncclSuccess;
  group_t group = open_group;
  open_group = (group_t){0};
  const call_t *calls = group.calls.items;
  const creation_t *creations = group.creations.items;
  if (runs && group.result == ncclSuccess)
    group.result = to_result(creations_run(creations, group.creations.count));
  if (runs && group.result == ncclSuccess)
    group.result = to_result(calls_run(calls, group.calls.count));
  for (int i = 0; i < group.calls.count; i++)
    comm_leave(calls[i].comm);
  for (int i = 0; i < group.creations.count; i++)
    creation_clear(&creations[i]);
  free(group.calls.items);
  free(group.creations.items);
  return group.result;
}

EXPORT(ncclGroupStart, void) {
  open_group.depth++;
  return ncclSuccess;
}

EXPORT(ncclGroupEnd, void) {
  return end_group(true);
}

/* It would end the group with an estimate of its time, in place of running it. */
EXPORT(ncclGroupSimulateEnd, void *estimate) {
  ncclResult_t result = end_group(false);
  return result ? result
                : to_result(GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "%s is not supported", __func__));
}
