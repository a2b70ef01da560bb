#include "base/output.h"

#include "base/error.h"
#include "base/standard_streams.h"
#include "base/wait.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/magic.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#define FAIL_WRITE(path) FAIL_ERRNO("cannot write %s", path)

/* Where a path leads. */
typedef struct target {
  char path[PATH_MAX], folder[PATH_MAX];
  const char *name; /* within `path` */
  struct stat file, in_folder;
  bool exists, is_descriptor;
} target_t;

/* A file's new contents, until they take its place. */
typedef struct draft {
  target_t target;
  int fd;
  char path[PATH_MAX + 64];
  bool is_linked; /* at `path` */
} draft_t;

/* While a draft has a name, the thread puts off signals, which would leave it behind. */
typedef struct batch {
  const output_t *outputs;
  draft_t *drafts;
  size_t count;
  bool blocks_signals;
  sigset_t callers_mask;
} batch_t;

/* These two, like the others that give a bool, leave the cause of a failure in errno. */
static bool set_path(target_t *target, const char *folder, const char *rest) {
  errno = ENAMETOOLONG;
  if (snprintf(target->path, PATH_MAX, "%s%s", folder, rest) >= PATH_MAX)
    return false;
  const char *slash = strrchr(target->path, '/');
  target->name = slash ? slash + 1 : target->path;
  snprintf(target->folder, PATH_MAX, "%.*s", slash ? (int)(target->name - target->path) : 2,
           slash ? target->path : "./");
  return true;
}

/* Link by link, since those under /proc stand for descriptors and not for the paths they show. */
static bool find_target(const char *path, target_t *target) {
  enum { MOST_LINKS = 40 };
  target->exists = stat(path, &target->file) == 0;
  if ((!target->exists && errno != ENOENT) || !set_path(target, "", path))
    return false;
  for (int followed = 0; followed < MOST_LINKS; followed++) {
    char link[PATH_MAX] = "";
    struct statfs system;
    if (readlink(target->path, link, sizeof link - 1) < 0)
      return (errno == EINVAL || errno == ENOENT) && stat(target->folder, &target->in_folder) == 0;
    if (statfs(target->folder, &system) == 0 && system.f_type == PROC_SUPER_MAGIC) {
      errno = EBADF; /* the caller cannot have meant our shared memory */
      return target->is_descriptor = strstr(link, "/memfd:galop ") != link;
    }
    if (!set_path(target, *link == '/' ? "" : target->folder, link))
      return false;
  }
  errno = ELOOP;
  return false;
}

static bool is_stream(const target_t *target) {
  return target->is_descriptor || (target->exists && !S_ISREG(target->file.st_mode));
}

