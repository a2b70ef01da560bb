#include "symmetric/leases.h"

#include "base/common.h"
#include "device/device.h"

#include <search.h>
#include <stdatomic.h>
#include <stdlib.h>

/* A change is a lease's number above these flags. */
enum { NOW_DROPPED = 1, NOW_IDLE = 2, FLAG_BITS = 2 };

static int compare_numbers(const void *left, const void *right) {
  const lease_t *a = left, *b = right;
  return (a->number > b->number) - (a->number < b->number);
}

lease_t *lease_create(leases_t *leases, uint64_t number, galop_stream_t *stream) {
  lease_t *lease = malloc(sizeof *lease);
  if (!lease)
    return NULL;
  *lease = (lease_t){.number = number, .owner = leases};
  if (!tsearch(lease, &leases->by_number, compare_numbers)) {
    free(lease);
    return NULL;
  }
  lease->stream = galop_retain(stream);
  return lease;
}

static void free_lease(lease_t *lease) {
  galop_release(lease->passed);
  galop_release(lease->stream);
  free(lease);
}

void lease_destroy(lease_t *lease) {
  tdelete(lease, &lease->owner->by_number, compare_numbers);
  free_lease(lease);
}

void lease_drop(lease_t *lease) {
  stream_mark(lease->stream, &lease->passed); /* if it fails, is_idle tries again */
  lease_t *_Atomic *last = &lease->owner->last_dropped;
  lease_t *before = atomic_load(last);
  do
    lease->dropped_before = before;
  while (!atomic_compare_exchange_weak(last, &before, lease));
}

static bool is_idle(lease_t *lease, bool wait) {
  return stream_has_passed(lease->stream, &lease->passed, wait);
}

lease_t *leases_first_busy(leases_t *leases) {
  for (lease_t *lease = atomic_exchange(&leases->last_dropped, NULL); lease;
       lease = lease->dropped_before)
    LIST_INSERT_HEAD(&leases->busy, lease, busy);
  return LIST_FIRST(&leases->busy);
}

lease_report_t leases_report(lease_t **next, bool wait) {
  lease_report_t report = {0};
  for (; *next && report.count < LENGTH(report.changes); *next = LIST_NEXT(*next, busy)) {
    lease_t *lease = *next;
    unsigned flags =
        (lease->drop_reported ? 0 : NOW_DROPPED) | (is_idle(lease, wait) ? NOW_IDLE : 0);
    if (flags)
      report.changes[report.count++] = lease->number << FLAG_BITS | flags;
  }
  report.is_partial = *next != NULL;
  return report;
}

galop_status_t leases_count(leases_t *leases, uint64_t change, bool own, int ranks,
                            block_t **idle) {
  lease_t **node =
      tfind(&(lease_t){.number = change >> FLAG_BITS}, &leases->by_number, compare_numbers);
  if (!node)
    return GALOP_FAIL(GALOP_ERR_MISMATCH, "a rank dropped a symmetric buffer that another lacks");
  lease_t *lease = *node;
  *idle = NULL;
  if (change & NOW_DROPPED) {
    lease->drop_reported |= own;
    leases->awaited += ++lease->ranks_dropped == ranks;
  }
  if (!(change & NOW_IDLE))
    return GALOP_OK;
  if (own)
    LIST_REMOVE(lease, busy);
  if (++lease->ranks_idle == ranks) {
    leases->awaited--;
    *idle = lease->block;
    lease_destroy(lease);
  }
  return GALOP_OK;
}

static void await_and_free(void *lease) {
  is_idle(lease, true);
  free_lease(lease);
}

void leases_destroy(leases_t *leases) {
  tdestroy(leases->by_number, await_and_free);
}
