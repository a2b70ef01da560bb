/* The suite that every communicator back end must pass, as a worker function.
 *
 * Every rank can derive every other's input, so each checks its own output against the scalar
 * reference, bit for bit. That one reference serves all sizes, offsets, algorithms and devices,
 * which is the same-bits rule. Guard bytes around the output must stay as they were. */
#include "conformance.h"
#include "reference.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
  ALLREDUCE,
  REDUCE,
  REDUCE_SCATTER,
  ALLGATHER,
  BROADCAST,
  SCATTER,
  GATHER,
  ALL_TO_ALL,
  SHIFT
};
enum { OPERATIONS = SHIFT + 1, MOST_RANKS = 64, GUARD_BYTES = 128, GUARD = 0xa5 };

static const char *const names[] = {"allreduce", "reduce",     "reduce_scatter",
                                    "allgather", "broadcast",  "scatter",
                                    "gather",    "all_to_all", "send and recv"};

typedef struct trial {
  const galop_worker_t *worker;
  galop_comm_t *comm;
  galop_symmetric_t *symmetric; /* on a GPU */
  char *scratch; /* kept between trials, since fresh pages cost more than the trials do */
  size_t scratch_bytes;
  int rank, size;
  uint64_t seed;
  int operation, root;
  DLDataType dtype, scalar; /* a complex element is two scalars, and any other is one */
  int64_t scalars_each;
  galop_reduction_t reduction;
  int64_t part;
  size_t shift; /* of the tensors from alignment, in bytes */
  bool uneven, in_place, aligned, scaled;
  bool exact; /* the order of a reduction is not ours, so its inputs make that not matter */
} trial_t;

static bool send_is_parted(const trial_t *t) {
  return t->operation == REDUCE_SCATTER || t->operation == SCATTER || t->operation == ALL_TO_ALL;
}

static bool recv_is_parted(const trial_t *t) {
  return t->operation == ALLGATHER || t->operation == GATHER || t->operation == ALL_TO_ALL;
}

/* The elements that go from one rank to another. Uneven ones are sometimes 0. */
static int64_t count_between(const trial_t *t, int from, int to) {
  if (!t->uneven)
    return t->part;
  int a = recv_is_parted(t) ? from : 0, b = send_is_parted(t) ? to : 0;
  uint64_t pick = scramble(t->seed + (uint64_t)(t->in_place ? a + b : a * MOST_RANKS + b));
  return pick % 4 ? (int64_t)(pick / 4 % (uint64_t)(2 * t->part + 1)) : 0;
}

static int64_t send_offset(const trial_t *t, int from, int to) {
  int64_t offset = 0;
  for (int earlier = 0; send_is_parted(t) && earlier < to; earlier++)
    offset += count_between(t, from, earlier);
  return offset;
}

static int64_t recv_offset(const trial_t *t, int from, int to) {
  int64_t offset = 0;
  for (int earlier = 0; recv_is_parted(t) && earlier < from; earlier++)
    offset += count_between(t, earlier, to);
  return offset;
}

/* Inputs repeat after this many scalars, so that long tensors take no longer to work out. It is
 * twice a prime, and so unlike any distance by which a slice or a chunk could be misplaced. The
 * work grows with the square of the ranks. */
static int64_t period_of(const trial_t *t) {
  return t->size <= 3 ? 2 * 2039 : t->size <= 8 ? 2 * 251 : 2 * 61;
}

/* `index` counts scalars. */
static uint64_t input(const trial_t *t, int rank, int64_t index) {
  uint64_t seed = t->seed + (uint64_t)(index % period_of(t)) * MOST_RANKS + (uint64_t)rank;
  return t->exact ? exact_element(t->scalar, seed) : sample_element(t->scalar, seed);
}

/* Ranks differ in their scales, and in their types: the tensor's own, or a wider one. */
static DLDataType scale_type(const trial_t *t, int rank) {
  uint64_t pick = (t->seed + (uint64_t)rank) % 3;
  if (t->scalar.code == kDLInt || t->scalar.code == kDLUInt)
    return pick ? t->scalar : GALOP_INT64;
  return pick == 2 ? t->scalar : pick ? GALOP_FLOAT32 : GALOP_FLOAT64;
}

