#include "inject.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <json-c/json.h>
#include <limits.h>
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define PLAN_VARIABLE "GALOP_TEST_FAULT_PLAN"

fault_plan_t *fault_plan;
const bool faults_can_be_injected = WITH_INJECTION;
const bool bytes_are_counted = !SANITIZED;
_Thread_local bool faults_spare_thread;
void (*on_spawn)(pid_t pid);

static _Thread_local int actor = ACTORS; /* none, as while a sanitizer prepares a thread */
static _Atomic int threads_made;
static _Atomic long blocks, bytes, mapped_bytes, threads, allocations;

static void map_plan(int fd) {
  fault_plan = mmap(NULL, sizeof *fault_plan, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (fault_plan == MAP_FAILED)
    abort();
}

void faults_arm(fault_t fault) {
  if (!fault_plan) {
    enum { ABOVE_A_WORKERS_OWN = 10 };
    int made = memfd_create("fault plan", 0), fd = fcntl(made, F_DUPFD, ABOVE_A_WORKERS_OWN);
    char number[16];
    snprintf(number, sizeof number, "%d", fd);
    if (close(made) != 0 || ftruncate(fd, sizeof *fault_plan) != 0)
      abort();
    setenv(PLAN_VARIABLE, number, 1);
    map_plan(fd);
  }
  actor = threads_made = 0;
  *fault_plan = (fault_plan_t){.fault = fault, .armed = true};
}

void faults_disarm(void) {
  fault_plan->armed = false;
}

void faults_join(int worker) {
  const char *fd = getenv(PLAN_VARIABLE);
  actor = FIRST_PROCESS_ACTOR + worker;
  if (fd)
    map_plan((int)strtol(fd, NULL, 10));
}

holdings_t holdings_now(void) {
  holdings_t now = {blocks, bytes, mapped_bytes, 0, threads, allocations};
  for (int fd = 0; fd < 256; fd++) /* listing them would allocate */
    now.descriptors += fcntl(fd, F_GETFD) >= 0;
  return now;
}

#if WITH_INJECTION

static bool strikes(const char *function, int error, bool is_allocation) {
  fault_plan_t *plan = fault_plan;
  if (!plan || !plan->armed || faults_spare_thread || actor >= ACTORS)
    return false;
  if (++plan->calls[actor] == plan->fault.number && actor == plan->fault.actor) {
    snprintf(plan->function, sizeof plan->function, "%s", function);
    plan->error = error;
    plan->is_allocation = is_allocation;
    plan->fired = true;
  } else if (!(is_allocation && plan->fired && plan->is_allocation && plan->fault.lasting)) {
    return false;
  }
  errno = error;
  return true;
}

#define FAILS(error) strikes(__func__, error, false)
#define ALLOCATION_FAILS() strikes(__func__, ENOMEM, true)
#define VISIBLE __attribute__((visibility("default")))

static void (*next_free)(void *memory);

static void *find_next(_Atomic(void *) *known, const char *name) {
  if (!next_free) /* before there is anything to free, since dlsym itself may do so */
    next_free = dlsym(RTLD_NEXT, "free");
  return *known ? *known : (*known = dlsym(RTLD_NEXT, name));
}

/* The C library's function, or a sanitizer's. */
#define NEXT(name)                                                                                 \
  ({                                                                                               \
    static _Atomic(void *) known_;                                                                 \
    (__typeof__(name) *)find_next(&known_, #name);                                                 \
  })

static void *count(void *memory, int sign) {
  if (memory) {
    blocks += sign;
    bytes += SANITIZED ? 0 : sign * (long)malloc_usable_size(memory);
    allocations += sign > 0;
  }
  return memory;
}

VISIBLE void *malloc(size_t size) {
  return ALLOCATION_FAILS() ? NULL : count(NEXT(malloc)(size), 1);
}

VISIBLE void *calloc(size_t items, size_t size) {
  return ALLOCATION_FAILS() ? NULL : count(NEXT(calloc)(items, size), 1);
}

VISIBLE void *realloc(void *old, size_t size) {
  return ALLOCATION_FAILS() ? NULL : count(NEXT(realloc)(count(old, -1), size), 1);
}

VISIBLE void *reallocarray(void *old, size_t items, size_t size) {
  return realloc(old, items * size);
}

VISIBLE void *aligned_alloc(size_t alignment, size_t size) {
  return ALLOCATION_FAILS() ? NULL : count(NEXT(aligned_alloc)(alignment, size), 1);
}

VISIBLE int posix_memalign(void **out, size_t alignment, size_t size) {
  int error = ALLOCATION_FAILS() ? ENOMEM : NEXT(posix_memalign)(out, alignment, size);
  count(error ? NULL : *out, 1);
  return error;
}

VISIBLE void free(void *memory) {
  if (memory)
    next_free(count(memory, -1));
}

/* A sanitizer's own would allocate behind our back. */
VISIBLE char *strndup(const char *text, size_t most) {
  size_t length = strnlen(text, most);
  char *copy = calloc(1, length + 1);
  return copy ? memcpy(copy, text, length) : NULL;
}

VISIBLE char *strdup(const char *text) {
  return strndup(text, strlen(text));
}

/* json-c's parser fails as a whole: before 0.17 it ignores some allocations that fail inside it. */
VISIBLE json_object *json_tokener_parse_ex(json_tokener *parser, const char *text, int length) {
  if (ALLOCATION_FAILS())
    return NULL;
  bool was_spared = faults_spare_thread;
  faults_spare_thread = true;
  json_object *root = NEXT(json_tokener_parse_ex)(parser, text, length);
  faults_spare_thread = was_spared;
  return root;
}

VISIBLE char *realpath(const char *path, char *out) {
  char own[PATH_MAX];
  if (FAILS(EIO) || !NEXT(realpath)(path, out ? out : own))
    return NULL;
  return out ? out : strndup(own, sizeof own);
}

VISIBLE void *mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset) {
  void *base =
      FAILS(ENOMEM) ? MAP_FAILED : NEXT(mmap)(address, size, protection, flags, fd, offset);
  mapped_bytes += base == MAP_FAILED || (flags & MAP_FIXED) ? 0 : (long)size;
  return base;
}

VISIBLE int munmap(void *address, size_t size) {
  mapped_bytes -= (long)size;
  return NEXT(munmap)(address, size);
}

VISIBLE int open(const char *path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  mode_t mode = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return FAILS(EMFILE) ? -1 : NEXT(open)(path, flags, mode);
}

/* As in the kernel, the descriptor goes even if this fails. */
VISIBLE int close(int fd) {
  int result = NEXT(close)(fd);
  return FAILS(EIO) ? -1 : result;
}

VISIBLE int prctl(int option, ...) {
  va_list rest;
  va_start(rest, option);
  unsigned long words[4];
  for (int i = 0; i < 4; i++)
    words[i] = va_arg(rest, unsigned long);
  va_end(rest);
  return FAILS(EPERM) ? -1 : NEXT(prctl)(option, words[0], words[1], words[2], words[3]);
}

typedef struct thread_start {
  void *(*body)(void *), *argument;
  int actor;
} thread_start_t;

static void *run_thread(void *context) {
  thread_start_t start = *(thread_start_t *)context;
  free(context);
  actor = start.actor < FIRST_PROCESS_ACTOR ? start.actor : ACTORS;
  void *result = start.body(start.argument);
  threads--;
  return result;
}

VISIBLE int pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                           void *(*body)(void *), void *argument) {
  if (FAILS(EAGAIN))
    return EAGAIN;
  bool was_spared = faults_spare_thread;
  faults_spare_thread = true;
  thread_start_t *start = malloc(sizeof *start);
  if (!start)
    abort();
  *start = (thread_start_t){body, argument, ++threads_made};
  threads++;
  if (NEXT(pthread_create)(thread, attributes, run_thread, start) != 0)
    abort();
  faults_spare_thread = was_spared;
  return 0;
}

