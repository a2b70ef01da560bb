#ifndef GALOP_BASE_HASH_H
#define GALOP_BASE_HASH_H

#include <stdint.h>

/* Folds `word` into a running hash, by which ranks compare what they have done. */
static inline uint64_t hash_mix(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15) + 1;
  return hash ^ hash >> 32;
}

/* 0 for NULL, as for an empty text. */
static inline uint64_t hash_text(const char *text) {
  uint64_t hash = 0;
  while (text && *text)
    hash = hash_mix(hash, (unsigned char)*text++);
  return hash;
}

#endif
