/* Ranks that meet by a token or through a store. */
#include "check.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
  char key[32], value[256];
} entries[32];
static int entry_count;

static galop_status_t set(void *context, const char *key, const void *value, size_t bytes) {
  pthread_mutex_lock(&lock);
  snprintf(entries[entry_count].key, sizeof entries->key, "%s", key);
  memcpy(entries[entry_count++].value, value, bytes);
  pthread_mutex_unlock(&lock);
  return GALOP_OK;
}

static galop_status_t get(void *context, const char *key, void *value, size_t bytes, bool *found) {
  pthread_mutex_lock(&lock);
  for (int i = 0; i < entry_count && !*found; i++)
    if ((*found = strcmp(entries[i].key, key) == 0))
      memcpy(value, entries[i].value, bytes);
  pthread_mutex_unlock(&lock);
  return GALOP_OK;
}

static galop_token_t token;

typedef struct rank {
  int number, size;
  double timeout;
  galop_status_t status;
  const char *error;
} rank_t;

static void *join(void *argument) {
  const rank_t *rank = argument;
  galop_store_t store = {sizeof store, NULL, set, get};
  galop_bootstrap_t *bootstrap;
  galop_comm_t *comm;
  int32_t x = rank->number + 1;
  assert_fails(strcmp(test_variant(), "token") == 0
                   ? galop_bootstrap_create_token(rank->number, rank->size, &token, rank->timeout,
                                                  &bootstrap)
                   : galop_bootstrap_create_store(rank->number, rank->size, &store, "job",
                                                  rank->timeout, &bootstrap),
               rank->status, rank->error ? rank->error : "");
  if (rank->status != GALOP_OK)
    return NULL;
  assert_ok(galop_comm_create(bootstrap, NULL, &comm));
  assert_ok(galop_comm_allreduce(comm, HOST(&x, GALOP_INT32, 1), HOST(&x, GALOP_INT32, 1),
                                 GALOP_SUM, NULL));
  assert_ok(x == 6 ? GALOP_OK : GALOP_ERR_FUNCTION);
  release_all(comm, bootstrap);
  return NULL;
}

static void run_ranks(rank_t *ranks, int count) {
  pthread_t threads[3];
  int descriptors = open_descriptors();
  assert_ok(galop_token_create(&token));
  for (int i = 0; i < count; i++)
    assert_int_equal(pthread_create(&threads[i], NULL, join, &ranks[i]), 0);
  for (int i = 0; i < count; i++)
    pthread_join(threads[i], NULL);
  assert_int_equal(open_descriptors(), descriptors);
}

TEST_ON(ranks_meet_in_any_order, "token store") {
  run_ranks((rank_t[]){{2, .size = 3}, {1, .size = 3}, {0, .size = 3}}, 3);
}

TEST_ON(an_absent_rank_is_named, "token store") {
  run_ranks(&(rank_t){0, 2, 0.1, GALOP_ERR_TIMEOUT, "rank 1 has not arrived after 0.1 s"}, 1);
  entry_count = 0;
  run_ranks(&(rank_t){1, 2, 0.1, GALOP_ERR_TIMEOUT, "rank 0 has not arrived after 0.1 s"}, 1);
}

TEST_ON(ranks_that_count_differently_are_told, "token") {
  run_ranks((rank_t[]){{0, 2, 0, GALOP_ERR_MISMATCH, "rank 1 counts 3 ranks"},
                       {1, 3, 0, GALOP_ERR_PEER_LOST, "rank 0 has ended or given up"}},
            2);
}

TEST_ON(a_used_prefix_is_refused, "store") {
  run_ranks(&(rank_t){0, 2, 0.01, GALOP_ERR_TIMEOUT, ""}, 1);
  run_ranks(&(rank_t){0, 2, 0, GALOP_ERR_ARGUMENT, "already used the prefix 'job'"}, 1);
}

TEST(other_bytes_are_no_token) {
  assert_fails(galop_bootstrap_create_token(0, 1, &token, 0, &(galop_bootstrap_t *){NULL}),
               GALOP_ERR_ARGUMENT, "no token");
}
