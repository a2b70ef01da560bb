/* mpiexec -n RANKS collectives NAME...: Galop's collectives against this MPI's, in
 * the same processes and on the same float32 buffers. Galop crosses hosts by UCX.
 * Built with DEEPSPEED, its peer is DeepSpeed's allreduce instead, in place and in bfloat16 too.
 *
 * Unchanged buffers would flatter whoever reads a peer's memory directly. So the input is rewritten
 * before every call and the output checked after it, and the time of a batch with no calls is
 * subtracted. Roots rotate, so that no rank runs ahead. A size is that of the larger tensor. */
#include "deepspeed.h"
#include "samples.h"

#include <mpi.h>

#include <string.h>
#include <unistd.h>

#ifndef DEEPSPEED
#define DEEPSPEED false
#endif

enum {
  ALLREDUCE,
  REDUCE,
  REDUCE_SCATTER,
  ALLGATHER,
  BROADCAST,
  SCATTER,
  GATHER,
  ALL_TO_ALL,
  SEND_RECV,
  BARRIER,
  OPERATIONS
};
enum { NOBODY = SIDES, MOST_BYTES = 64 << 20 };

static const char *const names[] = {"allreduce", "reduce",  "reduce_scatter", "allgather",
                                    "broadcast", "scatter", "gather",         "all_to_all",
                                    "send_recv", "barrier"};

typedef struct trial {
  galop_comm_t *comm;
  int rank, size, operation;
  bool is_bfloat16;
  int part;                   /* elements */
  int send_parts, recv_parts; /* in each tensor */
  float *send, *recv;
  int64_t send_count, recv_count;
  DLTensor send_tensor, recv_tensor;
  unsigned calls;
} trial_t;

static void call_galop(const trial_t *t, int root) {
  const DLTensor *send = &t->send_tensor, *recv = &t->recv_tensor;
  galop_comm_t *c = t->comm;
  switch (t->operation) {
  case ALLREDUCE: MUST(galop_comm_allreduce(c, send, recv, GALOP_SUM, NULL)); break;
  case REDUCE: MUST(galop_comm_reduce(c, send, recv, GALOP_SUM, root, NULL)); break;
  case REDUCE_SCATTER: MUST(galop_comm_reduce_scatter(c, send, recv, NULL, GALOP_SUM, NULL)); break;
  case ALLGATHER: MUST(galop_comm_allgather(c, send, recv, NULL, NULL)); break;
  case BROADCAST:
    MUST(galop_comm_broadcast(c, send, t->rank == root ? send : recv, root, NULL));
    break;
  case SCATTER: MUST(galop_comm_scatter(c, send, recv, NULL, root, NULL)); break;
  case GATHER: MUST(galop_comm_gather(c, send, recv, NULL, root, NULL)); break;
  case ALL_TO_ALL: MUST(galop_comm_all_to_all(c, send, recv, NULL, NULL, NULL)); break;
  case SEND_RECV:
    MUST(t->rank % 2 == root % 2 ? galop_comm_send(c, send, t->rank ^ 1, NULL)
                                 : galop_comm_recv(c, recv, t->rank ^ 1, NULL));
    break;
  default: MUST(galop_comm_barrier(c));
  }
}

