/* Drawing a token at random, with temperature and top-p. */
#ifndef GALOP_GENERATE_SAMPLE_H
#define GALOP_GENERATE_SAMPLE_H

#include "parts.h"

typedef struct sampling {
  double temperature; /* 0 takes the likeliest token */
  double top_p;       /* draws from the fewest likeliest tokens whose probability reaches this */
  uint64_t seed;
} sampling_t;

/* The logits are finite, and `scratch` is as long as they are. The result depends on the arguments
 * alone, and a small change in the logits rarely changes it. */
int32_t sample(const sampling_t *sampling, int position, const float *logits, int count,
               candidate_t *scratch);

#endif
