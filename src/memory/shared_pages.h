/* Host pages that have been moved into shared memory, at the same addresses. A pool's pages begin
 * private, so that they can be huge, and so that a forked child gets its own. */
#ifndef GALOP_MEMORY_SHARED_PAGES_H
#define GALOP_MEMORY_SHARED_PAGES_H

#include <galop/value.h>

/* Releasing it makes the addresses private again, and loses their contents. */
typedef struct shared_pages shared_pages_t;

/* Nothing may be writing to those pages. */
galop_status_t shared_pages_create(char *address, size_t bytes, shared_pages_t **out);

/* Gives a descriptor to close, and where the pages lie in it. */
galop_status_t shared_pages_export(const shared_pages_t *pages, int *fd, uint64_t *offset);

#endif
