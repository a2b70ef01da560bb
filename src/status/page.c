#include "status/page.h"

#include "base/hash.h"
#include "base/host.h"
#include "base/log.h"

#include <unistd.h>

void status_page_init(status_page_t *page, int size, bool supervised) {
  atomic_init(&page->failed_at, NO_FAILURE);
  page->identity =
      hash_mix(hash_mix((uint64_t)clock_ns(), (uint64_t)getpid()), (uintptr_t)page) | 1;
  page->size = size;
  page->supervised = supervised;
}

label_t status_page_activity(const status_page_t *page, int rank) {
  label_t label;
  for (size_t i = 0; i < LENGTH(label.words); i++)
    label.words[i] = atomic_load_explicit(&page->ranks[rank].activity[i], memory_order_relaxed);
  label.text[sizeof label.text - 1] = 0;
  return label;
}

const char *status_page_diagnose(const status_page_t *page, int rank) {
  const rank_status_t *member = &page->ranks[rank];
  pid_t pid = atomic_load(&member->pid);
  if (pid && process_state(pid) == PROCESS_STOPPED)
    return "its process is stopped";
  int64_t asked_at_ns = atomic_load(&member->asked_at_ns);
  bool silent = asked_at_ns && !atomic_load(&member->answered) &&
                clock_ns() - asked_at_ns > 200 * MILLISECOND;
  return silent ? "it does not answer" : NULL;
}

static void lower_failed_at(status_page_t *page, uint64_t position) {
  uint64_t known = atomic_load(&page->failed_at);
  while (position < known && !atomic_compare_exchange_weak(&page->failed_at, &known, position))
    continue;
  for (int rank = 0; rank < page->size; rank++)
    eventcount_wake(&page->ranks[rank].wakeup);
}

/* With a NULL `activity`, takes the rank's present one. */
static void record(status_page_t *page, failure_t *failure, int rank, uint64_t position,
                   galop_status_t status, const char *message, const label_t *activity) {
  label_t label = activity    ? *activity
                  : rank >= 0 ? status_page_activity(page, rank)
                              : (label_t){""};
  if (failure_record(failure, rank, position, status, message, label))
    lower_failed_at(page, position);
}

void status_page_raise(status_page_t *page, int rank, uint64_t position, galop_status_t status,
                       const char *message) {
  if (status_page_failed_by(page, position))
    return;
  log_line(LOG_ERROR, "rank %d: %s", rank, message);
  record(page, &page->ranks[rank].failure, rank, position, status, message, NULL);
}

void status_page_raise_because(status_page_t *page, int rank, uint64_t position,
                               const failure_t *cause) {
  if (!status_page_failed_by(page, position))
    record(page, &page->ranks[rank].failure, cause->rank, position, cause->status, cause->message,
           &cause->activity);
}

void status_page_raise_outside(status_page_t *page, int rank, galop_status_t status,
                               const char *message) {
  record(page, &page->outside, rank, 0, status, message, NULL);
}

void status_page_raise_death(status_page_t *page, int rank, const char *message) {
  if (!status_page_has_death(page))
    log_line(LOG_ERROR, "%s", message);
  record(page, &page->death, rank, 0, GALOP_ERR_PEER_LOST, message, NULL);
}

const failure_t *status_page_cause(const status_page_t *page) {
  if (status_page_has_death(page))
    return &page->death;
  const failure_t *first = NULL;
  for (int rank = 0; rank < page->size; rank++) {
    const failure_t *failure = &page->ranks[rank].failure;
    if (atomic_load(&failure->written) && (!first || failure->position < first->position))
      first = failure;
  }
  /* Nothing is noted after an outside failure, so whatever is noted came before it. */
  return first || !atomic_load(&page->outside.written) ? first : &page->outside;
}

static void forget(failure_t *failure) {
  atomic_store(&failure->written, 0);
  atomic_store(&failure->claimed, 0);
}

void status_page_clear(status_page_t *page) {
  for (int rank = 0; rank < page->size; rank++)
    forget(&page->ranks[rank].failure);
  forget(&page->outside);
  atomic_store(&page->failed_at, NO_FAILURE);
  if (status_page_has_death(page) || atomic_load(&page->outside.written))
    lower_failed_at(page, 0); /* raised meanwhile */
}

void status_page_forget_rank(status_page_t *page, int rank) {
  rank_status_t *status = &page->ranks[rank];
  atomic_store(&status->position, 0);
  atomic_store(&status->awaited, 0);
  atomic_store(&status->waited_at_ns, 0);
  atomic_store(&status->pid, 0);
  atomic_store(&status->asked_at_ns, 0);
  atomic_store(&status->left, false);
  atomic_store(&status->is_lost, false);
  status_page_set_activity(page, rank, &(label_t){""});
  forget(&page->death);
}
