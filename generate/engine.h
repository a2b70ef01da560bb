/* The controller's side of a model: it loads one on a session's workers, and feeds it tokens. */
#ifndef GALOP_GENERATE_ENGINE_H
#define GALOP_GENERATE_ENGINE_H

#include "config.h"

#include <limits.h>

/* Finds a file that lies with the plug-ins: beside the library in a build, and in a folder there
 * once installed. */
void installed_path(const char *name, char path[PATH_MAX]);

typedef struct engine {
  galop_session_t *session;
  galop_session_options_t layout;
  const config_t *config;
  galop_ref_t *module, *model, *logits;
  galop_ref_t *read_prompt, *read_token; /* functions of the module */
  int32_t *cached;                       /* the tokens whose keys and values the workers hold */
  int length, context, chunk_capacity;   /* how many those are, and the most there may be */
} engine_t;

/* The session and the config must outlast the engine. Close it even if this fails. */
galop_status_t engine_open(galop_session_t *session, const galop_session_options_t *layout,
                           const char *folder, const config_t *config, engine_t *engine);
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

#endif
