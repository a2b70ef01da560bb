/* Reading one slice of a tensor, with as few and as large reads as it allows. */
#include "base/object.h"
#include "base/wait.h"
#include "device/device.h"
#include "weights/catalog.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>

#define STAGING_BYTES ((size_t)1 << 20)
#define GPU_STAGING_BYTES ((size_t)8 << 20)
#define LARGEST_READ_BYTES ((size_t)16 << 20) /* each counts as progress */
#define PAGE_BYTES ((size_t)4096)
/* Below this, memcpy picks runs out faster than the kernel. */
#define SHORT_RUN_BYTES ((size_t)512)

/* In the file, a slice is `count` runs of `bytes`, one every `stride`. */
typedef struct runs {
  uint64_t offset;
  size_t count, bytes, stride;
} runs_t;

galop_status_t galop_slice_split(int axis, int64_t extent, int64_t unit, int parts, int index,
                                 galop_slice_t *out) {
  REQUIRE(extent >= 0 && unit > 0 && index >= 0 && index < parts && out);
  if (extent % unit)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "cannot cut %" PRId64 " into units of %" PRId64, extent,
                      unit);
  int64_t each = extent / unit / parts, extra = extent / unit % parts;
  int64_t first = index * each + MIN(index, extra);
  *out = (galop_slice_t){axis, first * unit, (first + each + (index < extra)) * unit};
  return GALOP_OK;
}

static galop_status_t plan_runs(const entry_t *entry, const galop_slice_t *slice, int64_t *shape,
                                runs_t *runs) {
  const galop_weight_info_t *info = &entry->info;
  memcpy(shape, info->shape, (size_t)info->ndim * sizeof *shape);
  size_t stored = entry_stored(entry, info->bytes);
  *runs = (runs_t){entry->offset, 1, stored, stored};
  if (!slice)
    return GALOP_OK;
  int axis = slice->axis < 0 ? slice->axis + info->ndim : slice->axis;
  if (axis < 0 || axis >= info->ndim)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "%s: tensor '%s' has %d dimensions, so no axis %d",
                      info->file, info->name, info->ndim, slice->axis);
  if (slice->begin < 0 || slice->begin > slice->end || slice->end > shape[axis])
    return GALOP_FAIL(GALOP_ERR_ARGUMENT,
                      "%s: cannot take %" PRId64 " to %" PRId64 " of the %" PRId64
                      " along axis %d of tensor '%s'",
                      info->file, slice->begin, slice->end, shape[axis], axis, info->name);
  size_t inner = entry_stored(entry, galop_dtype_size(info->dtype)), outer = 1;
  for (int other = 0; other < info->ndim; other++)
    if (other != axis)
      *((other > axis) != entry->column_major ? &inner : &outer) *= (size_t)shape[other];
  size_t stride = inner * (size_t)shape[axis];
  shape[axis] = slice->end - slice->begin;
  size_t bytes = inner * (size_t)shape[axis];
  if (bytes != stride)
    *runs = (runs_t){entry->offset + inner * (size_t)slice->begin, outer, bytes, stride};
  return GALOP_OK;
}

static galop_status_t read_singly(const file_t *file, runs_t runs, char *to) {
  for (size_t i = 0; i < runs.count; i++)
    GALOP_TRY(file_read(file, runs.offset + i * runs.stride, runs.bytes, to + i * runs.bytes));
  return GALOP_OK;
}

/* The kernel puts each run in its place, and every gap in one spare page. */
static galop_status_t read_scattered(const file_t *file, runs_t runs, char *to) {
  enum { BATCH = 256 };
  char spare[PAGE_BYTES];
  struct iovec parts[2 * BATCH];
  size_t gap = runs.stride - runs.bytes;
  for (size_t done = 0; done < runs.count; done += BATCH) {
    char *first = to + done * runs.bytes;
    runs_t batch = {runs.offset + done * runs.stride, MIN(runs.count - done, BATCH), runs.bytes,
                    runs.stride};
    for (size_t i = 0; i < batch.count; i++) {
      parts[2 * i] = (struct iovec){first + i * runs.bytes, runs.bytes};
      parts[2 * i + 1] = (struct iovec){spare, gap};
    }
    ssize_t got = preadv(file->fd, parts, 2 * (int)batch.count - 1, (off_t)batch.offset);
    if (got != (ssize_t)(batch.count * runs.stride - gap))
      GALOP_TRY(read_singly(file, batch, first)); /* which finishes a short read, or says why not */
  }
  return GALOP_OK;
}

