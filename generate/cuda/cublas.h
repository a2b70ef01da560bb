/* The one function of cuBLAS that prompts need. The library is opened at run time. */
#ifndef GALOP_GENERATE_CUDA_CUBLAS_H
#define GALOP_GENERATE_CUDA_CUBLAS_H

#include "parts.h"

#include <galop/device.h>

typedef struct cublas cublas_t;

/* Gives a counted object that queues work on `stream`, for the calling thread alone. */
galop_status_t cublas_open(galop_stream_t *stream, cublas_t **out);

/* out[count][outputs] = in[count][pitch] * weights[outputs][pitch], with float32 sums and results.
 * With `adds`, what `out` held is added. */
galop_status_t cublas_multiply(cublas_t *cublas, format_t format, const void *in, int count,
                               const void *weights, int outputs, int pitch, bool adds, float *out);

#endif