static bool is_same_file(const struct stat *a, const struct stat *b) {
  return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* A copy of our own descriptor shares its position, which one that is opened again would not. */
static int open_stream(const target_t *target) {
  struct stat own;
  int number = (int)strtol(target->name, NULL, 10);
  if (!target->is_descriptor || fstat(number, &own) != 0 || !is_same_file(&own, &target->file))
    return open(target->path, O_WRONLY | O_APPEND | O_NOCTTY | O_CLOEXEC);
  if (number == STDOUT_FILENO)
    fflush(stdout);
  return fcntl(number, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
}

galop_status_t output_open(const char *path, int *fd) {
  target_t target = {0};
  standard_streams_reserve();
  if (!find_target(path, &target))
    return FAIL_WRITE(path);
  int opened = is_stream(&target) ? open_stream(&target)
                                  : open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  if (opened < 0)
    return FAIL_WRITE(path);
  *fd = opened;
  return GALOP_OK;
}

bool output_append(int fd, galop_bytes_t bytes) {
  for (size_t done = 0; done < bytes.size;) {
    ssize_t wrote = write(fd, bytes.data + done, bytes.size - done);
    if (wrote >= 0)
      done += (size_t)wrote;
    else if (errno == EAGAIN) /* an inherited descriptor may be non-blocking */
      poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
    else if (errno != EINTR)
      return false;
  }
  return true;
}

static galop_status_t write_stream(const output_t *output, const target_t *target) {
  int fd = open_stream(target);
  bool good = fd >= 0 && output_append(fd, output->parts[0]) && output_append(fd, output->parts[1]);
  galop_status_t status = good ? GALOP_OK : FAIL_WRITE(output->path);
  return fd >= 0 && close(fd) != 0 && good ? FAIL_WRITE(output->path) : status;
}

static void block_signals(batch_t *batch) {
  sigset_t all;
  sigfillset(&all);
  if (!batch->blocks_signals)
    pthread_sigmask(SIG_BLOCK, &all, &batch->callers_mask);
  batch->blocks_signals = true;
}

/* Whether we are putting off a request to end the process. */
static bool is_interrupted(const batch_t *batch) {
  static const int requests[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};
  sigset_t pending;
  if (!batch->blocks_signals || sigpending(&pending) != 0)
    return false;
  errno = EINTR;
  for (size_t i = 0; i < LENGTH(requests); i++)
    if (sigismember(&pending, requests[i]) && !sigismember(&batch->callers_mask, requests[i]))
      return true;
  return false;
}

/* A draft with no name goes with the process, however that ends. NFS and some others have none. */
static bool open_draft(batch_t *batch, draft_t *draft) {
  const target_t *target = &draft->target;
  mode_t mode = target->exists ? target->file.st_mode & 0777 : 0666;
  snprintf(draft->path, sizeof draft->path, "%s.galop-%d-%td-%" PRId64, target->folder,
           (int)gettid(), draft - batch->drafts, clock_ns());
  if (access("/proc/self/fd", F_OK) == 0)
    draft->fd = open(target->folder, O_WRONLY | O_TMPFILE | O_CLOEXEC, mode);
  if (draft->fd < 0) {
    block_signals(batch);
    draft->fd = open(draft->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    draft->is_linked = draft->fd >= 0;
  }
  if (draft->fd >= 0 && target->exists)
    fchmod(draft->fd, mode); /* past the umask; some file systems have no modes */
  return draft->fd >= 0;
}

static bool fill_draft(batch_t *batch, draft_t *draft) {
  enum { PIECE_BYTES = 16 << 20 };
  const output_t *output = &batch->outputs[draft - batch->drafts];
  if (!open_draft(batch, draft))
    return false;
  for (const galop_bytes_t *part = output->parts; part < output->parts + 2; part++)
    for (size_t done = 0; done < part->size; done += PIECE_BYTES) {
      galop_bytes_t piece = {part->data + done, MIN(part->size - done, PIECE_BYTES)};
      if (!output_append(draft->fd, piece) || is_interrupted(batch))
        return false;
    }
  return (fsync(draft->fd) == 0 || errno == EINVAL) && !is_interrupted(batch);
}

static bool link_draft(batch_t *batch, draft_t *draft) {
  char own[32];
  snprintf(own, sizeof own, "/proc/self/fd/%d", draft->fd);
  block_signals(batch);
  if (!draft->is_linked && linkat(AT_FDCWD, own, AT_FDCWD, draft->path, AT_SYMLINK_FOLLOW) != 0)
    return false;
  draft->is_linked = true;
  int closed = close(draft->fd);
  draft->fd = -1;
  return closed == 0;
}

static bool publish_draft(batch_t *batch, draft_t *draft) {
  draft->is_linked = rename(draft->path, draft->target.path) != 0;
  return !draft->is_linked;
}

/* GALOP_ERR_CANCELLED if it gave way to a signal. */
static galop_status_t replace_files(batch_t *batch) {
  bool (*const steps[])(batch_t *, draft_t *) = {fill_draft, link_draft, publish_draft};
  for (size_t step = 0; step < LENGTH(steps); step++)
    for (size_t i = 0; i < batch->count; i++)
      if (!is_stream(&batch->drafts[i].target) && !steps[step](batch, &batch->drafts[i]))
        return errno == EINTR ? GALOP_ERR_CANCELLED : FAIL_WRITE(batch->outputs[i].path);
  return GALOP_OK;
}

static void discard_drafts(batch_t *batch) {
  for (draft_t *draft = batch->drafts; draft < batch->drafts + batch->count; draft++) {
    if (draft->fd >= 0)
      close(draft->fd);
    if (draft->is_linked)
      unlink(draft->path);
    draft->fd = -1;
    draft->is_linked = false;
  }
  if (batch->blocks_signals)
    pthread_sigmask(SIG_SETMASK, &batch->callers_mask, NULL);
  batch->blocks_signals = false;
}

static galop_status_t find_targets(batch_t *batch) {
  for (size_t i = 0; i < batch->count; i++) {
    target_t *target = &batch->drafts[i].target;
    batch->drafts[i].fd = -1;
    if (!find_target(batch->outputs[i].path, target))
      return FAIL_WRITE(batch->outputs[i].path);
    for (size_t j = 0; j < i && !is_stream(target); j++) {
      const target_t *other = &batch->drafts[j].target;
      if (is_same_file(&other->in_folder, &target->in_folder) && !strcmp(other->name, target->name))
        return GALOP_FAIL(GALOP_ERR_ARGUMENT, "cannot write both %s and %s: they are one file",
                          batch->outputs[j].path, batch->outputs[i].path);
    }
  }
  return GALOP_OK;
}

static galop_status_t write_batch(batch_t *batch) {
  GALOP_TRY(find_targets(batch));
  for (size_t i = 0; i < batch->count; i++) /* first, since a pipe may block while signals cannot */
    if (is_stream(&batch->drafts[i].target))
      GALOP_TRY(write_stream(&batch->outputs[i], &batch->drafts[i].target));
  galop_status_t status;
  do { /* again if the process has outlived the signal */
    status = replace_files(batch);
    discard_drafts(batch);
  } while (status == GALOP_ERR_CANCELLED);
  return status;
}

galop_status_t outputs_write(const output_t *outputs, size_t count) {
  batch_t batch = {
      .outputs = outputs, .drafts = calloc(count + 1, sizeof(draft_t)), .count = count};
  if (!batch.drafts)
    return FAIL_MEMORY();
  standard_streams_reserve();
  galop_status_t status = write_batch(&batch);
  free(batch.drafts);
  return status;
}