static galop_status_t read_staged(const file_t *file, runs_t runs, char *to) {
  char *staging = malloc(STAGING_BYTES);
  if (!staging)
    return FAIL_MEMORY();
  galop_status_t status = GALOP_OK;
  for (size_t done = 0, batch; done < runs.count && status == GALOP_OK; done += batch) {
    batch = MIN(runs.count - done, STAGING_BYTES / runs.stride);
    status = file_read(file, runs.offset + done * runs.stride,
                       (batch - 1) * runs.stride + runs.bytes, staging);
    for (size_t i = 0; i < batch && status == GALOP_OK; i++)
      memcpy(to + (done + i) * runs.bytes, staging + i * runs.stride, runs.bytes);
  }
  free(staging);
  return status;
}

/* Gaps of up to a page are read through: the disk delivers them anyway, and a call for each run
 * costs more. */
static galop_status_t read_runs(const file_t *file, runs_t runs, char *to) {
  if (runs.count == 1 || runs.stride - runs.bytes > PAGE_BYTES || runs.bytes > 4 * PAGE_BYTES)
    return read_singly(file, runs, to);
  return runs.bytes < SHORT_RUN_BYTES ? read_staged(file, runs, to)
                                      : read_scattered(file, runs, to);
}

/* The next runs, or part of one, of at most `most` bytes after the first `done`. */
static runs_t next_batch(runs_t runs, size_t done, size_t most) {
  size_t run = done / runs.bytes, within = done % runs.bytes;
  return (runs_t){runs.offset + run * runs.stride + within,
                  MIN(runs.count - run, MAX(most / runs.bytes, 1)), MIN(runs.bytes - within, most),
                  runs.stride};
}

static void swap_bytes(char *data, size_t bytes, DLDataType dtype) {
  size_t word = galop_dtype_size(dtype) / (dtype.code == kDLComplex ? 2 : 1);
  for (char *at = data; at < data + bytes; at += word)
    for (size_t low = 0, high = word - 1; low < high; low++, high--) {
      char byte = at[low];
      at[low] = at[high];
      at[high] = byte;
    }
}

/* In place: the second half of `data` holds the upper halves of all its words. */
static void widen_halves(char *data, size_t bytes) {
  enum { BLOCK = 64 };
  uint16_t halves[BLOCK] = {0};
  uint32_t words[BLOCK];
  for (size_t done = 0; done < bytes; done += sizeof words) {
    size_t part = MIN(bytes - done, sizeof words);
    memcpy(halves, data + (bytes + done) / 2, part / 2);
    for (int i = 0; i < BLOCK; i++)
      words[i] = (uint32_t)halves[i] << 16;
    memcpy(data + done, words, part);
  }
}

typedef struct source {
  const entry_t *entry;
  file_t *file;
  runs_t runs;
} source_t;

/* Reads the next piece of the slice, in the file's order of elements. `done`, `most` and `*bytes`
 * count decoded bytes. */
static galop_status_t read_piece(const source_t *source, size_t done, size_t most, char *to,
                                 size_t *bytes) {
  const entry_t *entry = source->entry;
  runs_t batch = next_batch(source->runs, entry_stored(entry, done), entry_stored(entry, most));
  size_t stored = batch.count * batch.bytes;
  *bytes = entry->encoding == UPPER_HALVES ? 2 * stored : stored;
  GALOP_TRY(read_runs(source->file, batch, to + *bytes - stored));
  wait_note_progress();
  if (entry->encoding == UPPER_HALVES)
    widen_halves(to, *bytes);
  if (entry->encoding == BYTES_SWAPPED)
    swap_bytes(to, *bytes, entry->info.dtype);
  return GALOP_OK;
}

static galop_status_t read_to_host(const source_t *source, const DLTensor *tensor) {
  size_t total = galop_tensor_bytes(tensor);
  /* What must be decoded is read in pieces that are then still in the cache. */
  size_t most = source->entry->encoding == AS_IN_MEMORY ? LARGEST_READ_BYTES : STAGING_BYTES;
  for (size_t done = 0, bytes; done < total; done += bytes)
    GALOP_TRY(read_piece(source, done, most, (char *)tensor->data + done, &bytes));
  return GALOP_OK;
}

