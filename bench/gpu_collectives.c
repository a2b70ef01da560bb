/* gpu_collectives threads|processes RANKS: allreduce of bfloat16 rows between ranks on one GPU,
 * against FlashInfer and NCCL.
 *
 * Every call follows an ordinary kernel that writes its input. In a graph, the GPU's clock times
 * the calls, and that kernel's own time is subtracted. Outside, the host's clock times both. */
#include "gpu_kernels.h"
#include "samples.h"

#include <nccl.h>
#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define ROW_BYTES ((size_t)2 * WIDTH)
#define LARGEST (64 * MIB)
#define GPU ((DLDevice){kDLCUDA, 0})

enum { STAMP, PRODUCE, COUNT_ERRORS, KERNELS };
enum { NOTHING, GALOP, FLASHINFER, FLASHINFER_EARLY, NCCL, CONTENDERS };

extern const char gpu_bench_image[], gpu_bench_image_end[];
static galop_kernel_t *kernels[KERNELS];
static int ranks, processors;
static bool uses_processes;

typedef struct rank {
  galop_bootstrap_t *bootstrap;
  galop_comm_t *comm;
  ncclComm_t nccl; /* NULL if it cannot have that many ranks on a GPU */
  galop_stream_t *stream;
  rows_t rows;       /* the present case */
  uint64_t *figures; /* two stamps, or a count of errors */
} rank_t;

static void launch(const rank_t *r, int kernel, int blocks, int threads, void **parameters) {
  galop_launch_t shape = {
      .struct_size = sizeof shape, .grid = {(uint32_t)blocks}, .block = {(uint32_t)threads}};
  MUST(galop_kernel_launch(kernels[kernel], &shape, parameters, r->stream));
}

static void read_figures(const rank_t *r, uint64_t figures[2]) {
  MUST(galop_comm_sync(r->comm, r->stream));
  MUST(galop_copy(figures, r->figures, 2 * sizeof *figures, r->stream));
  MUST(galop_stream_sync(r->stream, 0));
}

#define TENSOR(data, count) (&(DLTensor){data, GPU, 1, GALOP_BFLOAT16, (int64_t[]){count}, NULL, 0})

static void queue_call(const rank_t *r, int contender) {
  const rows_t *x = &r->rows;
  int blocks = (int)(x->elements - 1) / WIDTH + 1, share = processors / ranks;
  launch(r, PRODUCE, blocks < share ? blocks : share, THREADS, (void *[]){(void *)x});
  const DLTensor *input = TENSOR(x->input, x->elements), *output = TENSOR(x->output, x->elements);
  if (contender == GALOP && x->residual)
    MUST(galop_comm_allreduce_rms_norm(r->comm, input, TENSOR(x->residual, x->elements),
                                       TENSOR(x->weight, WIDTH), EPSILON, output, r->stream));
  else if (contender == GALOP)
    MUST(galop_comm_allreduce(r->comm, input, output, GALOP_SUM, r->stream));
  else if (contender == NCCL)
    MUST(ncclAllReduce(x->input, x->output, x->elements, ncclBfloat16, ncclSum, r->nccl,
                       galop_stream_handle(r->stream)));
  else if (contender != NOTHING)
    must(flashinfer_allreduce(x, contender == FLASHINFER, galop_stream_handle(r->stream)),
         "FlashInfer's launch");
}

/* Between processes, each of NCCL's takes milliseconds. */
static int calls_for(const rank_t *r, int contender) {
  return r->rows.elements > MIB || (uses_processes && contender == NCCL) ? 10 : 100;
}

static galop_graph_t *capture(const rank_t *r, int contender) {
  uint64_t *start = r->figures, *end = r->figures + 1;
  galop_graph_t *graph;
  MUST(galop_graph_begin(r->stream));
  queue_call(r, contender); /* which brings the ranks into step */
  launch(r, STAMP, 1, 1, (void *[]){&start});
  for (int call = 0; call < calls_for(r, contender); call++)
    queue_call(r, contender);
  launch(r, STAMP, 1, 1, (void *[]){&end});
  MUST(galop_graph_end(r->stream, &graph));
  return graph;
}

static double time_graph(const rank_t *r, galop_graph_t *graph) {
  uint64_t stamps[2];
  MUST(galop_graph_launch(graph, r->stream));
  MUST(galop_comm_barrier(r->comm));
  read_figures(r, stamps);
  return (double)(stamps[1] - stamps[0]) / 1e3;
}

static double time_plain_calls(const rank_t *r, int contender) {
  double start = now_us();
  for (int call = 0; call < calls_for(r, contender); call++)
    queue_call(r, contender);
  MUST(galop_stream_sync(r->stream, 0));
  return now_us() - start;
}

