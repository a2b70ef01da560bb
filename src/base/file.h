/* Reading files, with errors that name them. */
#ifndef GALOP_BASE_FILE_H
#define GALOP_BASE_FILE_H

#include <galop/value.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

typedef struct file {
  galop_object_t header;
  int fd;
  uint64_t bytes;
  uint64_t inode;
  int64_t modified_ns, changed_ns; /* of its data, and of anything about it */
  char *real_path;                 /* once set aside */
  char path[];
} file_t;

/* Opens a regular file. Anything else is refused, since reading a pipe could block for ever. */
galop_status_t file_open(const char *path, file_t **out);

/* The same, for a file that will be checked for changes. If it has only just been written, this
 * waits a few milliseconds for the clock that dates files to tick, so that another write shows. */
galop_status_t file_open_settled(const char *path, file_t **out);

/* Fails if the open file has been written to since it was opened. Thread-safe. */
galop_status_t file_check_unchanged(const file_t *file);

/* Gives up the descriptor, so that the file must be read through file_reopen. */
galop_status_t file_set_aside(file_t *file);

/* Gives a reference to a file that can be read: `file` itself, unless it was set aside. Fails if it
 * has been changed since. Thread-safe. */
galop_status_t file_reopen(file_t *file, file_t **out);

/* Reads exactly `bytes`. Thread-safe. */
galop_status_t file_read(const file_t *file, uint64_t offset, size_t bytes, void *to);

/* The same into a new buffer with a NUL after the data, for the caller to free. */
galop_status_t file_read_new(const file_t *file, uint64_t offset, size_t bytes, char **out);

/* A file's first bytes, followed by at least one NUL: enough to tell its kind. */
typedef struct file_start {
  char bytes[256];
} file_start_t;

galop_status_t file_read_start(const file_t *file, file_start_t *out);

/* If the string `start` begins a Git LFS pointer or UTF-16 text, says so and what to do, in words
 * that follow "the file is". Else NULL. */
const char *file_mistaken_text(const char *start);

#endif
