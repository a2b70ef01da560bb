/* Meeting through a key-value store. Each all-gather has a key for every rank. */
#include "base/sized.h"
#include "bootstrap/internal.h"

#include <stdio.h>

enum { LONGEST_PREFIX = 1000 };

typedef struct rendezvous {
  galop_store_t store;
  const char *prefix;
  int rank, size, round;
  int64_t timeout_ns;
} rendezvous_t;

typedef struct store_key {
  char text[LONGEST_PREFIX + 32];
} store_key_t;

static store_key_t key_of(const rendezvous_t *self, int rank) {
  store_key_t key;
  snprintf(key.text, sizeof key.text, "%s/%d/%d", self->prefix, self->round, rank);
  return key;
}

static galop_status_t await_value(const rendezvous_t *self, int rank, stopwatch_t *waited,
                                  void *value, size_t bytes) {
  for (;; nanosleep(&(struct timespec){.tv_nsec = 2 * MILLISECOND}, NULL)) {
    bool found = false;
    GALOP_TRY(self->store.get(self->store.context, key_of(self, rank).text, value, bytes, &found));
    if (found)
      return GALOP_OK;
    GALOP_TRY(wait_check_cancelled());
    if (stopwatch_read(waited) > self->timeout_ns)
      return fail_absent(rank, self->timeout_ns);
  }
}

static galop_status_t all_gather(void *context, const void *send, size_t bytes, void *recv) {
  rendezvous_t *self = context;
  stopwatch_t waited = {0};
  self->round++;
  GALOP_TRY(self->store.set(self->store.context, key_of(self, self->rank).text, send, bytes));
  for (int rank = 0; rank < self->size; rank++)
    GALOP_TRY(await_value(self, rank, &waited, (char *)recv + (size_t)rank * bytes, bytes));
  return GALOP_OK;
}

galop_status_t galop_bootstrap_create_store(int rank, int size, const galop_store_t *store,
                                            const char *prefix, double timeout,
                                            galop_bootstrap_t **out) {
  rendezvous_t self = {.prefix = prefix, .rank = rank, .size = size};
  GALOP_TRY(sized_struct_read(&self.store, sizeof self.store, store));
  REQUIRE(self.store.set && self.store.get && prefix && strlen(prefix) <= LONGEST_PREFIX);
  GALOP_TRY(timeout_to_ns(timeout, &self.timeout_ns));
  bool is_used = false;
  self.round = 1;
  GALOP_TRY(store->get(store->context, key_of(&self, rank).text, &(hello_t){0}, sizeof(hello_t),
                       &is_used));
  if (is_used)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "a rank %d has already used the prefix '%s'", rank,
                      prefix);
  self.round = 0;
  return bootstrap_introduce(rank, size, all_gather, &self, true, timeout, out);
}
