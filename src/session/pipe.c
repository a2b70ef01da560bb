#include "session/pipe.h"

#include "base/list.h"
#include "base/value.h"
#include "device/device.h"
#include "tensor/tensor.h"

#include <stdlib.h>
#include <string.h>

#define PIECE_BYTES (PIPE_BYTES / 4)
#define FAIL_MALFORMED(fault) GALOP_FAIL(GALOP_ERR_FORMAT, "a malformed value has arrived: " fault)

enum { DEEPEST = 64 };

/* Both ends cut the stream at the same places, so each piece is one message. */
static galop_status_t transfer_message(const pipe_end_t *end, bool writing, char *memory,
                                       size_t bytes, galop_stream_t *stream) {
  gate_t gate = (writing ? channel_room : channel_arrival)(end->channel, end->other_rank);
  GALOP_TRY(end->wait_for_other(end->context, gate.counter, gate.target));
  message_t *message = writing ? NULL : channel_take(end->channel, end->other_rank);
  if (writing)
    GALOP_TRY(message_create(MESSAGE_DATA, NULL, bytes, &message));
  galop_status_t status = writing ? copy_and_wait(message_contents(message), memory, bytes, stream)
                          : message_content_bytes(message) == bytes
                              ? copy_and_wait(memory, message_contents(message), bytes, stream)
                              : FAIL_MALFORMED("a piece of it has the wrong size");
  if (writing && status == GALOP_OK)
    channel_send(end->channel, end->other_rank, message);
  message_release(message);
  return status;
}

/* Lends the next `bytes` of a buffer. */
static galop_status_t take(galop_bytes_t *buffer, size_t bytes, char **out) {
  if (bytes > buffer->size)
    return FAIL_MALFORMED("it is cut short");
  *out = (char *)buffer->data;
  *buffer = (galop_bytes_t){buffer->data + bytes, buffer->size - bytes};
  return GALOP_OK;
}

static galop_status_t transfer_in_buffer(galop_bytes_t *buffer, bool writing, char *memory,
                                         size_t bytes) {
  char *inside;
  GALOP_TRY(take(buffer, bytes, &inside));
  if (bytes)
    memcpy(writing ? inside : memory, writing ? memory : inside, bytes);
  return GALOP_OK;
}

/* Copies between `memory` and the pipe. A NULL stream is for host memory. */
static galop_status_t transfer(const pipe_end_t *end, bool writing, char *memory, size_t bytes,
                               galop_stream_t *stream) {
  if (end->memory)
    return transfer_in_buffer(end->memory, writing, memory, bytes);
  if (end->channel) {
    for (size_t done = 0; done < bytes; done += FRAGMENT_BYTES)
      GALOP_TRY(
          transfer_message(end, writing, memory + done, MIN(bytes - done, FRAGMENT_BYTES), stream));
    return GALOP_OK;
  }
  pipe_t *pipe = end->pipe;
  _Atomic uint64_t *ours = writing ? &pipe->written : &pipe->read;
  const _Atomic uint64_t *theirs = writing ? &pipe->read : &pipe->written;
  for (size_t done = 0, piece; done < bytes; done += piece) {
    uint64_t at = atomic_load_explicit(ours, memory_order_relaxed);
    piece = MIN(bytes - done, PIECE_BYTES - at % PIECE_BYTES);
    uint64_t lead = writing ? PIPE_BYTES : 0;
    if (at + piece > lead)
      GALOP_TRY(end->wait_for_other(end->context, theirs, at + piece - lead));
    char *inside = pipe->bytes + at % PIPE_BYTES;
    GALOP_TRY(writing ? copy_and_wait(inside, memory + done, piece, stream)
                      : copy_and_wait(memory + done, inside, piece, stream));
    atomic_store_explicit(ours, at + piece, memory_order_release);
    eventcount_notify(end->other_wakeup);
  }
  return GALOP_OK;
}

static galop_status_t write_bytes(const pipe_end_t *end, const void *from, size_t bytes) {
  return transfer(end, true, (char *)from, bytes, NULL);
}

static galop_status_t read_bytes(const pipe_end_t *end, void *to, size_t bytes) {
  return transfer(end, false, to, bytes, NULL);
}

static galop_status_t transfer_elements(const pipe_end_t *end, bool writing,
                                        const DLTensor *tensor) {
  bool on_host = device_is_host(tensor->device);
  if (!on_host && device_is_host(galop_stream_device(end->stream)))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the tensor is on %s, and must be on the CPU",
                      device_name(tensor->device).text);
  return transfer(end, writing, galop_tensor_data(tensor), galop_tensor_bytes(tensor),
                  on_host ? NULL : end->stream);
}