static void check_result(const rank_t *r) {
  uint64_t figures[2];
  MUST(galop_fill(r->figures, 0, sizeof *r->figures, r->stream));
  launch(r, COUNT_ERRORS, processors, THREADS, (void *[]){(void *)&r->rows, (void *)&r->figures});
  read_figures(r, figures);
  must(figures[0] == 0, "a result is wrong");
}

/* The slowest rank's time for one call. */
static double sample(const rank_t *r, int contender, galop_graph_t *graph) {
  MUST(galop_fill(r->rows.output, 0xff, 2 * (size_t)r->rows.elements, r->stream));
  MUST(galop_stream_sync(r->stream, 0));
  MUST(galop_comm_barrier(r->comm));
  double us =
      (graph ? time_graph(r, graph) : time_plain_calls(r, contender)) / calls_for(r, contender);
  DLTensor all = {&us, {kDLCPU, 0}, 0, GALOP_FLOAT64, NULL, NULL, 0};
  MUST(galop_comm_allreduce(r->comm, &all, &all, GALOP_MAX, NULL));
  if (contender != NOTHING)
    check_result(r);
  return us;
}

static bool takes_part(const rank_t *r, int contender) {
  size_t bytes = 2 * (size_t)r->rows.elements;
  if (contender == FLASHINFER || contender == FLASHINFER_EARLY)
    return !uses_processes && bytes <= MIB;
  return contender != NCCL || (r->nccl && !r->rows.residual);
}

static double median_of(const double samples[ROUNDS]) {
  double sorted[ROUNDS];
  memcpy(sorted, samples, sizeof sorted);
  return median(sorted, ROUNDS);
}

static void report(const rank_t *r, const char *name, const char *peer_name,
                   double samples[CONTENDERS][ROUNDS], int peer) {
  char title[64], label[64];
  double pair[SIDES][ROUNDS];
  size_t bytes = 2 * (size_t)r->rows.elements;
  snprintf(title, sizeof title, "%s %s", name, peer_name);
  snprintf(label, sizeof label, "%d ranks, %zu %s", ranks, bytes / (bytes >= MIB ? MIB : KIB),
           bytes >= MIB ? "MiB" : "KiB");
  memcpy(pair[OURS], samples[GALOP], sizeof *pair);
  memcpy(pair[PEER], samples[peer], sizeof *pair);
  if (r->rows.rank == 0 && takes_part(r, peer))
    print_samples(title, label, pair);
}

static void compare(rank_t *r, const char *name, size_t bytes, bool in_graphs) {
  galop_graph_t *graphs[CONTENDERS] = {0};
  double samples[CONTENDERS][ROUNDS] = {0};
  r->rows.elements = (uint32_t)(bytes / 2);
  r->rows.seed++;
  for (int side = 0; in_graphs && side < CONTENDERS; side++)
    graphs[side] = takes_part(r, side) ? capture(r, side) : NULL;
  for (int round = -1; round < ROUNDS; round++) {
    double ordinary = in_graphs ? sample(r, NOTHING, graphs[NOTHING]) : 0;
    for (int side = GALOP; side < CONTENDERS; side++)
      if (takes_part(r, side))
        samples[side][round < 0 ? 0 : round] = sample(r, side, graphs[side]) - ordinary;
  }
  for (int side = 0; side < CONTENDERS; side++)
    galop_release(graphs[side]);
  bool early_wins = median_of(samples[FLASHINFER_EARLY]) < median_of(samples[FLASHINFER]);
  report(r, name, "flashinfer", samples, early_wins ? FLASHINFER_EARLY : FLASHINFER);
  report(r, name, "nccl", samples, NCCL);
  MUST(galop_comm_barrier(r->comm));
}

static void *allocate(const rank_t *r, size_t bytes) {
  galop_resource_t *plain;
  void *memory;
  MUST(galop_plain_resource_create(GPU, &plain));
  MUST(galop_alloc(plain, bytes, r->stream, &memory));
  return memory;
}

static void start_nccl(rank_t *r) {
  ncclUniqueId id;
  DLTensor bytes = {&id, {kDLCPU, 0}, 1, GALOP_UINT8, (int64_t[]){sizeof id}, NULL, 0};
  if (r->rows.rank == 0)
    MUST(ncclGetUniqueId(&id));
  MUST(galop_comm_broadcast(r->comm, &bytes, &bytes, 0, NULL));
  MUST(ncclCommInitRank(&r->nccl, ranks, id, r->rows.rank));
}

