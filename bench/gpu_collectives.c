/* gpu_collectives RANKS: allreduce between streams of one GPU, against a two-barrier kernel and
 * against the time of its memory traffic; and the fused norm against its two parts.
 *
 * A sample is one graph of many calls, timed by the GPU's clock once the ranks are in step. */
#include "gpu_kernels.h"
#include "samples.h"

#include <pthread.h>
#include <string.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define LARGEST (64 * MIB)
#define COPIED (512 * MIB)
#define GPU ((DLDevice){kDLCUDA, 0})

enum { TWO_BARRIER, STAMP, FILL, CHECKSUM, COPY, KERNELS };
enum { GRIDS = 4, MOST_SIDES = 3 + GRIDS };

extern const char gpu_bench_image[], gpu_bench_image_end[];
static galop_kernel_t *kernels[KERNELS];
static int ranks, processors;

typedef struct rank {
  int id;
  galop_bootstrap_t *bootstrap;
  galop_comm_t *comm, *alone;
  galop_stream_t *stream;
  galop_symmetric_t *input, *output, *signals;
  char *own_input, *own_output, *residual, *weight, *copied;
  uint64_t *figures; /* two stamps, or a checksum */
  /* The present case. */
  char *send, *recv;
  size_t bytes;
  int64_t width; /* of a row of bfloat16; 0 for a plain allreduce of float32 */
} rank_t;

typedef struct side {
  void (*queue)(const rank_t *rank, int setting);
  int setting;
  galop_graph_t *graph;
  double samples[ROUNDS];
} side_t;

static void launch(const rank_t *r, int kernel, int blocks, int threads, void **parameters) {
  galop_launch_t shape = {
      .struct_size = sizeof shape, .grid = {(uint32_t)blocks}, .block = {(uint32_t)threads}};
  MUST(galop_kernel_launch(kernels[kernel], &shape, parameters, r->stream));
}

static void fill(const rank_t *r, void *out, size_t bytes, int seed, int factor, int offset) {
  int is_half = r->width > 0;
  uint32_t count = (uint32_t)(bytes / (is_half ? 2 : 4));
  launch(r, FILL, 64, THREADS, (void *[]){&out, &count, &is_half, &seed, &factor, &offset});
}

static void read_figures(const rank_t *r, uint64_t figures[2]) {
  MUST(galop_comm_sync(r->comm, r->stream));
  MUST(galop_copy(figures, r->figures, 2 * sizeof *figures, r->stream));
  MUST(galop_stream_sync(r->stream, 0));
}

static uint64_t checksum_of_result(const rank_t *r) {
  uint32_t words = (uint32_t)(r->bytes / 4);
  uint64_t figures[2];
  MUST(galop_fill(r->figures, 0, sizeof *r->figures, r->stream));
  launch(r, CHECKSUM, 32, THREADS, (void *[]){(void *)&r->recv, &words, (void *)&r->figures});
  read_figures(r, figures);
  return figures[0];
}

#define TENSOR(r, data, bytes)                                                                     \
  (&(DLTensor){data, GPU, 1, (r)->width ? GALOP_BFLOAT16 : GALOP_FLOAT32,                          \
               (int64_t[]){(int64_t)(bytes) / ((r)->width ? 2 : 4)}, NULL, 0})

static void queue_allreduce(const rank_t *r, int unused) {
  MUST(galop_comm_allreduce(r->comm, TENSOR(r, r->send, r->bytes), TENSOR(r, r->recv, r->bytes),
                            GALOP_SUM, r->stream));
}

static void queue_two_barrier(const rank_t *r, int most_blocks) {
  two_barrier_t call = {.private_input = r->send == r->own_input ? (float *)r->send : NULL,
                        .output = (float *)r->recv,
                        .vectors = (uint32_t)(r->bytes / 16),
                        .rank = r->id};
  for (int peer = 0; peer < ranks; peer++) {
    call.inputs[peer] = r->input->data[peer];
    call.signals[peer] = r->signals->data[peer];
  }
  int blocks = (int)((call.vectors + THREADS - 1) / THREADS);
  launch(r, TWO_BARRIER, blocks < most_blocks ? blocks : most_blocks, THREADS, (void *[]){&call});
}

static void queue_copy(const rank_t *r, int by_kernel) {
  char *to = r->copied ? r->copied + COPIED : NULL;
  if (to && by_kernel)
    launch(r, COPY, (int)(COPIED / 32 / THREADS), THREADS,
           (void *[]){(void *)&to, (void *)&r->copied});
  else if (to)
    MUST(galop_copy(to, r->copied, COPIED, r->stream));
}

/* A communicator of one rank runs the norm's kernel alone. */
static void queue_norm(const rank_t *r, int fused) {
  if (!fused)
    queue_allreduce(r, 0);
  MUST(galop_comm_allreduce_rms_norm(
      fused ? r->comm : r->alone, TENSOR(r, fused ? r->send : r->recv, r->bytes),
      TENSOR(r, r->residual, r->bytes), TENSOR(r, r->weight, 2 * r->width), 1e-5f,
      TENSOR(r, r->recv, r->bytes), r->stream));
}

