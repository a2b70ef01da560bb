/* The lock, the handles, and what tests ask about calls. */
#include "driver.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct tally {
  char *name;
  long by_gpu[1 + MOST_GPUS];
  struct tally *next;
} tally_t;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static int (*_Atomic interceptor)(const char *call, int gpu);
static tally_t *tallies;
static handle_t *handles;

void lock(void) {
  pthread_mutex_lock(&mutex);
}

void unlock(void) {
  pthread_mutex_unlock(&mutex);
}

void announce_change(void) {
  pthread_cond_broadcast(&changed);
}

void await_change(void) {
  pthread_cond_wait(&changed, &mutex);
}

void fault(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fputs("stand-in driver: ", stderr);
  vfprintf(stderr, format, arguments);
  fputc('\n', stderr);
  va_end(arguments);
  abort();
}

void *allocate(size_t bytes) {
  void *memory = calloc(1, bytes);
  if (!memory)
    fault("out of host memory");
  return memory;
}

void run_detached(void *(*body)(void *), void *argument) {
  pthread_t thread;
  if (pthread_create(&thread, NULL, body, argument))
    fault("cannot start a thread");
  pthread_detach(thread);
}

static tally_t *tally_of(const char *name) {
  for (tally_t *tally = tallies; tally; tally = tally->next)
    if (strcmp(tally->name, name) == 0)
      return tally;
  tally_t *tally = allocate(sizeof *tally);
  *tally = (tally_t){.name = strdup(name), .next = tallies};
  return tallies = tally;
}

void note(const char *name, int gpu) {
  tally_of(name)->by_gpu[1 + gpu]++;
  if (getenv("STAND_IN_LOG"))
    fprintf(stderr, "stand-in: thread %d, cuda:%d: %s\n", gettid(), gpu, name);
}

CUresult enter(const char *call) {
  char name[64];
  snprintf(name, sizeof name, "%.*s", (int)strcspn(call, "_"), call);
  int gpu = current ? current->id : -1, (*hook)(const char *, int) = interceptor;
  CUresult result = hook ? (CUresult)hook(name, gpu) : CUDA_SUCCESS;
  lock();
  note(name, gpu);
  return result;
}

void leave(const CUresult *entry) {
  unlock();
}

void *handle_new(const char *kind, gpu_t *gpu, size_t bytes) {
  handle_t *handle = allocate(bytes);
  *handle = (handle_t){kind, gpu, true, handles};
  return handles = handle;
}

void handle_check(const void *handle, const char *kind) {
  const handle_t *header = handle;
  if (!header || strcmp(header->kind, kind) != 0)
    fault("%p is no %s", handle, kind);
  if (!header->is_alive)
    fault("a %s is used after its end", kind);
}

void stand_in_intercept(int (*hook)(const char *call, int gpu)) {
  interceptor = hook;
}

long stand_in_count(const char *name, int gpu) {
  long count = 0;
  lock();
  const tally_t *tally = tally_of(name);
  for (int each = -1; each < MOST_GPUS; each++)
    count += gpu == ANY_GPU || gpu == each ? tally->by_gpu[1 + each] : 0;
  unlock();
  return count;
}

long stand_in_alive(const char *kind) {
  long count = 0;
  lock();
  for (const handle_t *handle = handles; handle; handle = handle->next)
    count += handle->is_alive && strcmp(handle->kind, kind) == 0;
  unlock();
  return count;
}
