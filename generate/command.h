/* `galop generate`: what it was asked for. */
#ifndef GALOP_GENERATE_COMMAND_H
#define GALOP_GENERATE_COMMAND_H

#include "sample.h"

#include <galop/session.h>

typedef struct request {
  const char *model;        /* a folder; for text, also a hub id */
  const char *library_path; /* or NULL, for Galop's own kernels */
  galop_session_options_t session;
  const char *prompt; /* or NULL, for standard input */
  int new_tokens;
  bool stops_when_full; /* new tokens that do not fit the model's positions are no error */
  sampling_t sampling;
  bool takes_ids, chat, ignore_end, in_turns;
  const char *input_path, *logits_path, *stats_path, *trace_path;
} request_t;

/* Returns the exit status. */
int generate(const request_t *request);

#endif
