/* The cost of the caching pool, on a made-up or a logged run of allocations. */
#include "benchmarks.h"

#include "memory_log.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* Allocates into a cell, or frees what is in it. */
typedef struct step {
  size_t cell, bytes;
  galop_stream_t *stream;
} step_t;

typedef struct script {
  DLDevice device;
  galop_resource_t *pool;
  step_t *steps;
  size_t count, capacity, cell_count;
  struct cell {
    void *memory;
    const step_t *made_by;
  } *cells;
  galop_stream_t **streams;
  size_t stream_count;
  uint64_t peak_live_bytes;
} script_t;

static galop_status_t add_step(void *script, size_t cell, size_t bytes, size_t stream) {
  script_t *s = script;
  if (s->count == s->capacity) {
    step_t *steps = reallocarray(s->steps, 2 * s->capacity + 1024, sizeof *steps);
    if (!steps)
      return FAIL_MEMORY();
    s->steps = steps;
    s->capacity = 2 * s->capacity + 1024;
  }
  if (stream == s->stream_count) {
    galop_stream_t **streams = reallocarray(s->streams, stream + 1, sizeof(galop_stream_t *));
    if (!streams)
      return FAIL_MEMORY();
    s->streams = streams;
    GALOP_TRY(galop_stream_create(s->device, &streams[stream]));
    s->stream_count++;
  }
  s->steps[s->count++] = (step_t){cell, bytes, s->streams[stream]};
  s->cell_count = cell < s->cell_count ? s->cell_count : cell + 1;
  return GALOP_OK;
}

static galop_status_t make_up(script_t *s, bool random_sizes) {
  unsigned seed = 1;
  for (int i = 0; i < 400000; i++)
    GALOP_TRY(random_sizes ? add_step(s, (size_t)rand_r(&seed) % 8192,
                                      1 + (size_t)rand_r(&seed) % (512u << rand_r(&seed) % 12), 0)
                           : add_step(s, 0, 1 << 20, 0));
  return GALOP_OK;
}

/* Ends by freeing whatever the script left live, also after a failure. */
static galop_status_t play(void *context) {
  script_t *s = context;
  galop_status_t status = GALOP_OK;
  uint64_t live = 0;
  for (const step_t *step = s->steps; step < s->steps + s->count && status == GALOP_OK; step++) {
    struct cell *cell = &s->cells[step->cell];
    if (cell->memory) {
      status = galop_free(s->pool, cell->memory, cell->made_by->bytes, step->stream);
      live -= cell->made_by->bytes;
      cell->memory = NULL;
    } else {
      status = galop_alloc(s->pool, step->bytes, step->stream, &cell->memory);
      cell->made_by = step;
      live += step->bytes;
      s->peak_live_bytes = live > s->peak_live_bytes ? live : s->peak_live_bytes;
    }
  }
  for (struct cell *cell = s->cells; cell < s->cells + s->cell_count; cell++)
    if (cell->memory) {
      galop_free(s->pool, cell->memory, cell->made_by->bytes, cell->made_by->stream);
      cell->memory = NULL;
    }
  return status;
}

static galop_status_t measure(bench_t *bench, script_t *s, const char *name, bool random_sizes) {
  galop_resource_t *plain;
  galop_memory_stats_t stats = {.struct_size = sizeof stats};
  timing_t timing;
  GALOP_TRY(bench->replay ? memory_log_read(bench->replay, add_step, s) : make_up(s, random_sizes));
  s->cells = calloc(s->cell_count + 1, sizeof *s->cells);
  if (!s->cells)
    return FAIL_MEMORY();
  GALOP_TRY(galop_plain_resource_create(s->device, &plain));
  galop_status_t status = galop_pool_create(plain, NULL, &s->pool);
  galop_release(plain);
  GALOP_TRY(status);
  GALOP_TRY(play(s));
  GALOP_TRY(galop_resource_stats(s->pool, &stats)); /* of one run, from an empty pool */
  GALOP_TRY(time_batches(play, s, (int)((s->count + 1) / 2), &timing));
  if (bench->rows)
    json_object_array_add(
        bench->rows,
        JSON_RECORD({"name", json_text("alloc")}, {"case", json_text(name)},
                    {"time_us", json_object_new_double(timing.median_us)},
                    {"spread", json_object_new_double(timing.spread)},
                    {"peak_live_bytes", json_object_new_uint64(s->peak_live_bytes)},
                    {"peak_reserved_bytes", json_object_new_uint64(stats.peak_reserved_bytes)},
                    {"growths", json_object_new_uint64(stats.upstream_allocations)}));
  else
    printf("%s: %.3f us to allocate and free (spread %.0f%%); at most %" PRIu64
           " bytes live and %" PRIu64 " reserved\n",
           name, timing.median_us, 100 * timing.spread, s->peak_live_bytes,
           stats.peak_reserved_bytes);
  return GALOP_OK;
}

static galop_status_t run_case(bench_t *bench, const char *name, bool random_sizes) {
  DLDeviceType type = bench->arguments.session.device_type;
  script_t s = {.device = {type ? type : kDLCPU, 0}};
  galop_status_t status = measure(bench, &s, name, random_sizes);
  galop_release(s.pool);
  for (size_t i = 0; i < s.stream_count; i++)
    galop_release(s.streams[i]);
  free(s.streams);
  free(s.cells);
  free(s.steps);
  return status;
}

galop_status_t bench_alloc(bench_t *bench) {
  if (bench->replay)
    return run_case(bench, "replay", false);
  GALOP_TRY(run_case(bench, "one size", false));
  return run_case(bench, "random sizes", true);
}