galop_status_t pipe_write_elements(const pipe_end_t *end, const DLTensor *tensor) {
  return transfer_elements(end, true, tensor);
}

galop_status_t pipe_read_elements(const pipe_end_t *end, const DLTensor *tensor) {
  return transfer_elements(end, false, tensor);
}

static galop_status_t measure(const galop_value_t *value, int depth, value_size_t *size) {
  galop_bytes_t text = {0};
  const DLTensor *tensor = value_as_tensor(value);
  size->bytes += sizeof *value;
  if (value_is_plain(value) || value_as_string(value, &text) || value_as_bytes(value, &text)) {
    size->bytes += text.size;
    return GALOP_OK;
  }
  if (value->type == GALOP_TYPE_SHAPE) {
    size->bytes += ((const galop_shape_t *)value->as.pointer)->ndim * sizeof(int64_t);
    return GALOP_OK;
  }
  if (tensor) {
    size_t bytes;
    GALOP_TRY(shape_bytes(tensor->dtype, tensor->ndim, tensor->shape, &bytes));
    if (!galop_tensor_is_dense(tensor))
      return GALOP_FAIL(GALOP_ERR_ARGUMENT, "a tensor that is not dense cannot leave its process");
    size->bytes += (size_t)tensor->ndim * sizeof(int64_t) + sizeof tensor->dtype + bytes;
    size->on_gpu |= !device_is_host(tensor->device);
    return GALOP_OK;
  }
  if (value->type != GALOP_TYPE_ARRAY)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "a value of type %s cannot leave its process",
                      value_type_name(value));
  if (depth == DEEPEST)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "arrays are nested more than %d deep", DEEPEST);
  const galop_array_t *array = value->as.pointer;
  for (int64_t i = 0; i < array->size; i++)
    GALOP_TRY(measure(&array->items[i], depth + 1, size));
  return GALOP_OK;
}

galop_status_t pipe_measure(const galop_value_t *value, value_size_t *out) {
  *out = (value_size_t){0};
  return measure(value, 0, out);
}

/* On the wire a plain value is itself. Any other is its type and a length, then its contents. */
static galop_status_t write_head(const pipe_end_t *end, int32_t type, size_t length,
                                 const void *contents, size_t bytes) {
  galop_value_t head = galop_scalar_(type, (int64_t)length);
  GALOP_TRY(write_bytes(end, &head, sizeof head));
  return write_bytes(end, contents, bytes);
}

galop_status_t pipe_write_value(const pipe_end_t *end, const galop_value_t *value) {
  galop_bytes_t text;
  const DLTensor *tensor = value_as_tensor(value);
  if (value_is_plain(value))
    return write_bytes(end, value, sizeof *value);
  if (value_as_string(value, &text))
    return write_head(end, GALOP_TYPE_STRING, text.size, text.data, text.size);
  if (value_as_bytes(value, &text))
    return write_head(end, GALOP_TYPE_BYTES, text.size, text.data, text.size);
  if (value->type == GALOP_TYPE_SHAPE) {
    const galop_shape_t *shape = value->as.pointer;
    size_t bytes = shape->ndim * sizeof *shape->dims;
    return write_head(end, GALOP_TYPE_SHAPE, bytes, shape->dims, bytes);
  }
  if (tensor) {
    size_t bytes = (size_t)tensor->ndim * sizeof *tensor->shape;
    GALOP_TRY(write_head(end, GALOP_TYPE_TENSOR, bytes, tensor->shape, bytes));
    GALOP_TRY(write_bytes(end, &tensor->dtype, sizeof tensor->dtype));
    return pipe_write_elements(end, tensor);
  }
  const galop_array_t *array = value->as.pointer;
  GALOP_TRY(write_head(end, GALOP_TYPE_ARRAY, (size_t)array->size, NULL, 0));
  for (int64_t i = 0; i < array->size; i++)
    GALOP_TRY(pipe_write_value(end, &array->items[i]));
  return GALOP_OK;
}

