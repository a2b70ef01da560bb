/* The benchmarks of `galop bench`, and what they share. */
#ifndef GALOP_CLI_BENCHMARKS_H
#define GALOP_CLI_BENCHMARKS_H

#include "cli.h"

typedef struct bench {
  arguments_t arguments;
  int64_t min_bytes, max_bytes;
  const char *replay;
  galop_session_t *session;
  json_object *rows; /* NULL when printing a table */
} bench_t;

typedef struct timing {
  double median_us, spread; /* the spread is the interquartile range over the median */
} timing_t;

/* Sorts the samples. */
timing_t summarize(double *samples, size_t count);

/* A table of cases and times, or their JSON rows. */
void report_heading(const bench_t *bench);
void report_timing(bench_t *bench, const char *benchmark, const char *name, timing_t timing);

/* Times `batch`, which does `operations` of them and waits, after a warm-up. */
galop_status_t time_batches(galop_status_t (*batch)(void *context), void *context, int operations,
                            timing_t *out);

galop_status_t bench_dispatch(bench_t *bench);

/* These need no session. */
galop_status_t bench_alloc(bench_t *bench);
galop_status_t bench_launch(bench_t *bench);

bool is_collective(const char *name);
galop_status_t bench_collective(bench_t *bench, const char *name);

#endif
