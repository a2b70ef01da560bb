/* The text front end: a Python program, in text/, that downloads a checkpoint and turns text into
 * tokens and back. It has the terminal, and talks with the controller over a socket:
 *
 *   1. It sends the checkpoint's folder and a NUL. We read config.json, and send an empty line.
 *   2. It sends an empty line once the weights are there. We load them, and send an empty line.
 *   3. It sends prompts and we answer, as with --ids --turns, until it exits.
 *
 * Whichever side fails says why, and the other stops with no message. */
#ifndef GALOP_GENERATE_TEXT_H
#define GALOP_GENERATE_TEXT_H

#include "command.h"

#include <stdio.h>
#include <sys/types.h>

typedef struct front_end {
  pid_t pid;
  FILE *from, *to;
  char *folder;
} front_end_t;

/* Starts it, and waits for the folder. Call front_end_finish even if this fails. */
galop_status_t front_end_start(const request_t *request, front_end_t *front_end);

/* Sends an empty line. */
galop_status_t front_end_proceed(front_end_t *front_end);

/* Does that, and waits until the weights are in the folder. */
galop_status_t front_end_fetch_weights(front_end_t *front_end);

/* Waits for it to exit, if it was started. Returns false, once the cause is told, if it failed. */
bool front_end_finish(front_end_t *front_end);

#endif
