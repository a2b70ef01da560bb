#include "sample.h"

#include <stdlib.h>

/* Tokens this far below the best, in nats, would together be drawn less than once in 10^7. */
#define NEGLIGIBLE 30.0f

/* SplitMix64's output function. */
static uint64_t mix(uint64_t x) {
  x += 0x9e3779b97f4a7c15;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

static int likelier_first(const void *left, const void *right) {
  const candidate_t *a = left, *b = right;
  return a->logit != b->logit ? (a->logit < b->logit) - (a->logit > b->logit) : a->token - b->token;
}

/* Moves the nucleus to the front, and gives its size. The logits are at most 0. */
static int keep_nucleus(candidate_t *all, int count, double top_p) {
  double total = 0;
  for (int i = 0; i < count; i++)
    total += expf(all[i].logit);
  /* Those below this cannot add up to what is left out, so they need no sorting. */
  float least = (float)fmin(0, log((1 - top_p) * total / count));
  int kept = 0, size = 0;
  for (int i = 0; i < count; i++)
    if (all[i].logit >= least)
      all[kept++] = all[i];
  qsort(all, (size_t)kept, sizeof *all, likelier_first);
  for (double sum = 0; size < kept && sum < top_p * total; size++)
    sum += expf(all[size].logit);
  return size;
}

/* By the Gumbel-max trick, with noise that is a hash of the seed, the position and the token. */
int32_t sample(const sampling_t *sampling, int position, const float *logits, int count,
               candidate_t *scratch) {
  float most = logits[0];
  for (int i = 1; i < count; i++)
    most = logits[i] > most ? logits[i] : most;
  int kept = 0;
  for (int i = 0; i < count; i++)
    if (most - logits[i] <= NEGLIGIBLE * sampling->temperature)
      scratch[kept++] = (candidate_t){(float)((logits[i] - most) / sampling->temperature), i};
  if (sampling->top_p < 1)
    kept = keep_nucleus(scratch, kept, sampling->top_p);

  uint64_t key = mix(mix(sampling->seed) + (uint64_t)position);
  candidate_t best = no_candidate();
  for (int i = 0; i < kept; i++) {
    double uniform = ((double)(mix(key + (uint64_t)scratch[i].token) >> 12) + 0.5) * 0x1p-52;
    best = better(best, scratch[i].logit - (float)log(-log(uniform)), scratch[i].token);
  }
  return best.token;
}