static void call_mpi(const trial_t *t, int root) {
  float *send = t->send, *recv = t->recv;
  int n = t->part;
  MPI_Comm c = MPI_COMM_WORLD;
  switch (t->operation) {
  case ALLREDUCE: MPI_Allreduce(send, recv, n, MPI_FLOAT, MPI_SUM, c); break;
  case REDUCE: MPI_Reduce(send, recv, n, MPI_FLOAT, MPI_SUM, root, c); break;
  case REDUCE_SCATTER: MPI_Reduce_scatter_block(send, recv, n, MPI_FLOAT, MPI_SUM, c); break;
  case ALLGATHER: MPI_Allgather(send, n, MPI_FLOAT, recv, n, MPI_FLOAT, c); break;
  case BROADCAST: MPI_Bcast(t->rank == root ? send : recv, n, MPI_FLOAT, root, c); break;
  case SCATTER: MPI_Scatter(send, n, MPI_FLOAT, recv, n, MPI_FLOAT, root, c); break;
  case GATHER: MPI_Gather(send, n, MPI_FLOAT, recv, n, MPI_FLOAT, root, c); break;
  case ALL_TO_ALL: MPI_Alltoall(send, n, MPI_FLOAT, recv, n, MPI_FLOAT, c); break;
  case SEND_RECV:
    if (t->rank % 2 == root % 2)
      MPI_Send(send, n, MPI_FLOAT, t->rank ^ 1, 0, c);
    else
      MPI_Recv(recv, n, MPI_FLOAT, t->rank ^ 1, 0, c, MPI_STATUS_IGNORE);
    break;
  default: MPI_Barrier(c);
  }
}

static void call_deepspeed(const trial_t *t, int root) {
  deepspeed_allreduce(t->send, (size_t)t->part, t->is_bfloat16);
}

/* One rank's input, or from rank 0 on the sum of all. Small whole numbers, so sums are exact. */
static uint16_t bfloat16_sum(const trial_t *t, int i, int rank, int terms) {
  int odd_ranks = (rank % 2 + terms) / 2;
  float sum = (float)(terms * ((i & 7) + (int)(t->calls % 5)) + odd_ranks);
  uint32_t bits;
  memcpy(&bits, &sum, sizeof bits);
  return (uint16_t)(bits >> 16);
}

/* Element i of part p on rank r is i % 1024 + base(r, p): whole numbers, so sums are exact. */
static int base(const trial_t *t, int rank, int part) {
  return (int)(t->calls % 509) + 3 * rank + 7 * part;
}

static void write_input(const trial_t *t, int root) {
  int op = t->operation;
  if (((op == BROADCAST || op == SCATTER) && t->rank != root) ||
      (op == SEND_RECV && t->rank % 2 != root % 2))
    return;
  if (t->is_bfloat16) {
    for (int i = 0; i < t->part; i++)
      ((uint16_t *)t->send)[i] = bfloat16_sum(t, i, t->rank, 1);
    return;
  }
  for (int p = 0; p < t->send_parts; p++) {
    float *part = t->send + (size_t)p * t->part;
    for (int i = 0, first = base(t, t->rank, p); i < t->part; i++)
      part[i] = (float)((i & 1023) + first);
  }
}

static int count_wrong(const trial_t *t, int root) {
  int op = t->operation, own = t->send_parts > 1 ? t->rank : 0, wrong = 0;
  if (((op == REDUCE || op == GATHER) && t->rank != root) || (op == BROADCAST && t->rank == root) ||
      (op == SEND_RECV && t->rank % 2 == root % 2))
    return 0;
  if (t->is_bfloat16) {
    for (int i = 0; i < t->part; i++)
      wrong += ((const uint16_t *)t->recv)[i] != bfloat16_sum(t, i, 0, t->size);
    return wrong;
  }
  for (int p = 0; p < t->recv_parts; p++) {
    const float *part = t->recv + (size_t)p * t->part;
    int from = op == SEND_RECV ? t->rank ^ 1 : t->recv_parts > 1 ? p : root;
    int terms = op <= REDUCE_SCATTER ? t->size : 1;
    int first = op <= REDUCE_SCATTER ? terms * base(t, 0, own) + 3 * terms * (terms - 1) / 2
                                     : base(t, from, own);
    for (int i = 0; i < t->part; i++)
      wrong += part[i] != (float)(terms * (i & 1023) + first);
  }
  return wrong;
}