static void compare_threads(rank_t *r) {
  const size_t most = ranks == 8 ? MIB / 2 : MIB; /* for FlashInfer, which would hang */
  void *residual = allocate(r, MIB);
  r->rows.weight = allocate(r, ROW_BYTES);
  MUST(galop_comm_barrier(r->comm));
  for (size_t bytes = ROW_BYTES; bytes <= (r->nccl ? LARGEST : most); bytes *= bytes < MIB ? 2 : 4)
    compare(r, "gpu_allreduce", bytes, true);
  compare(r, "gpu_plain_calls", ROW_BYTES, false);
  r->rows.residual = residual;
  for (size_t bytes = ROW_BYTES; bytes <= most; bytes *= 2)
    compare(r, "gpu_rms_norm", bytes, true);
}

static void *run_rank(void *argument) {
  rank_t *r = argument;
  galop_comm_options_t options = {sizeof options, GPU, "cuda"};
  MUST(galop_comm_create(r->bootstrap, &options, &r->comm));
  r->rows = (rows_t){.input = allocate(r, LARGEST),
                     .output = allocate(r, LARGEST),
                     .rank = galop_comm_rank(r->comm),
                     .ranks = ranks};
  r->figures = allocate(r, KIB);
  if (uses_processes || ranks <= 4)
    start_nccl(r);
  if (uses_processes) {
    compare(r, "gpu_processes", 4 * KIB, false);
    compare(r, "gpu_processes", 16 * MIB, false);
  } else {
    compare_threads(r);
  }
  return NULL;
}

static void open_gpu(void) {
  const char *names[KERNELS] = {"stamp", "produce", "count_errors"};
  galop_device_info_t info = {.struct_size = sizeof info};
  galop_module_t *module;
  MUST(galop_device_describe(GPU, &info));
  processors = info.processors;
  MUST(galop_cuda_module_create(
      gpu_bench_image, (uintptr_t)gpu_bench_image_end - (uintptr_t)gpu_bench_image, &module));
  for (int i = 0; i < KERNELS; i++) {
    MUST(galop_module_kernel(module, names[i], &kernels[i]));
    MUST(galop_kernel_preload(kernels[i], GPU));
  }
}

static void run_threads(void) {
  galop_bootstrap_t *bootstraps[MOST_RANKS];
  pthread_t threads[MOST_RANKS];
  static rank_t all[MOST_RANKS];
  open_gpu();
  MUST(galop_bootstrap_create_threads(ranks, 15, bootstraps));
  for (int id = 0; id < ranks; id++) {
    all[id].bootstrap = bootstraps[id];
    MUST(galop_stream_create(GPU, &all[id].stream));
  }
  flashinfer_prepare(ranks, MIB);
  for (int id = 0; id < ranks; id++)
    MUST(pthread_create(&threads[id], NULL, run_rank, &all[id]));
  for (int id = 0; id < ranks; id++)
    pthread_join(threads[id], NULL);
}

static void run_processes(void) {
  galop_token_t token;
  MUST(galop_token_create(&token));
  for (int id = 0; id < ranks; id++)
    if (fork() == 0) {
      rank_t r = {0};
      open_gpu();
      MUST(galop_bootstrap_create_token(id, ranks, &token, 60, &r.bootstrap));
      MUST(galop_stream_create(GPU, &r.stream));
      run_rank(&r);
      _exit(0);
    }
  for (int status; wait(&status) > 0;)
    must(status == 0, "a rank has failed");
}

/* What lets the peers' ranks share a GPU, on this host alone. Loading a kernel late could wait for
 * one that waits for it. */
static void configure_peers(void) {
  char blocks[16];
  snprintf(blocks, sizeof blocks, "%d", 64 / ranks);
  setenv("CUDA_MODULE_LOADING", "EAGER", false);
  setenv("NCCL_MAX_CTAS", blocks, false);
  setenv("NCCL_MULTI_RANK_GPU_ENABLE", "1", true);
  setenv("NCCL_NVLS_ENABLE", "0", true);
  setenv("NCCL_RUNTIME_CONNECT", "0", true);
  setenv("NCCL_GRAPH_MIXING_SUPPORT", "0", false); /* which is faster, and not needed here */
  setenv("NCCL_SOCKET_IFNAME", "lo", true);
  setenv("NCCL_IB_DISABLE", "1", true);
}

int main(int argc, char **argv) {
  ranks = argc == 3 ? (int)strtol(argv[2], NULL, 10) : 0;
  must(ranks == 2 || ranks == 4 || ranks == 8, "usage: gpu_collectives threads|processes 2|4|8");
  uses_processes = strcmp(argv[1], "processes") == 0;
  configure_peers();
  uses_processes ? run_processes() : run_threads();
  _exit(0); /* the peers' handlers at exit would wait for their threads */
}
