/* GPU collectives that are queued and never finish, on ranks that wait by their own means. */
#include "ranks.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { INPUT_BYTE = 1 };

typedef enum kind {
  ALLREDUCE,
  SYMMETRIC_ALLREDUCE,
  NORM,
  REDUCE,
  REDUCE_SCATTER,
  ALLGATHER,
  BROADCAST,
  SCATTER,
  GATHER,
  ALL_TO_ALL,
  RECEIVE,
} kind_t;

typedef struct trial {
  kind_t kind;
  const char *dtype;
  int64_t part; /* elements; a tensor has two parts */
  uint64_t poison;
} trial_t;

#define NANS UINT64_MAX
#define LARGE (3 << 19)

static const trial_t trials[] = {
    {ALLREDUCE, "float32", 4, NANS},
    {ALLREDUCE, "bfloat16", 150000, NANS},
    {ALLREDUCE, "float32", 1 << 18, NANS},
    {ALLREDUCE, "float16", 3 * LARGE, NANS},
    {ALLREDUCE, "float64", 5, NANS},
    {ALLREDUCE, "int32", 7, 0x8000000080000000},
    {ALLREDUCE, "int64", LARGE + 1, 0x8000000000000000},
    {ALLREDUCE, "uint8", 3, UINT64_MAX},
    {SYMMETRIC_ALLREDUCE, "int32", LARGE, 0x8000000080000000},
    {NORM, "bfloat16", 1000, NANS},
    {NORM, "float32", 1 << 18, NANS},
    {REDUCE, "int16", 9, 0x8000800080008000},
    {REDUCE_SCATTER, "float32", 9, NANS},
    {REDUCE_SCATTER, "float32", LARGE, NANS},
    {ALLGATHER, "float8_e4m3fnuz", 9, 0x8080808080808080},
    {ALLGATHER, "float32", LARGE, NANS},
    {BROADCAST, "float32", 9, NANS},
    {BROADCAST, "int8", LARGE, 0x8080808080808080},
    {SCATTER, "float32", 9, NANS},
    {GATHER, "float32", 9, NANS},
    {ALL_TO_ALL, "float32", 9, NANS},
    {ALL_TO_ALL, "float32", LARGE, NANS},
    {RECEIVE, "float32", 9, NANS},
    {RECEIVE, "float32", 100000, NANS},
};

static const trial_t *trial;
static _Atomic bool gate_is_open;

/* All that one call works on, in place: two parts, then a norm's residual and weight. */
typedef struct operands {
  int64_t counts[2];
  DLTensor whole, parts[2], residual, weight;
} operands_t;

enum { PARTS = 5 };

static size_t part_bytes(void) {
  DLDataType dtype;
  assert_ok(galop_dtype_parse(trial->dtype, &dtype));
  return (size_t)trial->part * galop_dtype_size(dtype);
}

static void lay_out(char *memory, operands_t *x) {
  *x = (operands_t){.counts = {trial->part, 2 * trial->part}};
  DLTensor one = {memory, {kDLCUDA, 0}, 1, .shape = &x->counts[0]};
  assert_ok(galop_dtype_parse(trial->dtype, &one.dtype));
  x->whole = x->parts[0] = x->parts[1] = x->residual = x->weight = one;
  x->whole.shape = x->residual.shape = &x->counts[1];
  x->parts[1].byte_offset = part_bytes();
  x->residual.byte_offset = 2 * part_bytes();
  x->weight.byte_offset = 4 * part_bytes();
}

