/* Each allocation and system call of each rank fails in turn. Every rank must learn the cause. */
#include "sweep.h"

#include <pthread.h>
#include <string.h>

enum { RANKS = 3, TIMEOUT = 10 };

typedef struct rank {
  int number;
  pthread_t thread;
  galop_bootstrap_t *bootstrap;
  galop_comm_t *world, *part;
  galop_symmetric_heap_t *heap;
  galop_symmetric_t *buffer;
  galop_tensor_t *tensor;
} rank_t;

static pthread_barrier_t barrier;

static galop_status_t all_gather(void *context, const void *send, size_t bytes, void *recv) {
  static const void *parts[RANKS];
  parts[((rank_t *)context)->number] = send;
  pthread_barrier_wait(&barrier);
  for (size_t peer = 0; peer < RANKS; peer++)
    memcpy((char *)recv + peer * bytes, parts[peer], bytes);
  pthread_barrier_wait(&barrier);
  return GALOP_OK;
}

/* Often enough to try reading the peer's memory, which both or neither must have found possible. */
static galop_status_t broadcast_often(const rank_t *rank) {
  enum { BYTES = 256 << 10 };
  static uint8_t data[RANKS][BYTES];
  uint8_t *own = data[rank->number];
  const DLTensor *x = HOST(own, GALOP_UINT8, BYTES);
  for (uint8_t round = 1; round < 6; round++) {
    own[BYTES - 1] = rank->number == 1 ? round : 0;
    GALOP_TRY(galop_comm_broadcast(rank->part, x, x, 0, NULL));
    EXPECT(own[BYTES - 1] == round);
  }
  return GALOP_OK;
}

static galop_status_t set_up(rank_t *rank) {
  if (!rank->bootstrap) /* the rest is the same for both kinds */
    return galop_bootstrap_create(rank->number, RANKS, all_gather, rank, TIMEOUT, &rank->bootstrap);
  GALOP_TRY(galop_comm_create(rank->bootstrap, NULL, &rank->world));
  GALOP_TRY(galop_comm_split(rank->world, rank->number ? 1 : -1, 0, &rank->part));
  if (rank->part)
    GALOP_TRY(broadcast_often(rank));
  GALOP_TRY(galop_symmetric_heap_create(galop_comm_bootstrap(rank->world), CPU, &rank->heap));
  GALOP_TRY(galop_symmetric_alloc(rank->heap, 64, NULL, &rank->buffer));
  *(int *)rank->buffer->data[(rank->number + 1) % RANKS] = rank->number;
  GALOP_TRY(galop_comm_barrier(rank->world));
  EXPECT(*(int *)rank->buffer->data[rank->number] == (rank->number + RANKS - 1) % RANKS);
  galop_release(rank->buffer);
  rank->buffer = NULL;
  GALOP_TRY(galop_symmetric_tensor_create(rank->heap, GALOP_INT32, 0, NULL, NULL, &rank->tensor));
  return galop_symmetric_heap_clear(rank->heap);
}

static void *run_rank(void *context) {
  rank_t *rank = context;
  judge(set_up(rank));
  release_all(rank->tensor, rank->buffer, rank->heap, rank->part, rank->world, rank->bootstrap);
  return NULL;
}

static galop_status_t run_ranks(void) {
  galop_bootstrap_t *bootstraps[RANKS] = {0};
  rank_t ranks[RANKS];
  if (strcmp(test_variant(), "threads") == 0)
    GALOP_TRY(galop_bootstrap_create_threads(RANKS, TIMEOUT, bootstraps));
  faults_spare_thread = true;
  for (int i = 0; i < RANKS; i++) {
    ranks[i] = (rank_t){.number = i, .bootstrap = bootstraps[i]};
    EXPECT(pthread_create(&ranks[i].thread, NULL, run_rank, &ranks[i]) == 0);
  }
  for (int i = 0; i < RANKS; i++)
    pthread_join(ranks[i].thread, NULL);
  faults_spare_thread = false;
  return GALOP_OK;
}

TEST_ON(bootstraps_communicators_and_symmetric_memory, "threads callback") {
  assert_int_equal(pthread_barrier_init(&barrier, NULL, RANKS), 0);
  sweep(run_ranks);
}

static galop_status_t post_a_group(galop_comm_t **comms, galop_request_t **request) {
  static int32_t x[2][3];
  galop_op_t ops[2][4];
  DLTensor tensors[2][3];
  for (int rank = 0; rank < 2; rank++) {
    DLTensor *own = tensors[rank];
    for (int i = 0; i < 3; i++) {
      x[rank][i] = rank + 1;
      own[i] = (DLTensor){&x[rank][i], CPU, .dtype = GALOP_INT32};
    }
    size_t size = sizeof **ops;
    ops[rank][0] =
        (galop_op_t){size, comms[rank], GALOP_OP_SEND, .send = own, .root = !rank, .tag = 1};
    ops[rank][1] = (galop_op_t){size, comms[rank], GALOP_OP_SEND, .send = own, .root = !rank};
    ops[rank][2] = (galop_op_t){size, comms[rank], GALOP_OP_RECV, .recv = own + 1, .root = !rank};
    ops[rank][3] =
        (galop_op_t){size, comms[rank], GALOP_OP_ALLREDUCE, .send = own + 2, .recv = own + 2};
  }
  GALOP_TRY(galop_comm_post(*ops, 8, TIMEOUT, request));
  GALOP_TRY(galop_request_wait(*request));
  EXPECT(x[0][1] == 2 && x[1][1] == 1 && x[0][2] == 3 && x[1][2] == 3);
  return GALOP_OK;
}

static galop_status_t post_on_two_ranks(void) {
  galop_comm_t *comms[2];
  galop_request_t *request = NULL;
  GALOP_TRY(galop_comm_create_all(2, NULL, NULL, TIMEOUT, comms));
  judge(post_a_group(comms, &request));
  release_all(request, comms[0], comms[1]);
  return GALOP_OK;
}

TEST(posted_operations) {
  sweep(post_on_two_ranks);
}