static uint64_t scale_of(const trial_t *t, int rank) {
  return (t->exact ? exact_element : sample_element)(scale_type(t, rank),
                                                     ~t->seed + (uint64_t)rank);
}

static uint64_t term(const trial_t *t, int rank, int64_t index) {
  uint64_t bits = input(t, rank, index);
  return t->scaled ? reference_scale(t->scalar, bits, scale_type(t, rank), scale_of(t, rank))
                   : bits;
}

static uint64_t reduced(const trial_t *t, int64_t index) {
  uint64_t all[2][MOST_RANKS];
  bool takes_both = t->scalars_each == 2 && t->reduction == GALOP_PROD;
  for (int part = 0; part <= takes_both; part++)
    for (int rank = 0; rank < t->size; rank++)
      all[part][rank] = term(t, rank, takes_both ? index / 2 * 2 + part : index);
  return takes_both ? reference_complex_product(t->scalar, all[0], all[1], t->size, index % 2)
                    : reference_reduce(t->scalar, t->reduction, all[0], t->size);
}

/* Neighbours in a ring; the lower sends first, so that large messages cannot deadlock. */
static galop_status_t shift(const trial_t *t, const DLTensor *send, const DLTensor *recv) {
  galop_stream_t *stream = t->worker->stream;
  int next = (t->rank + 1) % t->size, previous = (t->rank + t->size - 1) % t->size;
  if (t->rank % 2 == 0)
    GALOP_TRY(galop_comm_send(t->comm, send, next, stream));
  GALOP_TRY(galop_comm_recv(t->comm, recv, previous, stream));
  return t->rank % 2 ? galop_comm_send(t->comm, send, next, stream) : GALOP_OK;
}

/* The scale lies at the start of the tensors' buffer too. Every other rank takes it from there. */
static galop_status_t call_scaled(const trial_t *t, const DLTensor *send, const DLTensor *recv,
                                  const int64_t *counts) {
  static const galop_op_kind_t kinds[] = {GALOP_OP_ALLREDUCE, GALOP_OP_REDUCE,
                                          GALOP_OP_REDUCE_SCATTER};
  uint64_t bits = scale_of(t, t->rank);
  bool in_buffer = (t->seed / 3 + (uint64_t)t->rank) % 2;
  DLTensor scale = {in_buffer ? send->data : &bits,
                    in_buffer ? send->device : (DLDevice){kDLCPU, 0},
                    .dtype = scale_type(t, t->rank)};
  galop_op_t op = {sizeof op,
                   t->comm,
                   kinds[t->operation],
                   t->reduction,
                   send,
                   recv,
                   t->worker->stream,
                   .root = t->operation == REDUCE ? t->root : 0,
                   .counts = counts,
                   .scale = &scale};
  return galop_comm_post(&op, 1, 0, NULL);
}

static galop_status_t call(const trial_t *t, const DLTensor *send, const DLTensor *recv) {
  int64_t out[MOST_RANKS], in[MOST_RANKS];
  for (int peer = 0; peer < t->size; peer++) {
    out[peer] = count_between(t, t->rank, peer);
    in[peer] = count_between(t, peer, t->rank);
  }
  const int64_t *outs = t->uneven ? out : NULL, *ins = t->uneven ? in : NULL;
  galop_stream_t *s = t->worker->stream;
  galop_comm_t *c = t->comm;
  bool root = t->rank == t->root;
  if (t->scaled)
    return call_scaled(t, send, recv, outs);
  switch (t->operation) {
  case ALLREDUCE: return galop_comm_allreduce(c, send, recv, t->reduction, s);
  case REDUCE: return galop_comm_reduce(c, send, root ? recv : NULL, t->reduction, t->root, s);
  case REDUCE_SCATTER: return galop_comm_reduce_scatter(c, send, recv, outs, t->reduction, s);
  case ALLGATHER: return galop_comm_allgather(c, send, recv, ins, s);
  case BROADCAST: return galop_comm_broadcast(c, root ? send : NULL, recv, t->root, s);
  case SCATTER: return galop_comm_scatter(c, root ? send : NULL, recv, outs, t->root, s);
  case GATHER: return galop_comm_gather(c, send, root ? recv : NULL, ins, t->root, s);
  case ALL_TO_ALL: return galop_comm_all_to_all(c, send, recv, outs, ins, s);
  default: return shift(t, send, recv);
  }
}

