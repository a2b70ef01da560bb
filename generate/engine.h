/* The controller's side of a model: it loads one on a session's workers, and feeds it tokens. */
#ifndef GALOP_GENERATE_ENGINE_H
#define GALOP_GENERATE_ENGINE_H

#include "config.h"
#include "library.h"

#include <limits.h>

/* Finds a file that lies with the plug-ins: beside the library in a build, and in a folder there
 * once installed. */
void installed_path(const char *name, char path[PATH_MAX]);

typedef struct engine {
  const struct engine_ops *ops;
  galop_session_t *session;
  galop_session_options_t layout;
  const config_t *config;
  galop_ref_t *module, *model, *logits;
  int32_t *cached;                     /* the tokens whose keys and values the workers hold */
  int length, context, chunk_capacity; /* how many those are, and the most there may be */

  galop_ref_t *read_prompt, *read_token; /* the module's functions for Galop's own kernels */

  const library_t *library; /* NULL for those */
  galop_ref_t *begin_step, *run_step, *end_step;
  galop_ref_t *recorded_step; /* run_step, for a cache of `recorded_pages` */
  int recorded_pages;
  bool has_decoded;
} engine_t;

/* The session, the config and the library, which may be NULL, must outlast the engine. Close it
 * even if this fails. */
galop_status_t engine_open(galop_session_t *session, const galop_session_options_t *layout,
                           const char *folder, const config_t *config, const library_t *library,
                           engine_t *engine);
void engine_close(engine_t *engine);

/* Makes room for a sequence of `length` tokens. If the cache must grow, it is emptied. */
galop_status_t engine_reserve(engine_t *engine, int length);

/* Starts a sequence, and gives the likeliest token to follow. Where it begins as the last one did,
 * that part is not read again; `read` is the number of tokens that were. */
galop_status_t engine_start(engine_t *engine, const int32_t *tokens, int count, int *read,
                            int32_t *likeliest);

/* Adds a token to the sequence, and gives the likeliest to follow. */
galop_status_t engine_append(engine_t *engine, int32_t token, int32_t *likeliest);

/* The logits of every token to follow the sequence. */
galop_status_t engine_logits(engine_t *engine, float *out);

/* The most that the workers' pools have held together, and how often they have grown. */
galop_status_t engine_memory(engine_t *engine, int64_t *reserved_bytes, int64_t *growths);

/* What differs between a model on Galop's own kernels and one in a compiled library. */
typedef struct engine_ops {
  galop_status_t (*load)(engine_t *engine, const char *folder);
  /* Queues the making of an empty cache of `context` tokens, and sets `logits`. */
  galop_status_t (*reserve)(engine_t *engine);
  /* Reads the cached tokens from `length` up to `end`, and moves `length` there. */
  galop_status_t (*read)(engine_t *engine, int end, int32_t *likeliest);
  galop_status_t (*logits)(engine_t *engine, float *out);
} engine_ops_t;

extern const engine_ops_t own_engine, library_engine;

/* For those: queues a function of the workers' module. */
galop_status_t engine_call(engine_t *engine, const char *name, const galop_value_t *args,
                           int32_t count, galop_ref_t **out);

/* Calls `function`, and waits for the token that it gives on one worker. */
galop_status_t engine_ask(engine_t *engine, galop_ref_t *function, const galop_value_t *args,
                          int32_t count, int worker, int32_t *token);

#endif