static int calls_for(const rank_t *r) {
  return r->bytes <= MIB ? 200 : r->bytes < LARGEST ? 20 : 5;
}

static void capture(const rank_t *r, side_t *side) {
  uint64_t *start = r->figures, *end = r->figures + 1;
  MUST(galop_graph_begin(r->stream));
  side->queue(r, side->setting);
  launch(r, STAMP, 1, 1, (void *[]){&start});
  for (int call = 0; call < calls_for(r); call++)
    side->queue(r, side->setting);
  launch(r, STAMP, 1, 1, (void *[]){&end});
  MUST(galop_graph_end(r->stream, &side->graph));
}

/* The slowest rank's time for one call. */
static double sample(const rank_t *r, const side_t *side, int seed) {
  uint64_t stamps[2];
  fill(r, r->send, r->bytes, seed, 1, r->id);
  MUST(galop_fill(r->recv, 0xff, r->bytes, r->stream));
  if (r->width)
    fill(r, r->residual, r->bytes, 0, 1, 0);
  MUST(galop_stream_sync(r->stream, 0));
  MUST(galop_comm_barrier(r->comm));
  MUST(galop_graph_launch(side->graph, r->stream));
  read_figures(r, stamps);
  double us = (double)(stamps[1] - stamps[0]) / 1e3 / calls_for(r);
  DLTensor all = {&us, {kDLCPU, 0}, 0, GALOP_FLOAT64, NULL, NULL, 0};
  MUST(galop_comm_allreduce(r->comm, &all, &all, GALOP_MAX, NULL));
  return us;
}

/* A sum must be the known one. The fused norm must have the bits of the unfused one. */
static void measure(const rank_t *r, side_t *sides, int count) {
  for (int i = 0; i < count; i++)
    capture(r, &sides[i]);
  for (int round = -1; round < ROUNDS; round++) {
    fill(r, r->recv, r->bytes, round + 1, ranks, ranks * (ranks - 1) / 2);
    uint64_t expected = checksum_of_result(r);
    for (int i = 0; i < count; i++) {
      sides[i].samples[round < 0 ? 0 : round] = sample(r, &sides[i], round + 1);
      uint64_t found = checksum_of_result(r);
      expected = r->width && i == 0 ? found : expected;
      must(found == expected || sides[i].queue == queue_copy, "a result is wrong");
    }
  }
  for (int i = 0; i < count; i++)
    galop_release(sides[i].graph);
  MUST(galop_comm_barrier(r->comm));
}

static double median_of(side_t side) {
  return median(side.samples, ROUNDS);
}

static const side_t *fastest(const side_t *sides, int count) {
  const side_t *best = sides;
  for (int i = 1; i < count; i++)
    best = median_of(sides[i]) < median_of(*best) ? &sides[i] : best;
  return best;
}

static void report(const rank_t *r, const char *name, const side_t *ours, const side_t *peer,
                   double peer_factor) {
  char label[64];
  double samples[SIDES][ROUNDS];
  size_t unit = r->bytes >= MIB ? MIB : r->bytes >= KIB ? KIB : 1;
  if (r->width)
    snprintf(label, sizeof label, "%d ranks, %zu x %ld", ranks, r->bytes / 2 / (size_t)r->width,
             r->width);
  else
    snprintf(label, sizeof label, "%d ranks, %zu %s", ranks, r->bytes / unit,
             unit == MIB   ? "MiB"
             : unit == KIB ? "KiB"
                           : "B");
  for (int round = 0; round < ROUNDS; round++) {
    samples[OURS][round] = ours->samples[round];
    samples[PEER][round] = peer->samples[round] * peer_factor;
  }
  if (r->id == 0)
    print_samples(name, label, samples);
}

/* The peer gets the best of several grids, up to all that can run at once. */
static void compare_allreduce(rank_t *r, size_t bytes, bool symmetric) {
  r->send = symmetric ? r->input->data[r->id] : r->own_input;
  r->recv = symmetric ? r->output->data[r->id] : r->own_output;
  r->bytes = bytes;
  r->width = 0;
  side_t sides[MOST_SIDES] = {{.queue = queue_allreduce}};
  int most = 2 * processors / ranks < MOST_BLOCKS ? 2 * processors / ranks : MOST_BLOCKS;
  for (int grid = 0; grid < GRIDS; grid++)
    sides[1 + grid] =
        (side_t){.queue = queue_two_barrier, .setting = most >> grid ? most >> grid : 1};
  side_t *copies = &sides[1 + GRIDS];
  for (int by_kernel = 0; by_kernel < 2; by_kernel++)
    copies[by_kernel] = (side_t){.queue = queue_copy, .setting = by_kernel};
  measure(r, sides, bytes == LARGEST ? MOST_SIDES : 1 + GRIDS);
  report(r, symmetric ? "gpu_allreduce_symmetric" : "gpu_allreduce_private", sides,
         fastest(sides + 1, GRIDS), 1);
  /* Each rank reads and writes its tensor once. Staging also writes and reads the peers' slices,
   * and writes each result once for all peers to read. */
  double traffic = (double)bytes * (2 * ranks + (symmetric ? 0 : 3 * (ranks - 1) + 1));
  if (bytes == LARGEST)
    report(r, symmetric ? "gpu_traffic_symmetric" : "gpu_traffic_private", sides,
           fastest(copies, 2), traffic / (double)(2 * COPIED));
}