/* A copy of a fixed size is a store; any other is a call, which sanitizers make slow. */
static inline void put(char *to, uint64_t bits, size_t element) {
  switch (element) {
  case 1: memcpy(to, &bits, 1); break;
  case 2: memcpy(to, &bits, 2); break;
  case 4: memcpy(to, &bits, 4); break;
  default: memcpy(to, &bits, 8);
  }
}

/* `count` scalars from `first` on: a rank's input, or with no rank the reduction of all. */
static void write_scalars(const trial_t *t, char *to, int rank, int64_t first, int64_t count) {
  size_t scalar = galop_dtype_size(t->scalar), bytes = (size_t)count * scalar;
  for (int64_t i = 0; i < count && i < period_of(t); i++)
    put(to + (size_t)i * scalar, rank < 0 ? reduced(t, first + i) : input(t, rank, first + i),
        scalar);
  for (size_t done = (size_t)period_of(t) * scalar; done < bytes; done *= 2)
    memcpy(to + done, to, done < bytes - done ? done : bytes - done);
}

static void write_expected(const trial_t *t, char *recv) {
  bool reduces = t->operation <= REDUCE_SCATTER;
  if ((t->operation == REDUCE || t->operation == GATHER) && t->rank != t->root)
    return;
  int only = t->operation == SHIFT ? (t->rank + t->size - 1) % t->size : t->root;
  for (int from = 0; from < t->size; from++) {
    if (!recv_is_parted(t) && from != only)
      continue;
    int64_t source = send_offset(t, from, t->rank) * t->scalars_each;
    int64_t count = count_between(t, from, t->rank) * t->scalars_each;
    char *to = recv + (size_t)recv_offset(t, from, t->rank) * galop_dtype_size(t->dtype);
    write_scalars(t, to, reduces ? -1 : from, source, count);
  }
}

/* One buffer holds both tensors and the guards. */
typedef struct layout {
  int64_t send_count, recv_count;
  size_t send_at, recv_at, bytes;
} layout_t;

static layout_t lay_out(const trial_t *t) {
  size_t element = galop_dtype_size(t->dtype), start = GUARD_BYTES + t->shift;
  int me = t->rank, last = t->size - 1;
  layout_t l = {send_is_parted(t) ? send_offset(t, me, last) + count_between(t, me, last)
                                  : count_between(t, me, me),
                recv_is_parted(t) ? recv_offset(t, last, me) + count_between(t, last, me)
                                  : count_between(t, me, me),
                start, start, 0};
  if (!t->in_place)
    l.recv_at += ((size_t)l.send_count * element / GUARD_BYTES + 2) * GUARD_BYTES;
  else if (!send_is_parted(t))
    l.send_at += (size_t)recv_offset(t, me, me) * element;
  else if (!recv_is_parted(t))
    l.recv_at += (size_t)send_offset(t, me, me) * element;
  l.bytes = start + (size_t)(l.send_count + l.recv_count) * element + 3 * (size_t)GUARD_BYTES;
  return l;
}

static galop_status_t compare(const trial_t *t, const layout_t *l, const char *got,
                              const char *expected) {
  size_t scalar = galop_dtype_size(t->scalar);
  if (memcmp(got, expected, l->bytes) == 0)
    return GALOP_OK;
  for (size_t at = l->recv_at % scalar; at + scalar <= l->bytes; at += scalar) {
    uint64_t a = 0, b = 0;
    memcpy(&a, got + at, scalar);
    memcpy(&b, expected + at, scalar);
    if (a != b && !(t->operation <= REDUCE_SCATTER && is_nan(t->scalar, a) && is_nan(t->scalar, b)))
      return GALOP_FAIL(GALOP_ERR_FUNCTION, "scalar %td is %" PRIx64 ", not %" PRIx64,
                        (ptrdiff_t)(at - l->recv_at) / (ptrdiff_t)scalar, a, b);
  }
  return GALOP_OK;
}

