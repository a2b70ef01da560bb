/* Taking and reporting times. */
#include "benchmarks.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double now_us(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static int compare_doubles(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

timing_t summarize(double *samples, size_t count) {
  qsort(samples, count, sizeof *samples, compare_doubles);
  double median = samples[count / 2];
  return (timing_t){median, (samples[3 * count / 4] - samples[count / 4]) / median};
}

void report_heading(const bench_t *bench) {
  if (!bench->rows)
    printf("%-16s %10s %8s\n", "case", "time (us)", "spread");
}

void report_timing(bench_t *bench, const char *benchmark, const char *name, timing_t timing) {
  if (bench->rows)
    json_object_array_add(bench->rows,
                          JSON_RECORD({"name", json_text(benchmark)}, {"case", json_text(name)},
                                      {"time_us", json_object_new_double(timing.median_us)},
                                      {"spread", json_object_new_double(timing.spread)}));
  else
    printf("%-16s %10.3f %7.0f%%\n", name, timing.median_us, 100 * timing.spread);
}

galop_status_t time_batches(galop_status_t (*batch)(void *context), void *context, int operations,
                            timing_t *out) {
  enum { BATCHES = 9 };
  double samples[BATCHES];
  GALOP_TRY(batch(context));
  for (int i = 0; i < BATCHES; i++) {
    double start = now_us();
    GALOP_TRY(batch(context));
    samples[i] = (now_us() - start) / operations;
  }
  *out = summarize(samples, BATCHES);
  return GALOP_OK;
}