static void compare_norm(rank_t *r, size_t rows, int64_t width) {
  r->send = r->own_input;
  r->recv = r->own_output;
  r->bytes = rows * (size_t)width * 2;
  r->width = width;
  side_t sides[] = {{.queue = queue_norm, .setting = true},
                    {.queue = queue_norm, .setting = false}};
  fill(r, r->weight, (size_t)width * 2, 0, 1, 1);
  measure(r, sides, 2);
  report(r, "gpu_rms_norm", &sides[0], &sides[1], 1);
}

static void *allocate(const rank_t *r, size_t bytes) {
  galop_resource_t *plain;
  void *memory;
  MUST(galop_plain_resource_create(GPU, &plain));
  MUST(galop_alloc(plain, bytes, r->stream, &memory));
  return memory;
}

static void *run_rank(void *argument) {
  rank_t *r = argument;
  galop_symmetric_heap_t *heap;
  galop_comm_options_t options = {sizeof options, GPU, "cuda"};
  MUST(galop_comm_create(r->bootstrap, &options, &r->comm));
  MUST(galop_comm_split(r->comm, r->id, 0, &r->alone));
  MUST(galop_symmetric_heap_create(galop_comm_bootstrap(r->comm), GPU, &heap));
  MUST(galop_symmetric_alloc(heap, LARGEST, r->stream, &r->input));
  MUST(galop_symmetric_alloc(heap, LARGEST, r->stream, &r->output));
  MUST(galop_symmetric_alloc(heap, sizeof(signals_t), r->stream, &r->signals));
  MUST(galop_fill(r->signals->data[r->id], 0, sizeof(signals_t), r->stream));
  r->own_input = allocate(r, LARGEST);
  r->own_output = allocate(r, LARGEST);
  r->residual = allocate(r, MIB);
  r->weight = allocate(r, MIB);
  r->figures = allocate(r, KIB);
  r->copied = r->id == 0 ? allocate(r, 2 * COPIED) : NULL;
  for (int symmetric = 1; symmetric >= 0; symmetric--)
    for (size_t bytes = 256; bytes <= LARGEST;
         bytes *= bytes >= 64 * KIB && bytes < 4 * MIB ? 2 : 4)
      compare_allreduce(r, bytes, symmetric);
  compare_norm(r, 1, 576);
  compare_norm(r, 1, 4096);
  compare_norm(r, 1, 8192);
  compare_norm(r, 8, 4096);
  return NULL;
}

static void load_kernels(void) {
  char peer[32];
  snprintf(peer, sizeof peer, "two_barrier_%d", ranks);
  const char *names[KERNELS] = {peer, "stamp", "fill", "checksum", "copy"};
  galop_module_t *module;
  MUST(galop_cuda_module_create(
      gpu_bench_image, (uintptr_t)gpu_bench_image_end - (uintptr_t)gpu_bench_image, &module));
  for (int i = 0; i < KERNELS; i++) {
    MUST(galop_module_kernel(module, names[i], &kernels[i]));
    MUST(galop_kernel_preload(kernels[i], GPU));
  }
}

int main(int argc, char **argv) {
  ranks = argc == 2 ? (int)strtol(argv[1], NULL, 10) : 0;
  must(ranks == 2 || ranks == 4 || ranks == 8, "give 2, 4 or 8 ranks");
  galop_device_info_t info = {.struct_size = sizeof info};
  galop_bootstrap_t *bootstraps[MOST_RANKS];
  pthread_t threads[MOST_RANKS];
  static rank_t all[MOST_RANKS];
  MUST(galop_device_describe(GPU, &info));
  processors = info.processors;
  load_kernels();
  MUST(galop_bootstrap_create_threads(ranks, 15, bootstraps));
  for (int id = 0; id < ranks; id++) {
    all[id] = (rank_t){.id = id, .bootstrap = bootstraps[id]};
    MUST(galop_stream_create(GPU, &all[id].stream));
    MUST(pthread_create(&threads[id], NULL, run_rank, &all[id]));
  }
  for (int id = 0; id < ranks; id++)
    pthread_join(threads[id], NULL);
  return 0;
}
