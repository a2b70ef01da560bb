#include "symmetric/buffer.h"

#include "base/hash.h"
#include "base/object.h"

#include <pthread.h>
#include <search.h>

typedef struct extent {
  uintptr_t begin, end;
  struct buffer *buffer;
} extent_t;

typedef struct buffer {
  galop_symmetric_t public;
  provenance_t provenance;
  lease_t *lease;
  extent_t own_part;
  void *lists[];
} buffer_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *extents;

/* Extents that overlap compare equal. Those in the tree never do. */
static int compare_extents(const void *left, const void *right) {
  const extent_t *a = left, *b = right;
  return (a->begin >= b->end) - (a->end <= b->begin);
}

static void destroy_buffer(void *self) {
  buffer_t *buffer = self;
  pthread_mutex_lock(&lock);
  tdelete(&buffer->own_part, &extents, compare_extents);
  pthread_mutex_unlock(&lock);
  lease_drop(buffer->lease);
  galop_release(buffer->provenance.keeper);
}

galop_status_t buffer_create(const provenance_t *provenance, const segment_t *segment,
                             lease_t *lease, size_t bytes, galop_symmetric_t **out) {
  static const galop_class_t buffer_class = {"symmetric buffer", destroy_buffer};
  size_t size = (size_t)provenance->bootstrap->size;
  int rank = provenance->bootstrap->rank;
  buffer_t *buffer = object_new(&buffer_class, sizeof *buffer + 3 * size * sizeof(void *));
  if (!buffer) {
    lease_drop(lease);
    return FAIL_MEMORY();
  }
  void **data = buffer->lists;
  uint32_t **entries = (uint32_t **)(data + size), **exits = entries + size;
  ptrdiff_t offset = lease->block->address - (char *)segment->peers[rank];
  for (size_t peer = 0; peer < size; peer++) {
    if (!segment->peers[peer])
      continue;
    signals_t *signals = (signals_t *)((char *)segment->peers[peer] + offset);
    entries[peer] = signals->entry;
    exits[peer] = signals->exit;
    data[peer] = signals + 1;
  }
  buffer->public = (galop_symmetric_t){buffer->public.header,
                                       rank,
                                       (int)size,
                                       bytes,
                                       provenance->scope,
                                       data,
                                       entries,
                                       exits,
                                       &((signals_t *)lease->block->address)->round};
  buffer->provenance = *provenance;
  galop_retain(provenance->keeper);
  buffer->lease = lease;
  buffer->own_part =
      (extent_t){(uintptr_t)data[rank], (uintptr_t)data[rank] + MAX(bytes, 1), buffer};
  pthread_mutex_lock(&lock);
  bool listed = tsearch(&buffer->own_part, &extents, compare_extents);
  pthread_mutex_unlock(&lock);
  RETURN_OBJECT(listed ? GALOP_OK : FAIL_MEMORY(), &buffer->public, out);
}

static buffer_t *find_and_retain(const void *pointer) {
  extent_t point = {(uintptr_t)pointer, (uintptr_t)pointer + 1, NULL};
  pthread_mutex_lock(&lock);
  extent_t **node = tfind(&point, &extents, compare_extents);
  buffer_t *buffer = node && object_try_retain((*node)->buffer) ? (*node)->buffer : NULL;
  pthread_mutex_unlock(&lock);
  return buffer;
}

bool symmetric_holds(const void *pointer) {
  buffer_t *buffer = find_and_retain(pointer);
  galop_release(buffer);
  return buffer;
}

galop_status_t galop_symmetric_find(const void *pointer, galop_symmetric_t **out) {
  REQUIRE(out);
  buffer_t *buffer = find_and_retain(pointer);
  if (!buffer)
    return GALOP_FAIL(GALOP_ERR_NOT_FOUND, "%p is not in a symmetric buffer", pointer);
  *out = &buffer->public;
  return GALOP_OK;
}

/* The part of the rank that has `place` on the root's status page, or NULL. */
static char *part_of(const buffer_t *buffer, int place) {
  const galop_bootstrap_t *owners = buffer->provenance.bootstrap;
  for (int rank = 0; rank < owners->size; rank++)
    if (owners->root_ranks[rank] == place)
      return buffer->public.data[rank];
  return NULL;
}

uint64_t symmetric_locate(const galop_bootstrap_t *bootstrap, const void *pointer, size_t bytes,
                          char **peers) {
  buffer_t *buffer = find_and_retain(pointer);
  if (!buffer)
    return 0;
  size_t offset = (uintptr_t)pointer - buffer->own_part.begin;
  bool fits = buffer->provenance.bootstrap->root == bootstrap->root &&
              bytes <= buffer->public.bytes - offset;
  for (int rank = 0; fits && rank < bootstrap->size; rank++) {
    char *part = part_of(buffer, bootstrap->root_ranks[rank]);
    fits = part != NULL;
    peers[rank] = fits ? part + offset : NULL;
  }
  uint64_t mark = fits ? hash_mix(buffer->provenance.identity, offset) | 1 : 0;
  galop_release(buffer);
  return mark;
}