VISIBLE int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
                        const posix_spawnattr_t *attributes, char *const argv[],
                        char *const envp[]) {
  int error =
      FAILS(EAGAIN) ? EAGAIN : NEXT(posix_spawn)(pid, path, actions, attributes, argv, envp);
  if (!error && on_spawn)
    on_spawn(*pid);
  return error;
}

#define WRAP(type, name, error, failure, parameters, ...)                                          \
  VISIBLE type name parameters {                                                                   \
    return FAILS(error) ? (failure) : NEXT(name)(__VA_ARGS__);                                     \
  }

typedef const struct dirent entry_t;
typedef const struct iovec parts_t;

WRAP(int, access, EIO, -1, (const char *path, int mode), path, mode)
WRAP(FILE *, fopen, EMFILE, NULL, (const char *path, const char *mode), path, mode)
WRAP(int, fstat, EIO, -1, (int fd, struct stat *out), fd, out)
WRAP(int, fsync, EIO, -1, (int fd), fd)
WRAP(int, getrlimit, EPERM, -1, (__rlimit_resource_t kind, struct rlimit *out), kind, out)
WRAP(int, linkat, EIO, -1, (int from, const char *old, int to, const char *path, int flags), from,
     old, to, path, flags)
WRAP(int, lstat, EIO, -1, (const char *path, struct stat *out), path, out)
WRAP(int, madvise, EINVAL, -1, (void *at, size_t size, int advice), at, size, advice)
WRAP(int, memfd_create, EMFILE, -1, (const char *name, unsigned flags), name, flags)
WRAP(int, mprotect, ENOMEM, -1, (void *at, size_t size, int protection), at, size, protection)
WRAP(int, posix_fallocate, ENOSPC, ENOSPC, (int fd, off_t at, off_t size), fd, at, size)
WRAP(ssize_t, pread, EIO, -1, (int fd, void *to, size_t size, off_t at), fd, to, size, at)
WRAP(ssize_t, preadv, EIO, -1, (int fd, parts_t *to, int parts, off_t at), fd, to, parts, at)
WRAP(ssize_t, process_vm_readv, EPERM, -1,
     (pid_t pid, parts_t *to, unsigned long ours, parts_t *from, unsigned long theirs,
      unsigned long flags),
     pid, to, ours, from, theirs, flags)
WRAP(ssize_t, read, EIO, -1, (int fd, void *to, size_t size), fd, to, size)
WRAP(int, rename, EIO, -1, (const char *from, const char *to), from, to)
WRAP(int, scandir, EMFILE, -1,
     (const char *path, struct dirent ***out, int (*filter)(entry_t *),
      int (*compare)(entry_t **, entry_t **)),
     path, out, filter, compare)
WRAP(int, sched_getaffinity, EPERM, -1, (pid_t pid, size_t size, cpu_set_t *out), pid, size, out)
WRAP(int, sched_setaffinity, EPERM, -1, (pid_t pid, size_t size, const cpu_set_t *set), pid, size,
     set)
WRAP(int, stat, EIO, -1, (const char *path, struct stat *out), path, out)
WRAP(ssize_t, write, ENOSPC, -1, (int fd, const void *from, size_t size), fd, from, size)

#endif