static galop_status_t stage_to_gpu(const source_t *source, char *staging, const DLTensor *tensor,
                                   galop_stream_t *stream) {
  for (size_t done = 0, bytes, total = galop_tensor_bytes(tensor); done < total; done += bytes) {
    GALOP_TRY(read_piece(source, done, GPU_STAGING_BYTES, staging, &bytes));
    GALOP_TRY(copy_and_wait((char *)tensor->data + done, staging, bytes, stream));
  }
  return GALOP_OK;
}

/* Puts a column-major slice at `to`, laid out as `tensor` is. */
static galop_status_t stage_transposed(const source_t *source, char *staging,
                                       const DLTensor *tensor, char *to) {
  size_t element = galop_dtype_size(tensor->dtype);
  int64_t index[GALOP_MAX_DIMS] = {0}, position = 0;
  for (size_t done = 0, bytes, total = galop_tensor_bytes(tensor); done < total; done += bytes) {
    GALOP_TRY(read_piece(source, done, STAGING_BYTES, staging, &bytes));
    for (const char *from = staging; from < staging + bytes; from += element) {
      memcpy(to + (size_t)position * element, from, element);
      for (int axis = 0; axis < tensor->ndim; axis++) {
        position += tensor->strides[axis];
        if (++index[axis] < tensor->shape[axis])
          break;
        position -= index[axis] * tensor->strides[axis];
        index[axis] = 0;
      }
    }
  }
  return GALOP_OK;
}

/* `scratch` has room for the whole slice, and for staging after it. */
static galop_status_t transpose_to_gpu(const source_t *source, char *scratch,
                                       const DLTensor *tensor, galop_stream_t *stream) {
  size_t bytes = galop_tensor_bytes(tensor);
  GALOP_TRY(stage_transposed(source, scratch + bytes, tensor, scratch));
  return copy_and_wait(tensor->data, scratch, bytes, stream);
}

static galop_status_t read_source(const source_t *source, const DLTensor *tensor,
                                  galop_stream_t *stream) {
  size_t bytes = galop_tensor_bytes(tensor);
  bool host = device_is_host(tensor->device), transposes = source->entry->column_major;
  if (host && !transposes)
    return read_to_host(source, tensor);
  size_t staging = MIN(bytes, transposes ? STAGING_BYTES : GPU_STAGING_BYTES);
  char *scratch = calloc(1, staging + (transposes && !host ? bytes : 0));
  if (!scratch)
    return FAIL_MEMORY();
  galop_status_t status = host         ? stage_transposed(source, scratch, tensor, tensor->data)
                          : transposes ? transpose_to_gpu(source, scratch, tensor, stream)
                                       : stage_to_gpu(source, scratch, tensor, stream);
  free(scratch);
  return status;
}

static galop_status_t fill_tensor(const entry_t *entry, runs_t runs, const DLTensor *tensor,
                                  galop_stream_t *stream) {
  if (!galop_tensor_bytes(tensor))
    return GALOP_OK;
  source_t source = {.entry = entry, .runs = runs};
  GALOP_TRY(file_reopen(entry->file, &source.file));
  galop_status_t status = read_source(&source, tensor, stream);
  if (status == GALOP_OK) /* a write dates the file before its data can be read */
    status = file_check_unchanged(source.file);
  galop_release(source.file);
  return status;
}

galop_status_t galop_weights_read(const galop_weights_t *weights, const char *name,
                                  const galop_slice_t *slice, galop_resource_t *resource,
                                  galop_stream_t *stream, galop_tensor_t **out) {
  REQUIRE(out);
  const galop_weight_info_t *info;
  GALOP_TRY(galop_weights_find(weights, name, &info));
  const entry_t *entry = (const entry_t *)info;
  if (entry->obstacle)
    return GALOP_FAIL(GALOP_ERR_FORMAT, "%s: cannot read tensor '%s': %s", info->file, info->name,
                      entry->obstacle);
  int64_t shape[GALOP_MAX_DIMS];
  runs_t runs;
  galop_tensor_t *tensor;
  GALOP_TRY(plan_runs(entry, slice, shape, &runs));
  GALOP_TRY(galop_tensor_create(info->dtype, info->ndim, shape, resource, stream, &tensor));
  RETURN_OBJECT(fill_tensor(entry, runs, &tensor->dl, stream), tensor, out);
}