/* Rank 0 always awaits rank 1. */
static galop_status_t queue(galop_comm_t *comm, const operands_t *x, galop_stream_t *stream) {
  int rank = galop_comm_rank(comm);
  const DLTensor *whole = &x->whole, *own = &x->parts[rank];
  switch (trial->kind) {
  case NORM:
    return galop_comm_allreduce_rms_norm(comm, whole, &x->residual, &x->weight, 0, whole, stream);
  case REDUCE: return galop_comm_reduce(comm, whole, whole, GALOP_MAX, 0, stream);
  case REDUCE_SCATTER: return galop_comm_reduce_scatter(comm, whole, own, NULL, GALOP_SUM, stream);
  case ALLGATHER: return galop_comm_allgather(comm, own, whole, NULL, stream);
  case BROADCAST: return galop_comm_broadcast(comm, whole, whole, 1, stream);
  case SCATTER: return galop_comm_scatter(comm, whole, own, NULL, 1, stream);
  case GATHER: return galop_comm_gather(comm, own, whole, NULL, 0, stream);
  case ALL_TO_ALL: return galop_comm_all_to_all(comm, whole, whole, NULL, NULL, stream);
  case RECEIVE:
    return rank ? galop_comm_send(comm, whole, 0, stream) : galop_comm_recv(comm, whole, 1, stream);
  default: return galop_comm_allreduce(comm, whole, whole, GALOP_SUM, stream);
  }
}

/* Whether a rank's part was to get something from its peer. All else keeps its input. */
static bool is_output(int rank, int part) {
  switch (part >= 2 ? NORM : trial->kind) {
  case NORM: return trial->kind == NORM && part < 4;
  case REDUCE:
  case BROADCAST:
  case RECEIVE: return rank == 0;
  case REDUCE_SCATTER: return part == rank;
  case SCATTER: return rank == 0 && part == 0;
  case GATHER: return rank == 0 && part == 1;
  case ALLGATHER:
  case ALL_TO_ALL: return part != rank;
  default: return true;
  }
}

/* A norm computes with its NaNs, which changes their sign and payload. */
static bool is_nan_at(const uint8_t *bytes, size_t at) {
  size_t top = at | (strcmp(trial->dtype, "float32") == 0 ? 3 : 1);
  return (bytes[top] & 0x7f) == 0x7f && bytes[top - 1] > 0x80;
}

static void assert_poisoned(const char *memory, int rank, galop_stream_t *stream) {
  size_t each = part_bytes();
  uint8_t *host = malloc(PARTS * each);
  assert_ok(galop_copy(host, memory, PARTS * each, stream));
  assert_ok(galop_stream_sync(stream, 10));
  for (size_t at = 0; at < PARTS * each; at++) {
    bool right = !is_output(rank, (int)(at / each)) ? host[at] == INPUT_BYTE
                 : trial->kind == NORM              ? is_nan_at(host, at)
                                       : host[at] == (uint8_t)(trial->poison >> at % 8 * 8);
    if (!right)
      assert_ok(GALOP_FAIL(GALOP_ERR_MISMATCH, "trial %td: byte %zu of rank %d is %#x",
                           trial - trials, at, rank, host[at]));
  }
  free(host);
}

