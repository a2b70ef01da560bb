/* The addresses that an arena has reserved, and the mappings within them. */
#ifndef GALOP_MEMORY_POOL_RANGE_H
#define GALOP_MEMORY_POOL_RANGE_H

#include "device/asleep.h"
#include "memory/pool/state.h"

typedef struct mapping {
  uint32_t pages;    /* 0 if none starts here */
  uint32_t saved_at; /* the page of the pool's backup that has its contents */
  bool is_vacant;    /* sleep has taken its pages */
  bool is_saved;
} mapping_t;

typedef struct range {
  span_t span;
  struct range *next; /* the first of an arena is the one that grows */
  size_t pages, used_pages, mapped_pages;
  sleeping_range_t sleeping;
  mapping_t mapping_at[]; /* for each page */
} range_t;

static inline char *page_address(const range_t *range, size_t page) {
  return range->span.base + page * range->span.arena->pool->page_bytes;
}

static inline span_t mapping_span(const range_t *range, size_t page) {
  arena_t *arena = range->span.arena;
  return (span_t){page_address(range, page),
                  range->mapping_at[page].pages * arena->pool->page_bytes, arena};
}

#endif
