#include "memory/shared_pages.h"

#include "base/object.h"
#include "base/standard_streams.h"
#include "device/device.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

/* Several blocks share a file, so that a model's tensors do not use up the descriptors. */
enum { BLOCKS_PER_FILE = 32 };

typedef struct file {
  galop_object_t header;
  int fd, blocks;
  pid_t maker;
  uint64_t bytes;
} file_t;

struct shared_pages {
  galop_object_t header;
  file_t *file;
  uint64_t offset;
  char *address; /* NULL until they have moved */
  size_t bytes;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static file_t *newest; /* a weak reference */

static void close_file(void *self) {
  close(((file_t *)self)->fd);
}

static galop_status_t open_file(file_t **out) {
  static const galop_class_t file_class = {"shared memory file", close_file};
  standard_streams_reserve();
  int fd = memfd_create("galop", MFD_CLOEXEC);
  if (fd < 0)
    return FAIL_ERRNO("cannot create shared memory");
  file_t *file = object_new(&file_class, sizeof *file);
  if (!file) {
    close(fd);
    return FAIL_MEMORY();
  }
  file->fd = fd;
  file->maker = getpid();
  if (newest)
    object_release_weak(newest);
  object_retain_weak(file);
  *out = newest = file;
  return GALOP_OK;
}

/* With the lock. */
static galop_status_t find_room(shared_pages_t *pages) {
  struct rlimit limit = {.rlim_cur = RLIM_INFINITY}; /* going past it would raise SIGXFSZ */
  getrlimit(RLIMIT_FSIZE, &limit);
  if (pages->bytes > limit.rlim_cur)
    return GALOP_FAIL(GALOP_ERR_MEMORY,
                      "%zu bytes of shared memory are needed, more than `ulimit -f` allows",
                      pages->bytes);
  if (newest && newest->maker == getpid() && newest->blocks < BLOCKS_PER_FILE &&
      newest->bytes + pages->bytes <= limit.rlim_cur && object_try_retain(newest))
    pages->file = newest;
  else
    GALOP_TRY(open_file(&pages->file));
  pages->offset = pages->file->bytes;
  pages->file->bytes += pages->bytes;
  pages->file->blocks++;
  return GALOP_OK;
}

static void destroy_pages(void *self) {
  const shared_pages_t *pages = self;
  if (pages->address) {
    cpu_device_ops.unmap(0, pages->address, pages->bytes);
    cpu_device_ops.map(0, pages->address, pages->bytes);
  }
  if (pages->file && pages->file->maker == getpid()) /* a child leaves its parent's alone */
    fallocate(pages->file->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)pages->offset,
              (off_t)pages->bytes);
  galop_release(pages->file);
}

static galop_status_t move_pages(shared_pages_t *pages, char *address) {
  pthread_mutex_lock(&lock);
  galop_status_t status = find_room(pages);
  pthread_mutex_unlock(&lock);
  GALOP_TRY(status);
  for (size_t done = 0; done < pages->bytes;) {
    ssize_t written =
        pwrite(pages->file->fd, address + done, pages->bytes - done, (off_t)(pages->offset + done));
    if (written < 0 && errno != EINTR)
      return FAIL_ERRNO("cannot fill %zu bytes of shared memory", pages->bytes);
    done += (size_t)MAX(written, 0);
  }
  GALOP_TRY(cpu_device_ops.map_exported(0, address, pages->bytes, pages->file->fd, pages->offset));
  pages->address = address;
  return GALOP_OK;
}

galop_status_t shared_pages_create(char *address, size_t bytes, shared_pages_t **out) {
  static const galop_class_t pages_class = {"shared pages", destroy_pages};
  shared_pages_t *pages = object_new(&pages_class, sizeof *pages);
  if (!pages)
    return FAIL_MEMORY();
  pages->bytes = bytes;
  RETURN_OBJECT(move_pages(pages, address), pages, out);
}

galop_status_t shared_pages_export(const shared_pages_t *pages, int *fd, uint64_t *offset) {
  *offset = pages->offset;
  *fd = fcntl(pages->file->fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  return *fd >= 0 ? GALOP_OK : FAIL_ERRNO("cannot pass on shared memory");
}