static galop_status_t run_in(const trial_t *t, layout_t *l, char *buffer) {
  galop_stream_t *stream = t->worker->stream;
  bool on_cpu = t->worker->device.device_type == kDLCPU;
  char *expected = t->scratch, *host = on_cpu ? buffer : expected + l->bytes;
  memset(expected, GUARD, l->bytes);
  if (t->scaled)
    put(expected, scale_of(t, t->rank), sizeof(uint64_t));
  write_scalars(t, expected + l->send_at, t->rank, 0, l->send_count * t->scalars_each);
  memcpy(host, expected, l->bytes);
  write_expected(t, expected + l->recv_at);
  DLTensor send = {buffer, t->worker->device, 1, t->dtype, &l->send_count, NULL, l->send_at};
  DLTensor recv = {buffer, t->worker->device, 1, t->dtype, &l->recv_count, NULL, l->recv_at};
  GALOP_TRY(on_cpu ? GALOP_OK : galop_copy(buffer, host, l->bytes, stream));
  GALOP_TRY(call(t, &send, &recv));
  GALOP_TRY(galop_comm_sync(t->comm, stream));
  GALOP_TRY(on_cpu ? GALOP_OK : galop_copy(host, buffer, l->bytes, stream));
  GALOP_TRY(galop_stream_sync(stream, 0));
  return compare(t, l, host, expected);
}

static galop_status_t reserve_scratch(trial_t *t, size_t bytes) {
  if (bytes > t->scratch_bytes) {
    free(t->scratch);
    t->scratch = malloc(bytes);
    t->scratch_bytes = t->scratch ? bytes : 0;
  }
  return t->scratch ? GALOP_OK : GALOP_ERR_MEMORY;
}

/* What the caller has not fixed is drawn from the seed, alike on every rank. */
static galop_status_t run_trial(trial_t *t, int operation, DLDataType dtype, int64_t bytes) {
  uint64_t pick = t->seed = scramble(t->seed);
  t->operation = operation;
  t->dtype = dtype;
  t->scalars_each = dtype.code == kDLComplex ? 2 : 1;
  t->scalar = dtype.code == kDLComplex ? GALOP_DTYPE(kDLFloat, dtype.bits / 2) : dtype;
  t->part = bytes / (int64_t)galop_dtype_size(dtype);
  t->root = (int)(pick % 1021) % t->size;
  t->in_place = (pick >> 16 & 1) && operation != SHIFT;
  t->uneven = (pick >> 17 & 1) && (send_is_parted(t) || recv_is_parted(t));
  t->shift = pick >> 18 & 1 && !t->aligned ? (pick >> 20) % 64 : 0;
  t->shift *= !(pick >> 19 & 1) || t->rank % 2; /* ranks may differ */
  t->exact = operation <= REDUCE_SCATTER &&
             rounds_its_own_way(t->comm, names[operation], dtype, t->part, t->reduction);
  if (t->exact && t->reduction == GALOP_AVG && t->size & (t->size - 1))
    return GALOP_OK;
  if (operation == SHIFT && t->size == 1)
    return GALOP_OK;
  layout_t layout = lay_out(t);
  GALOP_TRY(reserve_scratch(t, 2 * layout.bytes));
  void *buffer;
  GALOP_TRY(galop_alloc(t->worker->resource, layout.bytes, t->worker->stream, &buffer));
  /* Now and then the last rank's tensors are private while its peers' are symmetric. */
  bool symmetric = t->symmetric && layout.bytes <= t->symmetric->bytes && pick >> 26 & 1 &&
                   (pick >> 27 & 3 || t->rank < t->size - 1);
  char *used = symmetric ? t->symmetric->data[t->symmetric->rank] : buffer;
  galop_status_t status = run_in(t, &layout, used);
  galop_free(t->worker->resource, buffer, layout.bytes, t->worker->stream);
  if (status == GALOP_OK)
    return GALOP_OK;
  return GALOP_FAIL(status,
                    "%s (reduction %d%s) of %" PRId64 " %s, root %d, in place %d, uneven %d, shift "
                    "%zu: %s",
                    names[operation], t->reduction, t->scaled ? ", scaled" : "", t->part,
                    galop_dtype_name(dtype), t->root, t->in_place, t->uneven, t->shift,
                    galop_error_message());
}

