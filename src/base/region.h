/* Anonymous shared memory. It has no name in any file system, so it cannot outlive its users. */
#ifndef GALOP_BASE_REGION_H
#define GALOP_BASE_REGION_H

#include <galop/value.h>

typedef struct region {
  galop_object_t header;
  void *base;
  size_t bytes;
  _Atomic int fd; /* -1 once closed */
  uint64_t inode; /* tells regions apart across processes */
  struct region *next_mapped;
  _Atomic(struct attachment *) kept;
} region_t;

/* Zeroed, and reserved in full so that no later access can fault for lack of memory. */
galop_status_t region_create(size_t bytes, region_t **out);

/* Maps all of another process's region, unless this process already has. Takes over `fd`. */
galop_status_t region_adopt(int fd, region_t **out);

/* For when no other process will ask for the region. The mapping stays. Thread-safe. */
void region_close_descriptor(region_t *region);

/* This process's mapping of a region, retained, or NULL if it has none. */
region_t *region_find(uint64_t inode);

/* Takes over a reference to `object`, and drops it with the region. Thread-safe. */
void region_keep(region_t *region, void *object);

#endif