/* Lengths may have crossed a network, so memory is taken only as contents arrive. */
static galop_status_t read_growing(const pipe_end_t *end, size_t bytes, char **contents) {
  for (size_t done = 0, more; done < bytes; done += more) {
    more = MIN(bytes - done, MAX(done, FRAGMENT_BYTES)); /* whole messages, but for the last */
    char *grown = realloc(*contents, done + more);
    if (!grown)
      return FAIL_MEMORY();
    *contents = grown;
    GALOP_TRY(read_bytes(end, grown + done, more));
  }
  return GALOP_OK;
}

static galop_status_t finish_flat(const pipe_end_t *end, int32_t type, void *contents, size_t bytes,
                                  galop_value_t *out) {
  if (type == GALOP_TYPE_STRING)
    return galop_string_create(contents, bytes, out);
  if (type == GALOP_TYPE_BYTES)
    return galop_bytes_create(contents, bytes, out);
  if (type == GALOP_TYPE_SHAPE)
    return galop_shape_create(contents, bytes / sizeof(int64_t), out);
  DLDataType dtype;
  galop_tensor_t *tensor;
  GALOP_TRY(read_bytes(end, &dtype, sizeof dtype));
  GALOP_TRY(galop_tensor_create(dtype, (int)(bytes / sizeof(int64_t)), contents, end->resource,
                                end->stream, &tensor));
  *out = galop_object(tensor);
  return pipe_read_elements(end, &tensor->dl);
}

static galop_status_t read_flat(const pipe_end_t *end, int32_t type, size_t bytes,
                                galop_value_t *out) {
  bool has_dims = type == GALOP_TYPE_SHAPE || type == GALOP_TYPE_TENSOR;
  if (!has_dims && type != GALOP_TYPE_STRING && type != GALOP_TYPE_BYTES)
    return FAIL_MALFORMED("it is of a type that cannot be sent");
  if (has_dims && (bytes % sizeof(int64_t) || bytes > INT32_MAX))
    return FAIL_MALFORMED("its shape has the wrong size");
  char *contents = NULL;
  if (end->memory && !has_dims) { /* text needs no alignment, and so no copy */
    GALOP_TRY(take(end->memory, bytes, &contents));
    return finish_flat(end, type, contents, bytes, out);
  }
  galop_status_t status = read_growing(end, bytes, &contents);
  if (status == GALOP_OK)
    status = finish_flat(end, type, contents, bytes, out);
  free(contents);
  return status;
}

typedef struct item_list {
  galop_value_t *items;
  size_t count, capacity;
} item_list_t;

static galop_status_t read_value(const pipe_end_t *end, int depth, galop_value_t *out);

static galop_status_t read_items(const pipe_end_t *end, int depth, size_t count,
                                 item_list_t *list) {
  while (list->count < count) {
    TRY_MAKE_ROOM(list->items, list->count, list->capacity);
    galop_value_t *item = &list->items[list->count++];
    *item = galop_none();
    GALOP_TRY(read_value(end, depth, item));
  }
  return GALOP_OK;
}

/* After a failure, `*out` may hold what was read so far. */
static galop_status_t read_value(const pipe_end_t *end, int depth, galop_value_t *out) {
  galop_value_t head;
  GALOP_TRY(read_bytes(end, &head, sizeof head));
  size_t length = (size_t)head.as.integer;
  if (value_is_plain(&head)) {
    *out = head;
    return GALOP_OK;
  }
  if (head.type != GALOP_TYPE_ARRAY)
    return read_flat(end, head.type, length, out);
  if (depth == DEEPEST)
    return FAIL_MALFORMED("its arrays are nested too deep");
  item_list_t list = {0};
  galop_status_t status = read_items(end, depth + 1, length, &list);
  if (status == GALOP_OK)
    status = galop_array_create(list.items, list.count, out);
  for (size_t i = 0; i < list.count; i++)
    galop_value_clear(&list.items[i]);
  free(list.items);
  return status;
}

galop_status_t pipe_read_value(const pipe_end_t *end, galop_value_t *out) {
  galop_value_t value = galop_none();
  galop_status_t status = read_value(end, 0, &value);
  if (status == GALOP_OK)
    *out = value;
  else
    galop_value_clear(&value);
  return status;
}

galop_status_t pipe_encode(const galop_value_t *value, void *to, size_t bytes) {
  return pipe_write_value(&(pipe_end_t){.memory = &(galop_bytes_t){to, bytes}}, value);
}

galop_status_t pipe_decode(const void *from, size_t bytes, galop_value_t *out) {
  return pipe_read_value(&(pipe_end_t){.memory = &(galop_bytes_t){from, bytes}}, out);
}
