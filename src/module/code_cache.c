#include "module/code_cache.h"

#include "base/error.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/output.h"
#include "base/value.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define SUFFIX ".code"

enum { MAX_BYTES = 1 << 30 };

/* The holder of a lock may be stopped, so a wait for it ends. */
enum { LOCK_POLL_US = 10000, LOCK_POLLS = 6000 };

static uint64_t hash_bytes(galop_bytes_t bytes) {
  uint64_t hash = bytes.size;
  for (size_t at = 0; at < bytes.size; at += sizeof hash) {
    uint64_t word = 0;
    memcpy(&word, bytes.data + at, MIN(sizeof word, bytes.size - at));
    hash = hash_mix(hash, word);
  }
  return hash;
}

static uint64_t checksum(galop_bytes_t key, galop_bytes_t code) {
  return hash_mix(hash_bytes(key), hash_bytes(code));
}

/* Makes the folder if need be. Gives -1 if there can be none. */
static int open_folder(void) {
  static const char *const places[][2] = {
      {"GALOP_CACHE", ""}, {"XDG_CACHE_HOME", "/galop"}, {"HOME", "/.cache/galop"}};
  char path[PATH_MAX] = "";
  for (size_t i = 0; i < LENGTH(places) && !*path; i++) {
    const char *root = getenv(places[i][0]);
    if (root && *root)
      text_append(path, sizeof path, "%s%s/", root, places[i][1]);
  }
  for (char *slash = path; *slash && (slash = strchr(slash + 1, '/')); *slash = '/') {
    *slash = 0;
    mkdir(path, 0700);
  }
  return open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

/* The code will be run, so a file that another user could have written is passed over. */
static int open_entry(int folder, const char *name) {
  struct stat info;
  int entry = openat(folder, name, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
  if (entry < 0 || (fstat(entry, &info) == 0 && S_ISREG(info.st_mode) && info.st_uid == geteuid() &&
                    !(info.st_mode & (S_IWGRP | S_IWOTH))))
    return entry;
  close(entry);
  return -1;
}

/* The lock lasts until the entry is closed, or its process dies. */
static bool lock_entry(int entry) {
  for (int i = 0; i < LOCK_POLLS; i++) {
    if (flock(entry, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
      return true; /* on a file system with no locks, the checksum tells a garbled entry */
    usleep(LOCK_POLL_US);
  }
  return false;
}

static bool read_entry(int entry, galop_bytes_t key, galop_value_t *out) {
  struct stat info;
  uint64_t sum;
  size_t start = sizeof sum + key.size;
  if (fstat(entry, &info) != 0 || (size_t)info.st_size <= start || info.st_size > MAX_BYTES)
    return false;
  char *file = malloc((size_t)info.st_size);
  bool found = file && pread(entry, file, (size_t)info.st_size, 0) == info.st_size;
  if (found) {
    galop_bytes_t code = {file + start, (size_t)info.st_size - start};
    sum = checksum(key, code);
    found = memcmp(file, &sum, sizeof sum) == 0 &&
            memcmp(file + sizeof sum, key.data, key.size) == 0 &&
            galop_bytes_create(code.data, code.size, out) == GALOP_OK;
  }
  free(file);
  return found;
}

static bool write_entry(int entry, galop_bytes_t key, const galop_value_t *made) {
  galop_bytes_t code;
  value_as_bytes(made, &code);
  uint64_t sum = checksum(key, code);
  return ftruncate(entry, 0) == 0 &&
         output_append(entry, (galop_bytes_t){(char *)&sum, sizeof sum}) &&
         output_append(entry, key) && output_append(entry, code);
}

/* Removes the entry that was used longest ago, if together they are too large. */
static bool evict_one(DIR *list) {
  char oldest[NAME_MAX + 1] = "";
  time_t oldest_time = 0;
  int64_t bytes = 0;
  rewinddir(list);
  for (const struct dirent *item; (item = readdir(list));) {
    const char *suffix = strrchr(item->d_name, '.');
    struct stat info;
    if (!suffix || suffix != item->d_name + 2 * sizeof(uint64_t) || strcmp(suffix, SUFFIX) != 0 ||
        fstatat(dirfd(list), item->d_name, &info, AT_SYMLINK_NOFOLLOW) != 0)
      continue;
    bytes += info.st_size;
    if (!*oldest || info.st_mtime < oldest_time) {
      snprintf(oldest, sizeof oldest, "%s", item->d_name);
      oldest_time = info.st_mtime;
    }
  }
  return bytes > MAX_BYTES && unlinkat(dirfd(list), oldest, 0) == 0;
}

static galop_status_t get_from(DIR *folder, galop_bytes_t key, code_maker_t *make,
                               const void *context, galop_value_t *out) {
  char name[NAME_MAX];
  snprintf(name, sizeof name, "%016" PRIx64 SUFFIX, hash_bytes(key));
  int entry = open_entry(dirfd(folder), name);
  if (entry < 0)
    return make(context, out);
  galop_status_t status = GALOP_OK;
  bool is_locked = lock_entry(entry);
  if (read_entry(entry, key, out)) {
    log_line(LOG_INFO, "found compiled code in the cache, as %s", name);
    futimens(entry, NULL);
  } else if ((status = make(context, out)) == GALOP_OK && is_locked &&
             write_entry(entry, key, out)) {
    while (evict_one(folder))
      continue;
  } else if (is_locked) {
    unlinkat(dirfd(folder), name, 0);
  }
  flock(entry, LOCK_UN); /* a child that was forked meanwhile would keep it past the closing */
  close(entry);
  return status;
}

galop_status_t code_cache_get(galop_bytes_t key, code_maker_t *make, const void *context,
                              galop_value_t *out) {
  int descriptor = open_folder();
  DIR *folder = descriptor < 0 ? NULL : fdopendir(descriptor);
  if (!folder) {
    if (descriptor >= 0)
      close(descriptor);
    return make(context, out);
  }
  galop_status_t status = get_from(folder, key, make, context, out);
  closedir(folder);
  return status;
}
