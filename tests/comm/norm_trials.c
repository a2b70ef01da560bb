/* The fused allreduce and RMSNorm. Its bits must be those of the documented order of operations,
 * and that order must be near the result in float64. */
#include "conformance.h"
#include "reference.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { SEND, RESIDUAL, WEIGHT, OUT, TENSORS };
enum { MOST_RANKS = 64, GUARD_BYTES = 64, GUARD = 0xa5 };
#define EPSILON 1e-3f

typedef struct trial {
  const galop_worker_t *worker;
  galop_comm_t *comm;
  uint64_t seed;
  bool exact;
  DLDataType dtypes[TENSORS];
  int64_t counts[TENSORS];
  size_t starts[TENSORS], bytes; /* in one buffer */
} trial_t;

static uint64_t input(const trial_t *t, int tensor, int rank, int64_t index) {
  uint64_t seed =
      t->seed + ((uint64_t)index * MOST_RANKS + (uint64_t)rank) * TENSORS + (uint64_t)tensor;
  return t->exact && tensor == SEND
             ? exact_element(t->dtypes[SEND], seed)
             : encode(t->dtypes[tensor], (double)(int64_t)scramble(seed) * 0x1p-62);
}

static void put(const trial_t *t, char *buffer, int tensor, int64_t index, uint64_t bits) {
  size_t each = galop_dtype_size(t->dtypes[tensor]);
  memcpy(buffer + t->starts[tensor] + (size_t)index * each, &bits, each);
}

static float fold(const float *values, int count, int stride) {
  return count == 1
             ? *values
             : fold(values, count / 2, 2 * stride) + fold(values + stride, count / 2, 2 * stride);
}

static galop_status_t expect_row(const trial_t *t, int64_t first, float *row, char *expected) {
  DLDataType dtype = t->dtypes[SEND];
  int64_t width = t->counts[WEIGHT], per_word = 64 / dtype.bits;
  float words[32] = {0}, totals[32] = {0};
  double precise = 0;
  for (int64_t i = 0; i < width; i++) {
    uint64_t all[MOST_RANKS];
    for (int rank = 0; rank < galop_comm_size(t->comm); rank++)
      all[rank] = input(t, SEND, rank, first + i);
    uint64_t pair[] = {reference_reduce(dtype, GALOP_SUM, all, galop_comm_size(t->comm)),
                       input(t, RESIDUAL, 0, first + i)};
    uint64_t added = reference_reduce(dtype, GALOP_SUM, pair, 2);
    put(t, expected, RESIDUAL, first + i, added);
    row[i] = (float)decode(dtype, added);
    words[i / per_word % 32] += row[i] * row[i];
    if ((i + 1) % (32 * per_word) == 0 || i + 1 == width) {
      totals[i / (32 * per_word) % 32] += fold(words, 32, 1);
      memset(words, 0, sizeof words);
    }
    precise += (double)row[i] * row[i];
  }
  float scale = 1 / sqrtf(fold(totals, 32, 1) / (float)width + EPSILON);
  if (fabs(scale * sqrt(precise / (double)width + EPSILON) - 1) > 1e-6)
    return GALOP_FAIL(GALOP_ERR_FUNCTION, "the scale %g is not near the true one", scale);
  for (int64_t i = 0; i < width; i++) {
    float weight = (float)decode(t->dtypes[WEIGHT], input(t, WEIGHT, 0, i));
    put(t, expected, OUT, first + i, encode(dtype, row[i] * scale * weight));
  }
  return GALOP_OK;
}

