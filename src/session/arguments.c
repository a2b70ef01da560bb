/* The arguments of a command, as a worker's function gets them. */
#include "base/object.h"
#include "session/worker.h"

#include <stdlib.h>
#include <string.h>

typedef struct upload {
  struct upload *next;
  int64_t number;
  galop_value_t value;
} upload_t;

galop_status_t upload_add(worker_t *worker, int64_t number, galop_value_t value) {
  upload_t *upload = malloc(sizeof *upload);
  if (!upload) {
    galop_value_clear(&value);
    return FAIL_MEMORY();
  }
  *upload = (upload_t){NULL, number, value};
  pthread_mutex_lock(&worker->lock);
  *(worker->uploads ? &worker->last_upload->next : &worker->uploads) = upload;
  worker->last_upload = upload;
  pthread_mutex_unlock(&worker->lock);
  return GALOP_OK;
}

/* Removes the oldest upload, if it has at most that number. */
static bool take_upload(worker_t *worker, int64_t number, galop_value_t *out) {
  pthread_mutex_lock(&worker->lock);
  upload_t *upload = worker->uploads && worker->uploads->number <= number ? worker->uploads : NULL;
  if (upload) {
    worker->uploads = upload->next;
    *out = upload->value;
  }
  pthread_mutex_unlock(&worker->lock);
  bool found = upload;
  free(upload);
  return found;
}

void uploads_drop(worker_t *worker, int64_t number) {
  for (galop_value_t value; take_upload(worker, number, &value);)
    galop_value_clear(&value);
}

static galop_status_t decode_upload(worker_t *worker, int64_t number, galop_value_t *out) {
  if (number > 0)
    uploads_drop(worker, number - 1); /* of calls that were never issued */
  return take_upload(worker, number, out)
             ? GALOP_OK
             : GALOP_FAIL(GALOP_ERR_STATE, "a large argument has not arrived");
}

static galop_status_t decode_shape(galop_value_t *kept, const int64_t *dims, size_t ndim) {
  galop_shape_t *shape = kept->as.pointer;
  if (shape && shape->ndim == ndim && object_is_unique(shape)) {
    memcpy((int64_t *)shape->dims, dims, ndim * sizeof *dims);
    return GALOP_OK;
  }
  galop_value_clear(kept);
  return galop_shape_create(dims, ndim, kept);
}

static galop_status_t decode_arg(worker_t *worker, const command_t *command, int32_t index) {
  galop_value_t *arg = &worker->args[index];
  arg_storage_t *storage = &worker->arg_storage[index];
  if (arg->type == GALOP_TYPE_REF) {
    operand_t operand = (operand_t)arg->as.integer;
    return operand & OPERAND_LOCAL ? GALOP_OK : register_read(worker, operand, arg);
  }
  if (arg->type == ARG_UPLOADED) {
    GALOP_TRY(decode_upload(worker, arg->as.integer, &storage->copy));
    *arg = storage->copy;
    return GALOP_OK;
  }
  const char *data = (const char *)command + arg->as.integer;
  if (arg->type == ARG_ENCODED) {
    GALOP_TRY(pipe_decode(data, arg->small_size, &storage->copy));
    *arg = storage->copy;
  } else if (arg->type == GALOP_TYPE_SHAPE) {
    GALOP_TRY(
        decode_shape(&storage->shape, (const int64_t *)data, arg->small_size / sizeof(int64_t)));
    *arg = storage->shape;
  } else if (arg->type == GALOP_TYPE_STRING) {
    *arg = galop_string(data);
  } else {
    storage->bytes = (galop_bytes_t){data, arg->small_size};
    *arg = (galop_value_t){.type = GALOP_TYPE_BORROWED_BYTES, .as.pointer = &storage->bytes};
  }
  return GALOP_OK;
}

static galop_status_t make_room(worker_t *worker, size_t count) {
  galop_value_t *args = reallocarray(worker->args, count, sizeof *args);
  worker->args = args ? args : worker->args;
  arg_storage_t *storage = args ? reallocarray(worker->arg_storage, count, sizeof *storage) : NULL;
  if (!storage)
    return FAIL_MEMORY();
  memset(storage + worker->arg_capacity, 0, (count - worker->arg_capacity) * sizeof *storage);
  worker->arg_storage = storage;
  worker->arg_capacity = count;
  return GALOP_OK;
}

galop_status_t decode_args(worker_t *worker, const command_t *command) {
  if ((size_t)command->arg_count > worker->arg_capacity)
    GALOP_TRY(make_room(worker, 2 * (size_t)command->arg_count));
  for (int32_t i = 0; i < command->arg_count; i++) {
    worker->args[i] = command->args[i];
    if (command->args[i].type >= GALOP_TYPE_OBJECT)
      GALOP_TRY(decode_arg(worker, command, i));
  }
  return GALOP_OK;
}

void drop_copied_args(worker_t *worker, const command_t *command) {
  for (int32_t i = 0; i < command->arg_count; i++) {
    if (command->args[i].type == ARG_UPLOADED)
      uploads_drop(worker, command->args[i].as.integer);
    if ((size_t)i < worker->arg_capacity)
      galop_value_clear(&worker->arg_storage[i].copy);
  }
}

void free_args(worker_t *worker) {
  uploads_drop(worker, INT64_MAX);
  for (size_t i = 0; i < worker->arg_capacity; i++)
    galop_value_clear(&worker->arg_storage[i].shape);
  free(worker->args);
  free(worker->arg_storage);
}
