/* A stand-in for the part of NCCL that Galop uses, for threads and processes of one host. A call
 * is a host function in its stream, which passes bytes through a small ring for each pair of ranks.
 * As in NCCL, a communicator runs one call or group at a time, and checks nothing between ranks. */
#include "base/common.h"
#include "comm/nccl/guard_protocol.h"
#include "stand_in.h"

#include <cuda.h>
#include <fcntl.h>
#include <nccl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MOST_RANKS = 16, MOST_TRANSFERS = 256, RING_BYTES = 65536, ALL = -1 };

typedef struct ring {
  _Atomic size_t written, read;
  char bytes[RING_BYTES];
} ring_t;

typedef struct shared {
  _Atomic int joined;
  ring_t rings[MOST_RANKS][MOST_RANKS];
} shared_t;

struct ncclComm {
  shared_t *shared;
  int rank, size, gpu;
  pthread_mutex_t turn;
  _Atomic int queued; /* calls outside graphs */
  _Atomic bool has_ended, is_finalizing;
};

typedef struct transfer {
  ring_t *ring;
  bool sends;
  char *data;
  size_t bytes, done;
} transfer_t;

/* None is freed, since a graph may hold it. */
typedef struct batch {
  ncclComm_t comm;
  CUstream stream;
  bool is_captured;
  int count;
  transfer_t transfers[MOST_TRANSFERS];
  char *parts, *result; /* of a reduction */
  size_t part_bytes;
  ncclDataType_t type;
  bool averages;
} batch_t;

static _Thread_local int depth;
static _Thread_local batch_t *open_batch;

static bool setting_is(const char *variable, const char *value) {
  const char *text = getenv(variable);
  return text && strcmp(text, value) == 0;
}

/* For the leak checker's sake, all of it stays reachable. */
static void *allocate_for_good(size_t bytes) {
  static void *_Atomic latest;
  void **link = calloc(1, 2 * sizeof(void *) + bytes);
  *link = atomic_exchange(&latest, (void *)link);
  return (void *)(link + 2);
}

static void advance(transfer_t *transfer) {
  ring_t *ring = transfer->ring;
  size_t at = transfer->sends ? ring->written : ring->read, held = ring->written - ring->read;
  size_t bytes = MIN(transfer->sends ? RING_BYTES - held : held, RING_BYTES - at % RING_BYTES);
  bytes = MIN(bytes, transfer->bytes - transfer->done);
  char *theirs = ring->bytes + at % RING_BYTES, *ours = transfer->data + transfer->done;
  memcpy(transfer->sends ? theirs : ours, transfer->sends ? ours : theirs, bytes);
  *(transfer->sends ? &ring->written : &ring->read) += bytes;
  transfer->done += bytes;
}

static bool is_first_of_its_queue(const batch_t *batch, const transfer_t *transfer) {
  for (const transfer_t *other = batch->transfers; other < transfer; other++)
    if (other->ring == transfer->ring && other->sends == transfer->sends &&
        other->done < other->bytes)
      return false;
  return true;
}

/* Gives the bytes that are left. */
static size_t advance_all(batch_t *batch) {
  bool is_lost = setting_is("STAND_IN_LINKS", "lossy") && !setting_is("NCCL_P2P_DISABLE", "1");
  size_t left = 0;
  for (transfer_t *each = batch->transfers; each < batch->transfers + batch->count; each++) {
    if (!is_lost && is_first_of_its_queue(batch, each))
      advance(each);
    left += each->bytes - each->done;
  }
  return left;
}

#define SUM(type)                                                                                  \
  for (size_t i = 0; i < batch->part_bytes / sizeof(type); i++)                                    \
  ((type *)batch->parts)[i] += ((const type *)part)[i] /* NOLINT(bugprone-macro-parentheses) */

static void sum_parts(const batch_t *batch) {
  for (int rank = 1; rank < batch->comm->size; rank++) {
    const char *part = batch->parts + (size_t)rank * batch->part_bytes;
    if (batch->type == ncclFloat32)
      SUM(float);
    else if (batch->type == ncclInt32)
      SUM(uint32_t);
    else
      SUM(uint8_t);
  }
  for (size_t i = 0; batch->averages && i < batch->part_bytes / sizeof(float); i++)
    ((float *)batch->parts)[i] /= (float)batch->comm->size;
  memcpy(batch->result, batch->parts, batch->part_bytes);
}

