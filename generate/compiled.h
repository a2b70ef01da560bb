/* The workers' side of a model in a compiled library. A step reads some tokens, in three calls, so
 * that the middle one can be a CUDA graph. */
#ifndef GALOP_GENERATE_COMPILED_H
#define GALOP_GENERATE_COMPILED_H

#include <galop/function.h>

/* (library, parameters, vocabulary): a model with no cache yet. */
galop_callback_t compiled_open;

/* (model, context, chunk_capacity): gives the tensor, on the host, that steps leave logits in. */
galop_callback_t compiled_reserve;

/* (model, position, tokens): forgets what the cache has from there on, and makes room. */
galop_callback_t compiled_begin;

/* (model): queues the model's kernels, and gives their result. */
galop_callback_t compiled_run;

/* (model, result): waits, and in the last stage gives the likeliest token to follow. */
galop_callback_t compiled_end;

#endif
