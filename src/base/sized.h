/* Public structs that begin with their size, so that they can grow. */
#ifndef GALOP_BASE_SIZED_H
#define GALOP_BASE_SIZED_H

#include <galop/status.h>

#include <stddef.h>

/* Copies a struct that begins with its size into a zeroed one of ours. NULL gives all zeros.
 * A larger struct is accepted if the fields that we do not know are zero. */
galop_status_t sized_struct_read(void *ours, size_t our_size, const void *theirs);

/* Fills as much of the caller's sized struct as it has room for. */
galop_status_t sized_struct_write(void *theirs, const void *ours, size_t our_size);

#endif
