/* Writing files, with errors that name them.
 *
 * Links are followed. A path that leads to a device, a pipe or an open descriptor, as /dev/stdout
 * does, is a stream: it is written where it stands, and never replaced. */
#ifndef GALOP_BASE_OUTPUT_H
#define GALOP_BASE_OUTPUT_H

#include <galop/value.h>

typedef struct output {
  const char *path;
  galop_bytes_t parts[2]; /* written one after the other */
} output_t;

/* Each file appears whole, and none appears until all have been written. A failure or a signal
 * before then leaves nothing behind. */
galop_status_t outputs_write(const output_t *outputs, size_t count);

/* For a file that grows as the program runs. It starts empty, unless it is a stream. */
galop_status_t output_open(const char *path, int *fd);

/* Writes all of `bytes`. On failure errno says why. */
bool output_append(int fd, galop_bytes_t bytes);

#endif
