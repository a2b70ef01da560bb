/* What the benchmark programs share: a clock, medians, and the lines that run.py reads. */
#ifndef GALOP_BENCH_SAMPLES_H
#define GALOP_BENCH_SAMPLES_H

#include <galop/galop.h>

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { OURS, PEER, SIDES, ROUNDS = 11 };

static inline double now_us(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static inline int compare_doubles(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Sorts the values. */
static inline double median(double *values, size_t count) {
  qsort(values, count, sizeof *values, compare_doubles);
  return values[count / 2];
}

static inline void must(bool condition, const char *what) {
  if (condition)
    return;
  fprintf(stderr, "the benchmark failed: %s. %s\n", what, galop_error_message());
  exit(1);
}

#define MUST(call) must((call) == 0, #call)

static inline void print_rounds(const char *name, const char *label, double samples[SIDES][ROUNDS],
                                int rounds) {
  printf("%s;%s", name, label);
  for (int side = 0; side < SIDES; side++)
    for (int round = 0; round < rounds; round++)
      printf("%c%.5f", round ? ' ' : ';', samples[side][round]);
  printf("\n");
  fflush(stdout);
}

static inline void print_samples(const char *name, const char *label,
                                 double samples[SIDES][ROUNDS]) {
  print_rounds(name, label, samples, ROUNDS);
}

#endif