static galop_status_t try_type(trial_t *t, DLDataType dtype) {
  GALOP_TRY(run_trial(t, ALLREDUCE, dtype, 3000 + (int64_t)(t->seed % 3000)));
  GALOP_TRY(run_trial(t, REDUCE + (int)(t->seed % 2), dtype, (int64_t)(t->seed % 300)));
  bool may_be_tuned = t->symmetric && (dtype.code == kDLFloat || dtype.code == kDLBfloat);
  t->aligned = true; /* for the GPU's tuned kernels */
  for (int repeat = 0; may_be_tuned && repeat < 3; repeat++)
    GALOP_TRY(run_trial(t, ALLREDUCE, dtype, 16 * (1 + (int64_t)(t->seed % 3000))));
  t->aligned = false;
  return GALOP_OK;
}

static galop_status_t try_every_type(trial_t *t) {
  enum { /* a bit for each reduction */
         INTEGER = (2 << GALOP_XOR) - 1,
         REAL = (2 << GALOP_AVG) - 1,
         COMPLEX = REAL & ~(1 << GALOP_MIN | 1 << GALOP_MAX),
         BOOL = INTEGER & ~(1 << GALOP_AVG),
  };
  static const struct {
    const char *name;
    int reductions;
  } types[] = {{"int8", INTEGER},       {"int16", INTEGER},
               {"int32", INTEGER},      {"int64", INTEGER},
               {"uint8", INTEGER},      {"uint16", INTEGER},
               {"uint32", INTEGER},     {"uint64", INTEGER},
               {"float16", REAL},       {"float32", REAL},
               {"float64", REAL},       {"bfloat16", REAL},
               {"float8_e4m3fn", REAL}, {"float8_e4m3fnuz", REAL},
               {"float8_e5m2", REAL},   {"float8_e5m2fnuz", REAL},
               {"complex64", COMPLEX},  {"complex128", COMPLEX},
               {"bool", BOOL}};
  for (size_t i = 0; i < sizeof types / sizeof *types; i++) {
    DLDataType dtype;
    GALOP_TRY(galop_dtype_parse(types[i].name, &dtype));
    for (t->reduction = GALOP_SUM; t->reduction <= GALOP_XOR; t->reduction++)
      if (types[i].reductions >> t->reduction & 1)
        GALOP_TRY(try_type(t, dtype));
    t->reduction = GALOP_SUM;
    t->scaled = dtype.code != GALOP_CODE_BOOL;
    GALOP_TRY(t->scaled ? try_type(t, dtype) : GALOP_OK);
    t->scaled = false;
    if (dtype.code == kDLComplex || dtype.code == GALOP_CODE_BOOL) /* two ranks sum in a slot */
      GALOP_TRY(t->size == 2 ? run_trial(t, ALLREDUCE, dtype, 66000) : GALOP_OK);
  }
  return GALOP_OK;
}

/* Sizes on both sides of each point where a back end changes its method. */
static galop_status_t try_every_size(trial_t *t, int64_t largest) {
  static const int64_t sizes[] = {0,     2,     8,      38,     40,     42,     56,    58,
                                  64,    130,   1022,   4096,   4098,   16384,  16386, 65534,
                                  65536, 65538, 150002, 262144, 524290, 1200002};
  const DLDataType moved[] = {GALOP_DTYPE(GALOP_CODE_BOOL, 8), GALOP_FLOAT16,
                              GALOP_DTYPE(GALOP_CODE_FLOAT8_E5M2, 8), GALOP_DTYPE(kDLComplex, 64)};
  for (size_t i = 0; i < sizeof sizes / sizeof *sizes && sizes[i] <= largest; i++)
    for (int operation = 0; operation < OPERATIONS; operation++) {
      DLDataType summed = t->seed % 4 || sizes[i] > 70000 ? GALOP_FLOAT32 : GALOP_BFLOAT16;
      DLDataType other = sizes[i] > 70000 ? GALOP_INT64 : moved[t->seed % 4];
      /* Repeated at one size, for a back end that tries its methods in turn. */
      for (int repeat = sizes[i] == 262144 && operation > REDUCE_SCATTER ? 8 : 1; repeat; repeat--)
        GALOP_TRY(run_trial(t, operation, operation <= REDUCE_SCATTER ? summed : other, sizes[i]));
      if (i % 8 == 0)
        GALOP_TRY(galop_comm_barrier(t->comm));
    }
  return GALOP_OK;
}

