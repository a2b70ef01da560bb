#include "base/file.h"

#include "base/object.h"
#include "base/standard_streams.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static void destroy_file(void *self) {
  file_t *file = self;
  if (file->fd >= 0)
    close(file->fd);
  free(file->real_path);
}

static const galop_class_t file_class = {"file", destroy_file};

static int64_t nanoseconds(struct timespec time) {
  return (int64_t)((uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec);
}

static galop_status_t open_regular(file_t *file) {
  struct stat info;
  standard_streams_reserve();
  file->fd = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file->fd < 0 && errno == ENOENT && lstat(file->path, &info) == 0)
    return GALOP_FAIL(GALOP_ERR_NOT_FOUND, "%s is a link to a file that is not there", file->path);
  if (file->fd < 0 || fstat(file->fd, &info) != 0)
    return FAIL_ERRNO("cannot open %s", file->path);
  if (!S_ISREG(info.st_mode))
    return GALOP_FAIL(GALOP_ERR_FORMAT, "%s is %s", file->path,
                      S_ISDIR(info.st_mode) ? "a folder, not a file" : "not a regular file");
  file->bytes = (uint64_t)info.st_size;
  file->inode = info.st_ino;
  file->modified_ns = nanoseconds(info.st_mtim);
  file->changed_ns = nanoseconds(info.st_ctim);
  return GALOP_OK;
}

galop_status_t file_open(const char *path, file_t **out) {
  size_t size = strlen(path) + 1;
  file_t *file = object_new(&file_class, sizeof *file + size);
  if (!file)
    return FAIL_MEMORY();
  memcpy(file->path, path, size);
  RETURN_OBJECT(open_regular(file), file, out);
}

/* A date further ahead than a tick is another clock's, and there is no use in waiting for it. */
static bool is_dated_this_tick(const file_t *file) {
  struct timespec now, tick;
  clock_gettime(CLOCK_REALTIME_COARSE, &now);
  clock_getres(CLOCK_REALTIME_COARSE, &tick);
  return file->modified_ns >= nanoseconds(now) &&
         file->modified_ns <= nanoseconds(now) + nanoseconds(tick);
}

galop_status_t file_open_settled(const char *path, file_t **out) {
  GALOP_TRY(file_open(path, out));
  while (is_dated_this_tick(*out))
    usleep(1000);
  return GALOP_OK;
}

galop_status_t file_set_aside(file_t *file) {
  file->real_path = realpath(file->path, NULL); /* the working folder may change */
  if (!file->real_path)
    return FAIL_ERRNO("cannot open %s", file->path);
  close(file->fd);
  file->fd = -1;
  return GALOP_OK;
}

static galop_status_t fail_changed(const file_t *file) {
  return GALOP_FAIL(GALOP_ERR_STATE, "%s has changed since it was opened", file->path);
}

galop_status_t file_check_unchanged(const file_t *file) {
  struct stat now;
  if (fstat(file->fd, &now) != 0)
    return FAIL_ERRNO("cannot read %s", file->path);
  bool same = (uint64_t)now.st_size == file->bytes && nanoseconds(now.st_mtim) == file->modified_ns;
  return same ? GALOP_OK : fail_changed(file);
}

/* Neither sign alone shows that a file was replaced: FUSE may renumber inodes, and a new link to a
 * file changes it. */
static galop_status_t check_same(const file_t *before, const file_t *now) {
  bool replaced = now->inode != before->inode && now->changed_ns != before->changed_ns;
  if (replaced || now->bytes != before->bytes || now->modified_ns != before->modified_ns)
    return fail_changed(before);
  return GALOP_OK;
}

galop_status_t file_reopen(file_t *file, file_t **out) {
  if (!file->real_path) {
    galop_retain(file);
    *out = file;
    return GALOP_OK;
  }
  file_t *again;
  GALOP_TRY(file_open(file->real_path, &again));
  RETURN_OBJECT(check_same(file, again), again, out);
}

static galop_status_t fail_cut(const file_t *file, uint64_t needed) {
  return GALOP_FAIL(GALOP_ERR_FORMAT, "%s is cut short: it ends before byte %" PRIu64, file->path,
                    needed);
}

galop_status_t file_read(const file_t *file, uint64_t offset, size_t bytes, void *to) {
  for (size_t done = 0; done < bytes;) {
    ssize_t got = pread(file->fd, (char *)to + done, bytes - done, (off_t)(offset + done));
    if (got == 0)
      return fail_cut(file, offset + bytes);
    if (got > 0)
      done += (size_t)got;
    else if (errno != EINTR)
      return FAIL_ERRNO("cannot read %s", file->path);
  }
  return GALOP_OK;
}

galop_status_t file_read_new(const file_t *file, uint64_t offset, size_t bytes, char **out) {
  if (offset > file->bytes || bytes > file->bytes - offset)
    return fail_cut(file, offset + bytes);
  char *buffer = malloc(bytes + 1);
  if (!buffer)
    return FAIL_MEMORY();
  galop_status_t status = file_read(file, offset, bytes, buffer);
  if (status != GALOP_OK) {
    free(buffer);
    return status;
  }
  buffer[bytes] = 0;
  *out = buffer;
  return GALOP_OK;
}

galop_status_t file_read_start(const file_t *file, file_start_t *out) {
  *out = (file_start_t){0};
  return file_read(file, 0, MIN(sizeof out->bytes - 1, file->bytes), out->bytes);
}

const char *file_mistaken_text(const char *start) {
  static const char pointer[] = "version https://git-lfs";
  if (strncmp(start, pointer, strlen(pointer)) == 0)
    return "a Git LFS pointer, not the file itself: run `git lfs pull`";
  if (strncmp(start, "\xff\xfe", 2) == 0 || strncmp(start, "\xfe\xff", 2) == 0)
    return "UTF-16 text: save it as UTF-8";
  return NULL;
}