static galop_status_t run_in(trial_t *t, char *buffer, char *host, float *row) {
  galop_stream_t *stream = t->worker->stream;
  char *expected = host + t->bytes;
  DLTensor dl[TENSORS];
  memset(host, GUARD, t->bytes);
  for (int tensor = 0; tensor < TENSORS; tensor++) {
    dl[tensor] = (DLTensor){buffer, t->worker->device, 1, t->dtypes[tensor], &t->counts[tensor],
                            NULL,   t->starts[tensor]};
    for (int64_t i = 0; tensor != OUT && i < t->counts[tensor]; i++)
      put(t, host, tensor, i, input(t, tensor, tensor == SEND ? galop_comm_rank(t->comm) : 0, i));
  }
  memcpy(expected, host, t->bytes);
  for (int64_t first = 0; first < t->counts[SEND]; first += t->counts[WEIGHT])
    GALOP_TRY(expect_row(t, first, row, expected));
  GALOP_TRY(galop_copy(buffer, host, t->bytes, stream));
  GALOP_TRY(galop_comm_allreduce_rms_norm(t->comm, &dl[SEND], &dl[RESIDUAL], &dl[WEIGHT], EPSILON,
                                          &dl[OUT], stream));
  GALOP_TRY(galop_comm_sync(t->comm, stream));
  GALOP_TRY(galop_copy(host, buffer, t->bytes, stream));
  GALOP_TRY(galop_stream_sync(stream, 0));
  for (size_t at = 0; at < t->bytes; at++)
    if (host[at] != expected[at])
      return GALOP_FAIL(GALOP_ERR_FUNCTION,
                        "byte %zu is wrong; the residual begins at %zu, out at %zu", at,
                        t->starts[RESIDUAL], t->starts[OUT]);
  return GALOP_OK;
}

/* One rank in turn has unaligned tensors, so that fused and unfused ranks meet. */
static galop_status_t run_trial(trial_t *t, DLDataType dtype, DLDataType weight_dtype, int64_t rows,
                                int64_t width) {
  uint64_t pick = t->seed = scramble(t->seed);
  size_t shift = (int)(pick % 1021) % (2 * galop_comm_size(t->comm)) == galop_comm_rank(t->comm)
                     ? (pick >> 16) % 8
                     : 0;
  t->exact = rounds_its_own_way(t->comm, "allreduce", dtype, rows * width, GALOP_SUM);
  t->bytes = GUARD_BYTES;
  for (int tensor = 0; tensor < TENSORS; tensor++) {
    t->dtypes[tensor] = tensor == WEIGHT ? weight_dtype : dtype;
    t->counts[tensor] = tensor == WEIGHT ? width : rows * width;
    t->starts[tensor] = t->bytes + shift;
    t->bytes +=
        ((size_t)t->counts[tensor] * galop_dtype_size(t->dtypes[tensor]) / GUARD_BYTES + 2) *
        GUARD_BYTES;
  }
  t->starts[OUT] = t->starts[pick >> 24 & 1 ? SEND : OUT];
  void *buffer;
  GALOP_TRY(galop_alloc(t->worker->resource, t->bytes, t->worker->stream, &buffer));
  char *host = malloc(2 * t->bytes);
  float *row = malloc((size_t)width * sizeof *row);
  galop_status_t status = host && row ? run_in(t, buffer, host, row) : GALOP_ERR_MEMORY;
  free(row);
  free(host);
  galop_free(t->worker->resource, buffer, t->bytes, t->worker->stream);
  if (status == GALOP_OK)
    return GALOP_OK;
  return GALOP_FAIL(status, "norm of %" PRId64 " x %" PRId64 " %s with %s weights, shift %zu: %s",
                    rows, width, galop_dtype_name(dtype), galop_dtype_name(weight_dtype), shift,
                    galop_error_message());
}

galop_status_t try_norms(const galop_worker_t *worker, galop_comm_t *comm, uint64_t seed) {
  static const int64_t shapes[][2] = {{0, 8},    {3, 1},    {2, 37},   {1, 576},
                                      {1, 4102}, {20, 576}, {40, 576}, {70, 64},
                                      {140, 64}, {1, 8200}, {40, 8192}};
  const DLDataType dtypes[] = {GALOP_FLOAT32, GALOP_FLOAT16, GALOP_BFLOAT16};
  size_t count = worker->device.device_type == kDLCUDA ? sizeof shapes / sizeof *shapes : 5;
  trial_t t = {.worker = worker, .comm = comm, .seed = seed};
  for (size_t shape = 0; shape < count; shape++)
    for (size_t type = 0; type < 3; type++)
      GALOP_TRY(run_trial(&t, dtypes[type], dtypes[(type + shape) % 3], shapes[shape][0],
                          shapes[shape][1]));
  return GALOP_OK;
}