static void run_batch(void *argument) {
  batch_t *batch = argument;
  ncclComm_t comm = batch->comm;
  pthread_mutex_lock(&comm->turn);
  for (int i = 0; i < batch->count; i++)
    batch->transfers[i].done = 0;
  while (!comm->has_ended && advance_all(batch))
    usleep(100);
  if (batch->result)
    sum_parts(batch);
  pthread_mutex_unlock(&comm->turn);
  comm->queued -= !batch->is_captured;
}

ncclResult_t ncclGroupStart(void) {
  depth++;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void) {
  batch_t *batch = --depth ? NULL : open_batch;
  CUstreamCaptureStatus capture;
  if (!batch)
    return ncclSuccess;
  open_batch = NULL;
  if (batch->comm->has_ended)
    abort();
  if (setting_is("STAND_IN_NCCL", "unconnected")) /* it connects at its first call */
    return ncclSystemError;
  if (cuStreamIsCapturing(batch->stream, &capture))
    return ncclUnhandledCudaError;
  batch->is_captured = capture != CU_STREAM_CAPTURE_STATUS_NONE;
  batch->comm->queued += !batch->is_captured;
  return cuLaunchHostFunc(batch->stream, run_batch, batch) ? ncclUnhandledCudaError : ncclSuccess;
}

static batch_t *begin(ncclComm_t comm, cudaStream_t stream) {
  ncclGroupStart();
  open_batch = open_batch ? open_batch : allocate_for_good(sizeof *open_batch);
  open_batch->comm = comm;
  open_batch->stream = stream;
  return open_batch;
}

/* With ALL as the peer, rank r's bytes lie `r * stride` into `data`. */
static void add(batch_t *batch, bool sends, int peer, const void *data, size_t bytes,
                size_t stride) {
  ncclComm_t comm = batch->comm;
  for (int rank = 0; rank < comm->size && bytes; rank++) {
    if (peer != ALL && peer != rank)
      continue;
    char *part = (char *)data + (size_t)rank * stride;
    if (batch->count == MOST_TRANSFERS ||
        (data != batch->parts && !stand_in_may_access(comm->gpu, part, bytes)))
      abort();
    ring_t *ring = &comm->shared->rings[sends ? comm->rank : rank][sends ? rank : comm->rank];
    batch->transfers[batch->count++] = (transfer_t){ring, sends, part, bytes, 0};
  }
}

static size_t bytes_of(size_t count, ncclDataType_t type) {
  return count * (type == ncclUint8 ? 1 : sizeof(float));
}

ncclResult_t ncclSend(const void *send, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  add(begin(comm, stream), true, peer, send, bytes_of(count, type), 0);
  return ncclGroupEnd();
}

ncclResult_t ncclRecv(void *recv, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  add(begin(comm, stream), false, peer, recv, bytes_of(count, type), 0);
  return ncclGroupEnd();
}

ncclResult_t ncclBroadcast(const void *send, void *recv, size_t bytes, ncclDataType_t uint8,
                           int root, ncclComm_t comm, cudaStream_t stream) {
  batch_t *batch = begin(comm, stream);
  add(batch, true, ALL, send, comm->rank == root ? bytes : 0, 0);
  add(batch, false, root, recv, bytes, 0);
  return ncclGroupEnd();
}

ncclResult_t ncclAllGather(const void *send, void *recv, size_t bytes, ncclDataType_t uint8,
                           ncclComm_t comm, cudaStream_t stream) {
  batch_t *batch = begin(comm, stream);
  add(batch, true, ALL, send, bytes, 0);
  add(batch, false, ALL, recv, bytes, bytes);
  return ncclGroupEnd();
}

/* Only sums of float32, int32 and uint8 are modelled, and the average of float32. */
static ncclResult_t reduce(const void *send, void *recv, size_t count, ncclDataType_t type,
                           ncclRedOp_t reduction, int root, bool scatters, ncclComm_t comm,
                           cudaStream_t stream) {
  bool averages = reduction == ncclAvg && type == ncclFloat32;
  if ((reduction != ncclSum && !averages) ||
      (type != ncclFloat32 && type != ncclInt32 && type != ncclUint8))
    return ncclInvalidArgument;
  size_t bytes = bytes_of(count, type);
  batch_t *batch = begin(comm, stream);
  add(batch, true, root, send, bytes, scatters ? bytes : 0);
  if (root == ALL || root == comm->rank) {
    batch->parts = allocate_for_good(bytes * (size_t)comm->size);
    batch->result = recv;
    batch->part_bytes = bytes;
    batch->type = type;
    batch->averages = averages;
    add(batch, false, ALL, batch->parts, bytes, bytes);
  }
  return ncclGroupEnd();
}

ncclResult_t ncclAllReduce(const void *send, void *recv, size_t count, ncclDataType_t type,
                           ncclRedOp_t reduction, ncclComm_t comm, cudaStream_t stream) {
  return reduce(send, recv, count, type, reduction, ALL, false, comm, stream);
}

