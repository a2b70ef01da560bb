/* The adaptor that logs. The file is CSV: action,pointer,bytes,stream. Nothing is buffered, so the
 * log of a program that crashes is whole. */
#include "memory/adaptor.h"

#include "base/output.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

typedef struct log {
  adaptor_t base;
  int fd;
  _Atomic int error; /* errno of the write that failed, after which there are no more */
} log_t;

static void write_text(log_t *log, const char *text) {
  if (!log->error && !output_append(log->fd, (galop_bytes_t){text, strlen(text)}))
    log->error = errno;
}

static void write_line(log_t *log, const char *action, const void *pointer, size_t bytes,
                       const galop_stream_t *stream) {
  char line[96];
  snprintf(line, sizeof line, "%s,0x%" PRIxPTR ",%zu,0x%" PRIxPTR "\n", action, (uintptr_t)pointer,
           bytes, (uintptr_t)stream);
  write_text(log, line);
}

static galop_status_t check_whole(const log_t *log) {
  errno = log->error;
  return errno ? FAIL_ERRNO("the memory log could not be written in full") : GALOP_OK;
}

static galop_status_t log_alloc(void *self, size_t bytes, galop_stream_t *stream, void **out) {
  log_t *log = self;
  GALOP_TRY(check_whole(log));
  GALOP_TRY(galop_alloc(log->base.upstream, bytes, stream, out));
  pthread_mutex_lock(&log->base.lock);
  write_line(log, "allocate", *out, bytes, stream);
  pthread_mutex_unlock(&log->base.lock);
  return GALOP_OK;
}

/* Under the lock throughout, or the address's next allocation could be written first. */
static galop_status_t log_free(void *self, void *pointer, size_t bytes, galop_stream_t *stream) {
  log_t *log = self;
  pthread_mutex_lock(&log->base.lock);
  galop_status_t status = galop_free(log->base.upstream, pointer, bytes, stream);
  if (status == GALOP_OK)
    write_line(log, "free", pointer, bytes, stream);
  pthread_mutex_unlock(&log->base.lock);
  return status;
}

static galop_status_t log_trim(void *self, size_t keep_bytes) {
  log_t *log = self;
  GALOP_TRY(galop_resource_trim(log->base.upstream, keep_bytes));
  return check_whole(log);
}

static void destroy_log(void *self) {
  log_t *log = self;
  if (log->fd > 0)
    close(log->fd);
  adaptor_destroy(self);
}

galop_status_t galop_memory_log_create(galop_resource_t *upstream, const char *path,
                                       galop_resource_t **out) {
  static const galop_class_t log_class = {"memory log", destroy_log};
  REQUIRE(path && out);
  galop_resource_ops_t ops = {.alloc = log_alloc, .dealloc = log_free, .trim = log_trim};
  galop_resource_t *resource;
  GALOP_TRY(adaptor_create(upstream, &log_class, sizeof(log_t), ops, &resource));
  log_t *log = resource->self;
  galop_status_t status = output_open(path, &log->fd);
  if (status == GALOP_OK)
    write_text(log, "action,pointer,bytes,stream\n");
  RETURN_OBJECT(status, resource, out);
}