/* Of the two calls, the first gives up a wait, and the second finds that it need not begin. */
static void abandon_two_calls(galop_comm_t *comm, int rank) {
  size_t each = (PARTS * part_bytes() + 255) / 256 * 256;
  galop_stream_t *stream;
  galop_symmetric_heap_t *heap = NULL;
  galop_symmetric_t *buffer = NULL;
  galop_tensor_t *plain = NULL;
  galop_graph_t *graph = NULL;
  char *memory;
  assert_ok(galop_stream_create(test_device(), &stream));
  if (trial->kind == SYMMETRIC_ALLREDUCE) {
    assert_ok(galop_symmetric_heap_create(galop_comm_bootstrap(comm), test_device(), &heap));
    assert_ok(galop_symmetric_alloc(heap, 2 * each, stream, &buffer));
    memory = buffer->data[rank];
  } else {
    assert_ok(
        galop_tensor_create(GALOP_UINT8, 1, &(int64_t){2 * (int64_t)each}, NULL, stream, &plain));
    memory = plain->dl.data;
  }
  assert_ok(galop_fill(memory, INPUT_BYTE, 2 * each, stream));
  assert_ok(galop_comm_sync(comm, stream));
  assert_ok(galop_comm_barrier(comm));

  bool in_graph = strstr(test_variant(), "graph");
  if (rank == 1 && !in_graph)
    close_gate(stream, &gate_is_open);
  if (in_graph)
    assert_ok(galop_graph_begin(stream));
  for (size_t call = 0; call < 2; call++) {
    operands_t x;
    lay_out(memory + call * each, &x);
    assert_ok(queue(comm, &x, stream));
  }
  if (in_graph) {
    assert_ok(galop_graph_end(stream, &graph));
    assert_ok(galop_comm_barrier(comm));
    if (rank == 1)
      close_gate(stream, &gate_is_open);
    assert_ok(galop_graph_launch(graph, stream));
  }
  assert_ok(galop_comm_barrier(comm));

  if (rank == 0) {
    galop_comm_abort(comm, "on purpose");
    assert_ok(galop_stream_sync(stream, 15));
    gate_is_open = true;
  }
  assert_ok(galop_stream_sync(stream, 30));
  assert_poisoned(memory, rank, stream);
  assert_poisoned(memory + each, rank, stream);
  assert_fails(galop_comm_barrier(comm), GALOP_ERR_CANCELLED, "on purpose");
  release_all(graph, plain, buffer, heap, stream);
}

TEST_ON(every_abandoned_collective_leaves_poison, "gpu gpu-graph") {
  for (trial = trials; trial < trials + COUNT_OF(trials); trial++) {
    if (trial->kind == RECEIVE && !strstr(test_variant(), "graph"))
      continue; /* the call itself then waits, and fails */
    gate_is_open = false;
    on_threads(2, 200, abandon_two_calls);
  }
}

static galop_tensor_t *input_on(galop_stream_t *stream) {
  galop_tensor_t *x;
  assert_ok(galop_tensor_create(GALOP_FLOAT32, 1, (int64_t[]){8}, NULL, stream, &x));
  assert_ok(galop_fill(x->dl.data, INPUT_BYTE, galop_tensor_bytes(&x->dl), stream));
  return x;
}

/* The failure is known only to kernels, so each rank's next call has to look for it. */
static void pass_the_deadline(galop_comm_t *comm, int rank) {
  galop_stream_t *stream;
  assert_ok(galop_stream_create(test_device(), &stream));
  galop_tensor_t *x = input_on(stream);
  if (rank == 1)
    close_gate(stream, &gate_is_open);
  assert_ok(galop_comm_allreduce(comm, &x->dl, &x->dl, GALOP_SUM, stream));
  assert_ok(galop_stream_sync(stream, 30));
  gate_is_open = true;
  assert_filled(x->dl.data, 0xff, galop_tensor_bytes(&x->dl), stream);
  DLTensor *on_host = HOST(&(float){1}, GALOP_FLOAT32, 1);
  assert_fails(rank ? galop_comm_barrier(comm)
                    : galop_comm_allreduce(comm, on_host, on_host, GALOP_SUM, NULL),
               GALOP_ERR_TIMEOUT, "rank 1 has not arrived after 4 s");
  release_all(x, stream);
}

TEST_ON(the_next_call_of_any_kind_reports_a_kernels_timeout, "gpu") {
  on_threads(2, 4, pass_the_deadline);
}

/* One of two processes, each a rank. */
typedef struct process {
  pid_t child; /* 0 in the child, which is rank 1 */
  galop_comm_t *comm;
  galop_stream_t *stream;
  galop_tensor_t *x;
} process_t;

static void add_up(const process_t *self) {
  assert_ok(galop_comm_allreduce(self->comm, &self->x->dl, &self->x->dl, GALOP_SUM, self->stream));
}