static galop_status_t try_all(trial_t *t, int64_t largest) {
  GALOP_TRY(try_every_type(t));
  GALOP_TRY(try_every_size(t, largest));
  return try_norms(t->worker, t->comm, t->seed);
}

/* conform(seed, largest_bytes, in_group): returns the name of the back end that passed. */
static galop_status_t conform(void *unused, const galop_value_t *args, int32_t count,
                              galop_value_t *result) {
  trial_t t = {0};
  int64_t seed, largest;
  bool in_group;
  GALOP_TRY(galop_worker_current(&t.worker));
  GALOP_TRY(galop_unpack(args, count, "iib", &seed, &largest, &in_group));
  t.comm = in_group ? t.worker->group : t.worker->world;
  t.rank = galop_comm_rank(t.comm);
  t.size = galop_comm_size(t.comm);
  t.seed = (uint64_t)seed + (in_group ? (uint64_t)t.worker->group_id : 0);
  if (t.worker->device.device_type == kDLCUDA) /* of all workers, though a group may use it */
    GALOP_TRY(make_symmetric(t.worker, 4 << 20, &t.symmetric));
  galop_status_t status = try_all(&t, largest);
  galop_release(t.symmetric);
  free(t.scratch);
  GALOP_TRY(status);
  *result = galop_string(galop_comm_backend(t.comm));
  return GALOP_OK;
}

static galop_status_t copy_between(const galop_worker_t *w, void *to, const void *from,
                                   size_t bytes) {
  GALOP_TRY(galop_comm_sync(w->world, w->stream));
  GALOP_TRY(to == from ? GALOP_OK : galop_copy(to, from, bytes, w->stream));
  return galop_stream_sync(w->stream, 0);
}

/* In-place collectives on one tensor of int64, whose every element is checked through `data`. */
static galop_status_t check_large(const galop_worker_t *w, const DLTensor *x, int64_t *data) {
  int64_t count = x->shape[0], wrong = 0;
  size_t bytes = galop_tensor_bytes(x);
  for (int64_t i = 0; i < count; i++)
    data[i] = i + w->id;
  GALOP_TRY(copy_between(w, x->data, data, bytes));
  GALOP_TRY(galop_comm_allreduce(w->world, x, x, GALOP_SUM, w->stream));
  GALOP_TRY(copy_between(w, data, x->data, bytes));
  for (int64_t i = 0; i < count; i++) {
    wrong += data[i] != w->workers * i + w->workers * (w->workers - 1) / 2;
    data[i] = w->id == 1 ? -i : 0;
  }
  GALOP_TRY(copy_between(w, x->data, data, bytes));
  GALOP_TRY(galop_comm_broadcast(w->world, x, x, 1, w->stream));
  GALOP_TRY(copy_between(w, data, x->data, bytes));
  for (int64_t i = 0; i < count; i++) {
    wrong += data[i] != -i;
    data[i] = w->id == 0 ? 3 * i : 0;
  }
  GALOP_TRY(copy_between(w, x->data, data, bytes));
  if (w->id < 2)
    GALOP_TRY(w->id ? galop_comm_recv(w->world, x, 0, w->stream)
                    : galop_comm_send(w->world, x, 1, w->stream));
  GALOP_TRY(copy_between(w, data, x->data, bytes));
  for (int64_t i = 0; w->id == 1 && i < count; i++)
    wrong += data[i] != 3 * i;
  return wrong ? GALOP_FAIL(GALOP_ERR_FUNCTION, "%" PRId64 " elements are wrong", wrong) : GALOP_OK;
}

static galop_status_t large(void *unused, const galop_value_t *args, int32_t count,
                            galop_value_t *result) {
  const galop_worker_t *worker;
  const DLTensor *x;
  GALOP_TRY(galop_worker_current(&worker));
  GALOP_TRY(galop_unpack(args, count, "t", &x));
  if (x->device.device_type == kDLCPU)
    return check_large(worker, x, x->data);
  int64_t *mirror = malloc(galop_tensor_bytes(x));
  galop_status_t status = mirror ? check_large(worker, x, mirror) : GALOP_ERR_MEMORY;
  free(mirror);
  return status;
}

GALOP_MODULE({"conform", conform}, {"posted", try_posting}, {"leave_posted", leave_posted},
             {"large", large}, {"replay", replay_collectives})
