/* The host's cost of launching a kernel, and of replaying a program of them. */
#include "benchmarks.h"
#include "launch_rig.h"

#include <stdio.h>

/* With no `launches`, times replays. */
static galop_status_t measure(bench_t *bench, rig_t *rig, const char *name, launches_t *launches) {
  enum { WARM_UP = 5, BATCHES = 101 };
  double samples[WARM_UP + BATCHES];
  for (double *sample = samples; sample < samples + WARM_UP + BATCHES; sample++)
    GALOP_TRY(launches ? rig_time_launches(rig, launches, sample) : rig_time_replays(rig, sample));
  report_timing(bench, "launch", name, summarize(samples + WARM_UP, BATCHES));
  return GALOP_OK;
}

static galop_status_t measure_all(bench_t *bench, rig_t *rig) {
  GALOP_TRY(rig_open(rig, bench->arguments.session.timeout));
  report_heading(bench);
  GALOP_TRY(measure(bench, rig, "direct launch", launch_direct));
  GALOP_TRY(measure(bench, rig, "packed launch", launch_packed));
  return measure(bench, rig, "100 as a graph", NULL);
}

galop_status_t bench_launch(bench_t *bench) {
  rig_t rig = {0};
  galop_status_t status = measure_all(bench, &rig);
  char cause[1024];
  snprintf(cause, sizeof cause, "%s", galop_error_message()); /* closing may replace it */
  rig_close(&rig);
  return status == GALOP_OK ? GALOP_OK : GALOP_FAIL(status, "%s", cause);
}