/* The driver is opened only after the fork. */
static process_t fork_and_connect(const char *backend, double timeout) {
  const DLDevice gpu = {kDLCUDA, 0};
  galop_bootstrap_t *bootstrap;
  process_t self = {.child = fork_second_rank(timeout, &bootstrap)};
  act_as_nccl_host(self.child ? "parent" : "child");
  if (galop_stream_create(gpu, &self.stream) || galop_comm_backend_check(backend)) {
    waitpid(self.child, NULL, 0);
    skip_because(galop_error_message());
  }
  assert_ok(galop_comm_create(
      bootstrap, &(galop_comm_options_t){sizeof(galop_comm_options_t), gpu, backend}, &self.comm));
  galop_release(bootstrap);
  self.x = input_on(self.stream);
  add_up(&self); /* NCCL connects here */
  assert_ok(galop_comm_sync(self.comm, self.stream));
  return self;
}

static bool maps_shared_memory(void) {
  char line[512];
  bool found = false;
  FILE *maps = fopen("/proc/self/maps", "r");
  while (fgets(line, sizeof line, maps))
    found |= strstr(line, "memfd:galop") != NULL;
  fclose(maps);
  return found;
}

static void outlive_the_peer(const char *backend) {
  process_t self = fork_and_connect(backend, 200);
  if (!self.child)
    close_gate(self.stream, &gate_is_open);
  add_up(&self);
  if (!self.child) {
    sleep_seconds(0.5);
    raise(SIGKILL);
  }
  assert_ok(galop_stream_sync(self.stream, 30));
  assert_filled(self.x->dl.data, 0xff, galop_tensor_bytes(&self.x->dl), self.stream);
  assert_fails(galop_comm_barrier(self.comm), GALOP_ERR_PEER_LOST,
               "the process of rank 1 has ended");
  waitpid(self.child, NULL, 0);
  assert_true(maps_shared_memory());
  release_all(self.x, self.comm, self.stream);
  assert_false(
      maps_shared_memory()); /* some goes only with the GPU memory that the peer had open */
}

TEST(a_gpu_kernel_whose_peer_has_died_leaves_nans) {
  outlive_the_peer("cuda");
}

TEST(a_gpu_call_of_nccl_whose_peer_has_died_leaves_nans) {
  outlive_the_peer("nccl");
}

TEST(a_gpu_call_of_nccl_has_a_deadline_with_no_sync) {
  process_t self = fork_and_connect("nccl", 8);
  if (!self.child)
    close_gate(self.stream, &gate_is_open);
  add_up(&self);
  if (!self.child) {
    sleep_seconds(30);
    _exit(1);
  }
  assert_ok(galop_stream_sync(self.stream, 18));
  assert_filled(self.x->dl.data, 0xff, galop_tensor_bytes(&self.x->dl), self.stream);
  assert_fails(galop_comm_barrier(self.comm), GALOP_ERR_TIMEOUT, "NCCL has not finished after 8 s");
  kill(self.child, SIGKILL);
  waitpid(self.child, NULL, 0);
  release_all(self.x, self.comm, self.stream);
}

TEST(a_gpu_kernel_waits_on_while_its_process_is_stopped) {
  const double timeout = 5;
  process_t self = fork_and_connect("cuda", timeout);
  if (self.child)
    close_gate(self.stream, &gate_is_open);
  add_up(&self);
  assert_ok(galop_comm_barrier(self.comm));
  if (self.child) {
    sleep_seconds(0.2);
    kill(self.child, SIGSTOP);
    sleep_seconds(timeout + 1);
    gate_is_open = true;
    assert_ok(galop_stream_sync(self.stream, 10));
    kill(self.child, SIGCONT);
  }
  assert_ok(galop_comm_sync(self.comm, self.stream));
  assert_ok(galop_comm_barrier(self.comm));
  release_all(self.x, self.comm, self.stream);
  if (!self.child)
    _exit(0);
  int status;
  waitpid(self.child, &status, 0);
  assert_int_equal(status, 0);
}
