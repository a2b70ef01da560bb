/* Taking tokens through the model. Every function here is collective. */
#ifndef GALOP_GENERATE_FORWARD_H
#define GALOP_GENERATE_FORWARD_H

#include "model.h"

/* Positions `begin` up to `end`, cut into chunks of `chunk_size`. */
typedef struct prompt {
  int begin, end, chunk_size;
} prompt_t;

/* Fills the cache from a prompt. In each tick, every stage takes one chunk through its layers:
 * stage s has chunk tick - s, so all are busy at once. A tick is a call for each layer of the
 * longest stage, `steps` in all. `tokens` are those of chunk `tick`, and step 0 alone reads them.
 */
galop_status_t forward_prompt(model_t *model, prompt_t prompt, int tick, int step, int steps,
                              const int32_t *tokens);

/* Takes one token through the model, and gives the likeliest to follow it. */
galop_status_t forward_token(model_t *model, int32_t token, int position, int32_t *next);

/* The collectives between the steps, on the first `count` rows of the stream. */
galop_status_t stream_sum(const model_t *model, galop_comm_t *comm, int count);
galop_status_t stream_receive(const model_t *model, int count); /* from the stage before, if any */
galop_status_t stream_send(const model_t *model, int count);    /* to the stage after, if any */
galop_status_t stream_broadcast(const model_t *model);          /* one row, from the last stage */

#endif