ncclResult_t ncclReduce(const void *send, void *recv, size_t count, ncclDataType_t type,
                        ncclRedOp_t reduction, int root, ncclComm_t comm, cudaStream_t stream) {
  return reduce(send, recv, count, type, reduction, root, false, comm, stream);
}

ncclResult_t ncclReduceScatter(const void *send, void *recv, size_t count, ncclDataType_t type,
                               ncclRedOp_t reduction, ncclComm_t comm, cudaStream_t stream) {
  return reduce(send, recv, count, type, reduction, ALL, true, comm, stream);
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
  int version, fd = memfd_create("stand-in NCCL", MFD_CLOEXEC);
  if (ncclGetVersion(&version) != ncclSuccess) /* by name, as NCCL calls itself */
    return ncclInternalError;
  snprintf(id->internal, sizeof id->internal, "/proc/%d/fd/%d", getpid(), fd);
  return ftruncate(fd, sizeof(shared_t)) ? ncclSystemError : ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *out, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t *config) {
  ncclComm_t comm = *out = allocate_for_good(sizeof *comm);
  int fd = open(id.internal, O_RDWR | O_CLOEXEC);
  *comm = (struct ncclComm){mmap(NULL, sizeof(shared_t), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0),
                            rank, size, .turn = PTHREAD_MUTEX_INITIALIZER};
  close(fd);
  if (comm->shared == MAP_FAILED || size > MOST_RANKS || cuCtxGetDevice(&comm->gpu))
    return ncclSystemError;
  comm->shared->joined++;
  return config && !config->blocking ? ncclInProgress : ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *size) {
  *size = comm->size;
  return ncclSuccess;
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank) {
  *rank = comm->rank;
  return ncclSuccess;
}

/* Galop's libnccl looks these up too. */
#define NOT_MODELLED(name)                                                                         \
  ncclResult_t absent_##name(void) __asm__(#name);                                                 \
  ncclResult_t absent_##name(void) {                                                               \
    abort();                                                                                       \
  }
NOT_MODELLED(ncclAlltoAll)
NOT_MODELLED(ncclCommShrink)
NOT_MODELLED(ncclCommSplit)
NOT_MODELLED(ncclGather)
NOT_MODELLED(ncclRedOpCreatePreMulSum)
NOT_MODELLED(ncclRedOpDestroy)
NOT_MODELLED(ncclScatter)

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state) {
  if (comm->has_ended)
    abort();
  bool is_busy = comm->shared->joined < comm->size || (comm->is_finalizing && comm->queued);
  *state = is_busy ? ncclInProgress : ncclSuccess;
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  comm->is_finalizing = true;
  return ncclInProgress;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  comm->has_ended = true;
  return ncclSuccess;
}

static _Atomic int destroying;

/* NCCL's own handler at exit would free what that call is using. */
static void refuse_to_exit(void) {
  if (destroying)
    abort();
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  if (setting_is("STAND_IN_NCCL", "slow")) {
    destroying++;
    atexit(refuse_to_exit);
    sleep(6);
    destroying--;
  }
  return ncclCommAbort(comm);
}

ncclResult_t ncclGetVersion(int *version) {
  *version = setting_is("STAND_IN_NCCL", "old") ? 22707 : 22809;
  return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result) {
  return "refused by the stand-in NCCL";
}

const char *ncclGetLastError(ncclComm_t comm) {
  return "";
}

/* Galop cannot use NCCL without the two kernels that enclose its calls. */
static void begin_call(int gpu, void **parameters) {
  const call_begin_t *call = *parameters;
  call->log->timeout_ns = call->timeout_ns;
  __atomic_store_n(&call->log->awaits, call->awaits, __ATOMIC_RELEASE);
}

static void end_call(int gpu, void **parameters) {
  const call_end_t *call = *parameters;
  for (int i = 0; i < 2 && *call->aborted; i++)
    for (size_t at = 0; at < call->bytes[i]; at++)
      call->outputs[i][at] = (char)(call->poison >> at % sizeof call->poison * 8);
  if (!call->log)
    return;
  call->log->awaits = AWAITS_NONE;
  call->log->finished++;
  __atomic_fetch_add(&call->log->finished_outside_graphs, call->is_outside_graphs,
                     __ATOMIC_RELEASE);
}

__attribute__((constructor)) static void replace_kernels(void) {
  stand_in_replace_kernel("galop_nccl_begin", begin_call);
  stand_in_replace_kernel("galop_nccl_end", end_call);
}
