/* `galop generate`: what it was asked for, and its two ways to run. */
#ifndef GALOP_GENERATE_COMMAND_H
#define GALOP_GENERATE_COMMAND_H

#include "sample.h"

#include <galop/session.h>

typedef struct request {
  const char *model; /* a folder; for text, also a hub id */
  galop_session_options_t session;
  int new_tokens;
  sampling_t sampling;
  bool ignore_end, in_turns;
  const char *input_path, *logits_path, *stats_path, *trace_path;
} request_t;

/* Reads prompts as token ids, and prints the ids that follow. */
galop_status_t generate_ids(const request_t *request);

/* Hands the command's arguments to the Python package. Returns only if that fails. */
galop_status_t generate_text(int argc, char **argv);

#endif
