/* A model that TVM or MLC-LLM compiled, as its _metadata describes it. */
#ifndef GALOP_GENERATE_LIBRARY_H
#define GALOP_GENERATE_LIBRARY_H

#include <galop/session.h>

/* Tokens in a page of TVM's KV cache. Its attention kernels are compiled for no other size. */
enum { PAGE_TOKENS = 16 };

typedef struct library {
  const char *path;
  int shards, stages, parameters;
  int chunk_capacity; /* the most tokens that one call reads */
  int max_positions;
  const char *positions_key; /* the setting that limits them */
} library_t;

/* Needs TVM, but no GPU. */
galop_status_t library_read(const char *path, library_t *out);

/* Sets the workers and groups that were left at 0, and refuses others than the library's. */
galop_status_t library_choose_layout(const library_t *library, galop_session_options_t *layout);

#endif
