/* What streams do to memory: copies, fills, and writing or awaiting a value. */
#include "driver.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef struct copy {
  work_t work;
  char *to;
  const char *from;             /* NULL for `staged` */
  const gpu_t *writer, *reader; /* NULL for pageable memory */
  size_t bytes;
  char staged[];
} copy_t;

static void run_copy(work_t *work, gpu_t *gpu) {
  const copy_t *copy = (copy_t *)work;
  if (copy->writer)
    memory_check(copy->writer, copy->to, copy->bytes, "a copy's target");
  if (copy->reader)
    memory_check(copy->reader, copy->from, copy->bytes, "a copy's source");
  memmove(copy->to, copy->from ? copy->from : copy->staged, copy->bytes);
}

/* The driver reaches any GPU's plain memory by itself. Other kinds need a grant. */
static const gpu_t *accessor_of(const void *address, const gpu_t *gpu) {
  const block_t *block = block_at(address);
  return !block ? NULL : block->origin == PLAIN ? block->handle.gpu : gpu;
}

/* With pageable memory, the source is read and the target written before the call returns. */
static CUresult queue_copy(char *to, const gpu_t *writer, const char *from, const gpu_t *reader,
                           size_t bytes, CUstream stream) {
  TRY(stream_find(&stream));
  size_t staged = !reader && !stream->capture ? bytes : 0;
  copy_t *copy = allocate(sizeof *copy + staged);
  *copy = (copy_t){WORK(copy_t, run_copy), to, staged ? NULL : from, writer, reader, bytes};
  copy->work.bytes += staged;
  memcpy(copy->staged, from, staged);
  CUresult result = stream_add(stream, &copy->work);
  free(copy);
  if (!writer && !stream->capture)
    stream_drain(stream);
  return result;
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  ENTER_CONTEXT();
  return queue_copy(POINTER(to), accessor_of(POINTER(to), current), POINTER(from),
                    accessor_of(POINTER(from), current), bytes, stream);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext writer, CUdeviceptr from, CUcontext reader,
                           size_t bytes, CUstream stream) {
  ENTER_CONTEXT();
  TRY(stream_find(&stream));
  if (stream->capture)
    return capture_spoil(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  return queue_copy(POINTER(to), writer, POINTER(from), reader, bytes, stream);
}

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  TRY(cuMemcpyAsync(to, from, bytes, NULL));
  return cuStreamSynchronize(NULL);
}

typedef struct fill {
  work_t work;
  char *to;
  int byte;
  size_t bytes;
} fill_t;

static void run_fill(work_t *work, gpu_t *gpu) {
  const fill_t *fill = (fill_t *)work;
  memory_check(gpu, fill->to, fill->bytes, "a fill");
  memset(fill->to, fill->byte, fill->bytes);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t bytes, CUstream stream) {
  ENTER();
  TRY(stream_find(&stream));
  return stream_add(stream, &(fill_t){WORK(fill_t, run_fill), POINTER(to), byte, bytes}.work);
}

typedef struct word {
  work_t work;
  void *address;
  uint64_t value;
  size_t bytes;
  unsigned flags;
} word_t;

static void run_write(work_t *work, gpu_t *gpu) {
  const word_t *word = (word_t *)work;
  memory_check(gpu, word->address, word->bytes, "a stream's write");
  if (word->bytes == sizeof(uint32_t))
    __atomic_store_n((uint32_t *)word->address, (uint32_t)word->value, __ATOMIC_RELEASE);
  else
    __atomic_store_n((uint64_t *)word->address, word->value, __ATOMIC_RELEASE);
}

static bool has_arrived(const word_t *word) {
  int unused_bits = 64 - 8 * (int)word->bytes;
  uint64_t found = unused_bits ? __atomic_load_n((uint32_t *)word->address, __ATOMIC_ACQUIRE)
                               : __atomic_load_n((uint64_t *)word->address, __ATOMIC_ACQUIRE);
  switch (word->flags & ~CU_STREAM_WAIT_VALUE_FLUSH) {
  case CU_STREAM_WAIT_VALUE_GEQ: return (int64_t)((found - word->value) << unused_bits) >= 0;
  case CU_STREAM_WAIT_VALUE_EQ: return found == word->value;
  case CU_STREAM_WAIT_VALUE_AND: return found & word->value;
  default: return ~(found | word->value) << unused_bits;
  }
}

static void run_await(work_t *work, gpu_t *gpu) {
  const word_t *word = (word_t *)work;
  for (;;) {
    memory_check(gpu, word->address, word->bytes, "a stream's wait");
    if (has_arrived(word))
      return;
    unlock();
    nanosleep(&(struct timespec){0, 200000}, NULL);
    lock();
  }
}

static CUresult queue_word(CUstream stream, bool waits, CUdeviceptr address, uint64_t value,
                           size_t bytes, unsigned flags) {
  TRY(stream_find(&stream));
  NEED(address % bytes == 0 && memory_is_known(POINTER(address)), INVALID_VALUE);
  word_t word = {WORK(word_t, waits ? run_await : run_write), POINTER(address), value, bytes,
                 flags};
  return stream_add(stream, &word.work);
}

CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr to, cuuint32_t value, unsigned flags) {
  ENTER();
  return queue_word(stream, false, to, value, sizeof value, flags);
}

CUresult cuStreamWriteValue64(CUstream stream, CUdeviceptr to, cuuint64_t value, unsigned flags) {
  ENTER();
  return queue_word(stream, false, to, value, sizeof value, flags);
}

CUresult cuStreamWaitValue32(CUstream stream, CUdeviceptr at, cuuint32_t value, unsigned flags) {
  ENTER();
  return queue_word(stream, true, at, value, sizeof value, flags);
}

CUresult cuStreamWaitValue64(CUstream stream, CUdeviceptr at, cuuint64_t value, unsigned flags) {
  ENTER();
  return queue_word(stream, true, at, value, sizeof value, flags);
}

CUresult cuStreamBatchMemOp(CUstream stream, unsigned count, CUstreamBatchMemOpParams *operations,
                            unsigned flags) {
  ENTER();
  NEED(count < 256, INVALID_VALUE);
  for (unsigned i = 0; i < count; i++) {
    const struct CUstreamMemOpWaitValueParams_st *each =
        &operations[i].waitValue; /* as a write's */
    CUstreamBatchMemOpType type = each->operation;
    bool waits = type == CU_STREAM_MEM_OP_WAIT_VALUE_32 || type == CU_STREAM_MEM_OP_WAIT_VALUE_64;
    if (type == CU_STREAM_MEM_OP_WAIT_VALUE_32 || type == CU_STREAM_MEM_OP_WRITE_VALUE_32)
      TRY(queue_word(stream, waits, each->address, each->value, sizeof each->value, each->flags));
    if (type == CU_STREAM_MEM_OP_WAIT_VALUE_64 || type == CU_STREAM_MEM_OP_WRITE_VALUE_64)
      TRY(queue_word(stream, waits, each->address, each->value64, sizeof each->value64,
                     each->flags));
  }
  return CUDA_SUCCESS;
}