/* The slowest rank's time for each call. */
static double time_batch(trial_t *t, int side, int first_root, int calls) {
  volatile int wrong = 0;
  MPI_Barrier(MPI_COMM_WORLD);
  double elapsed = -now_us();
  for (int i = 0, root = first_root; i < calls; i++, t->calls++) {
    write_input(t, root);
    if (side != NOBODY)
      (side == OURS ? call_galop : DEEPSPEED ? call_deepspeed : call_mpi)(t, root);
    wrong = wrong | count_wrong(t, root);
    root = root + 1 < t->size ? root + 1 : 0;
  }
  elapsed += now_us();
  must(side == NOBODY || !wrong, side == OURS ? "Galop's result" : "the peer's result");
  MPI_Allreduce(MPI_IN_PLACE, &elapsed, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return elapsed / calls;
}

/* A batch holds whole turns of the root, unless the calls are long. Those get fewer rounds too. The
 * sides take turns at going first, since a large cache goes on warming for several batches. */
static void compare(trial_t *t, int bytes) {
  const double batch_us = 2000;
  double samples[SIDES][ROUNDS];
  int calls[SIDES], rounds = bytes > 16 << 20 ? 6 : ROUNDS;
  int turn = bytes > 4 << 20 ? 1 : bytes > 1 << 20 ? 2 : t->size;
  for (int side = 0; side < SIDES; side++) {
    double each = time_batch(t, side, 0, turn);
    if (turn > 1)
      each = time_batch(t, side, 0, bytes > 1 << 20 ? t->size : 8 * turn);
    calls[side] = ((int)(batch_us / each) / turn + 1) * turn;
  }
  for (int round = 0; round < rounds; round++) {
    int root = round * turn % t->size;
    for (int place = 0; place < SIDES; place++) {
      int side = (place + round) % SIDES;
      time_batch(t, NOBODY, root, calls[side]); /* takes the lines back from the last readers */
      double overhead = time_batch(t, NOBODY, root, calls[side]);
      if (DEEPSPEED && bytes <= 4 << 20) /* wakes the side's threads */
        time_batch(t, side, root, 2);
      samples[side][round] = time_batch(t, side, root, calls[side]) - overhead;
    }
  }
  char label[64];
  int shift = bytes >= 1 << 20 ? 20 : bytes >= 1 << 10 ? 10 : 0;
  snprintf(label, sizeof label, "%d ranks, %d %s", t->size, bytes >> shift,
           (const char *[]){"B", "KiB", "MiB"}[shift / 10]);
  if (t->rank == 0)
    print_rounds(t->is_bfloat16 ? "allreduce_bfloat16" : names[t->operation], label, samples,
                 rounds);
}

static void compare_sizes(trial_t *t) {
  static const int sizes[] = {8,         64,      512,     4 << 10,  16 << 10,  64 << 10,
                              256 << 10, 1 << 20, 4 << 20, 16 << 20, MOST_BYTES};
  int op = t->operation;
  t->send_parts = op == REDUCE_SCATTER || op == SCATTER || op == ALL_TO_ALL ? t->size : 1;
  t->recv_parts = op == ALLGATHER || op == GATHER || op == ALL_TO_ALL ? t->size : 1;
  int parts = t->send_parts > t->recv_parts ? t->send_parts : t->recv_parts;
  int element = t->is_bfloat16 ? 2 : 4;
  t->send_tensor.dtype = t->recv_tensor.dtype = t->is_bfloat16 ? GALOP_BFLOAT16 : GALOP_FLOAT32;
  for (size_t i = 0; i < (op == BARRIER ? 1 : sizeof sizes / sizeof *sizes); i++) {
    t->part = op == BARRIER ? 0 : sizes[i] / element / parts;
    if (op != BARRIER && (!t->part || (op != ALLREDUCE && i % 2)))
      continue;
    t->send_count = (int64_t)t->part * t->send_parts;
    t->recv_count = (int64_t)t->part * t->recv_parts;
    compare(t, element * t->part * parts);
  }
}

static double bytes_sent(void) {
  char path[128], text[32] = "";
  const char *interface = getenv("UCX_NET_DEVICES");
  must(interface, "finding the interface in UCX_NET_DEVICES");
  snprintf(path, sizeof path, "/sys/class/net/%s/statistics/tx_bytes", interface);
  MPI_Barrier(MPI_COMM_WORLD);
  FILE *file = fopen(path, "re");
  must(file && fgets(text, sizeof text, file) && fclose(file) == 0, "reading the link's counter");
  MPI_Barrier(MPI_COMM_WORLD);
  return strtod(text, NULL);
}

/* What the busiest interface sends in one allreduce, in MiB. Loopback carries all hosts' bytes. */
static void compare_traffic(trial_t *t) {
  enum { CALLS = 3 };
  double samples[SIDES][ROUNDS];
  char label[64];
  t->operation = ALLREDUCE;
  t->send_parts = t->recv_parts = 1;
  t->send_count = t->recv_count = t->part = (16 << 20) / sizeof(float);
  for (int round = 0; round < CALLS; round++)
    for (int side = 0; side < SIDES; side++) {
      double before = bytes_sent();
      time_batch(t, side, 0, 1);
      samples[side][round] = (bytes_sent() - before) / (1 << 20);
      MPI_Allreduce(MPI_IN_PLACE, &samples[side][round], 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    }
  snprintf(label, sizeof label, "%d ranks, 16 MiB", t->size);
  if (t->rank == 0)
    print_rounds("traffic", label, samples, CALLS);
}

static galop_status_t all_gather(void *context, const void *send, size_t bytes, void *recv) {
  return MPI_Allgather(send, (int)bytes, MPI_BYTE, recv, (int)bytes, MPI_BYTE, MPI_COMM_WORLD);
}

static void start_deepspeed(const trial_t *t) {
  int job = getpid();
  MPI_Bcast(&job, 1, MPI_INT, 0, MPI_COMM_WORLD);
  deepspeed_start(t->rank, t->size, job);
  MPI_Barrier(MPI_COMM_WORLD);
  deepspeed_unlink(t->rank, job);
}

int main(int argc, char **argv) {
  trial_t t = {0};
  galop_bootstrap_t *bootstrap;
  galop_tensor_t *buffers[2];
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &t.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &t.size);
  must(t.size % 2 == 0, "the ranks must pair up");
  MUST(galop_bootstrap_create(t.rank, t.size, all_gather, NULL, 0, &bootstrap));
  MUST(galop_comm_create(bootstrap, NULL, &t.comm));
  if (DEEPSPEED)
    start_deepspeed(&t);
  for (int i = 0; i < 2; i++)
    MUST(galop_tensor_create(GALOP_UINT8, 1, (int64_t[]){MOST_BYTES}, NULL, NULL, &buffers[i]));
  t.send = memset(buffers[0]->dl.data, 0, MOST_BYTES);
  t.recv = DEEPSPEED ? t.send : memset(buffers[1]->dl.data, 0, MOST_BYTES);
  t.send_tensor = (DLTensor){t.send, {kDLCPU, 0}, 1, GALOP_FLOAT32, &t.send_count, NULL, 0};
  t.recv_tensor = (DLTensor){t.recv, {kDLCPU, 0}, 1, GALOP_FLOAT32, &t.recv_count, NULL, 0};
  for (int i = 1; i < argc; i++)
    for (t.operation = 0; t.operation < OPERATIONS; t.operation++)
      if (strcmp(argv[i], names[t.operation]) == 0)
        compare_sizes(&t);
  if (strcmp(argv[argc - 1], "traffic") == 0)
    compare_traffic(&t);
  if (DEEPSPEED) {
    t.operation = ALLREDUCE;
    t.is_bfloat16 = true;
    compare_sizes(&t);
  }
  galop_release(buffers[0]);
  galop_release(buffers[1]);
  galop_release(t.comm);
  galop_release(bootstrap);
  return MPI_Finalize();
}
