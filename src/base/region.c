#include "base/region.h"

#include "base/object.h"
#include "base/standard_streams.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/* The threads of a process share one mapping of each region. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static region_t *mapped;

typedef struct attachment {
  struct attachment *next;
  void *object;
} attachment_t;

void region_keep(region_t *region, void *object) {
  attachment_t *attachment = malloc(sizeof *attachment);
  if (!attachment) /* it then stays for ever */
    return;
  *attachment = (attachment_t){atomic_load(&region->kept), object};
  while (!atomic_compare_exchange_weak(&region->kept, &attachment->next, attachment))
    continue;
}

void region_close_descriptor(region_t *region) {
  int fd = atomic_exchange(&region->fd, -1);
  if (fd >= 0)
    close(fd);
}

static void destroy_region(void *self) {
  region_t *region = self;
  pthread_mutex_lock(&lock);
  region_t **link = &mapped;
  while (*link != region)
    link = &(*link)->next_mapped;
  *link = region->next_mapped;
  pthread_mutex_unlock(&lock);
  for (attachment_t *attachment = region->kept, *next; attachment; attachment = next) {
    next = attachment->next;
    galop_release(attachment->object);
    free(attachment);
  }
  munmap(region->base, region->bytes);
  region_close_descriptor(region);
}

static region_t *find_locked(uint64_t inode) {
  region_t *region = mapped;
  while (region && !(region->inode == inode && object_try_retain(region)))
    region = region->next_mapped;
  return region;
}

region_t *region_find(uint64_t inode) {
  pthread_mutex_lock(&lock);
  region_t *region = find_locked(inode);
  pthread_mutex_unlock(&lock);
  return region;
}

static galop_status_t map_locked(int fd, region_t **out) {
  static const galop_class_t region_class = {"region", destroy_region};
  struct stat file;
  if (fstat(fd, &file) != 0)
    return FAIL_ERRNO("cannot measure shared memory");
  region_t *region = find_locked(file.st_ino);
  if (region) {
    *out = region;
    return GALOP_OK;
  }
  size_t bytes = (size_t)file.st_size;
  void *base = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd, 0);
  if (base == MAP_FAILED)
    return FAIL_ERRNO("cannot map %zu bytes of shared memory", bytes);
  region = object_new(&region_class, sizeof *region);
  if (!region) {
    munmap(base, bytes);
    return FAIL_MEMORY();
  }
  region->base = base;
  region->bytes = bytes;
  region->fd = fd;
  region->inode = file.st_ino;
  region->next_mapped = mapped;
  *out = mapped = region;
  return GALOP_OK;
}

galop_status_t region_adopt(int fd, region_t **out) {
  pthread_mutex_lock(&lock);
  galop_status_t status = map_locked(fd, out);
  pthread_mutex_unlock(&lock);
  if (status != GALOP_OK || (*out)->fd != fd)
    close(fd);
  return status;
}

galop_status_t region_create(size_t bytes, region_t **out) {
  struct rlimit limit; /* going past it would raise SIGXFSZ */
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur)
    return GALOP_FAIL(GALOP_ERR_MEMORY,
                      "%zu bytes of shared memory are needed, more than `ulimit -f` allows", bytes);
  standard_streams_reserve();
  int fd = memfd_create("galop", MFD_CLOEXEC);
  if (fd < 0)
    return FAIL_ERRNO("cannot create shared memory");
  int cause;
  do
    cause = posix_fallocate(fd, 0, (off_t)bytes);
  while (cause == EINTR);
  if (cause != 0) {
    close(fd);
    errno = cause;
    return FAIL_ERRNO("cannot reserve %zu bytes of shared memory", bytes);
  }
  return region_adopt(fd, out);
}
