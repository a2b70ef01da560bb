/* galop bench */
#include "benchmarks.h"

#include <stdlib.h>
#include <string.h>

static const char help[] =
    "Usage: galop bench NAME [OPTIONS]\n"
    "Times one of these on this host, and checks the results:\n"
    "  alloc  dispatch  launch  barrier  allreduce  reduce  reduce_scatter  allgather\n"
    "  broadcast  scatter  gather  all_to_all  send_recv\n"
    "Launch uses one thread on the first GPU, and counts only the host's time.\n"
    "Collectives use float32. As in nccl-tests, the size is that of the larger tensor.\n"
    "\n"
    "  --min-bytes SIZE    the first size, such as 64, 4K or 1M (default 8)\n"
    "  --max-bytes SIZE    the last; each is four times the one before (default 32M)\n"
    "  --replay FILE       for alloc: replay a memory log, and report the peaks too\n"
    "  --json              print JSON instead of a table\n"
    "  --workers N         how many workers (default 2)\n" SESSION_HELP;

enum { OPTION_MIN_BYTES = FIRST_OWN_OPTION, OPTION_MAX_BYTES, OPTION_REPLAY };

static const char *take_option(void *context, int option, char *value) {
  static const char units[] = "KMG";
  bench_t *bench = context;
  if (option == OPTION_REPLAY) {
    bench->replay = value;
    return NULL;
  }
  char *end;
  long long size = strtoll(value, &end, 10);
  const char *unit = *end ? strchr(units, *end & ~0x20) : NULL;
  int shift = unit && *unit ? 10 * (int)(unit - units + 1) : 0;
  if (size < 1 || size > (INT64_C(1) << 40 >> shift) || end[shift > 0])
    return "a size such as 64, 4K or 1M";
  *(option == OPTION_MIN_BYTES ? &bench->min_bytes : &bench->max_bytes) = size << shift;
  return NULL;
}

static galop_status_t run(bench_t *bench, const char *name) {
  if (strcmp(name, "alloc") == 0) {
    GALOP_TRY(bench_alloc(bench));
  } else if (strcmp(name, "launch") == 0) {
    GALOP_TRY(bench_launch(bench));
  } else {
    GALOP_TRY(galop_session_create(&bench->arguments.session, &bench->session));
    if (!bench->session) /* an MPI rank that has served */
      return GALOP_OK;
    GALOP_TRY(is_collective(name) ? bench_collective(bench, name) : bench_dispatch(bench));
  }
  GALOP_TRY(galop_session_close(bench->session));
  return bench->arguments.json ? print_json(json_object_get(bench->rows)) : GALOP_OK;
}

int command_bench(int argc, char **argv) {
  static const struct option options[] = {HELP_OPTION,
                                          JSON_OPTION,
                                          SESSION_OPTIONS,
                                          {"min-bytes", required_argument, NULL, OPTION_MIN_BYTES},
                                          {"max-bytes", required_argument, NULL, OPTION_MAX_BYTES},
                                          {"replay", required_argument, NULL, OPTION_REPLAY},
                                          {0}};
  bench_t bench = {.arguments.session.workers = 2};
  int status = parse_arguments(
      argc, argv, &(grammar_t){help, options, take_option, .context = &bench}, &bench.arguments);
  if (status != KEEP_GOING)
    return status;
  if (bench.arguments.operand_count != 1)
    return usage_error("bench", "name one thing to time");
  const char *name = bench.arguments.operands[0];
  if (bench.replay && strcmp(name, "alloc") != 0)
    return usage_error("bench", "--replay goes with alloc");
  if (!is_collective(name) && strcmp(name, "dispatch") != 0 && strcmp(name, "alloc") != 0 &&
      strcmp(name, "launch") != 0)
    return usage_error("bench", "unknown benchmark '%s'", name);
  if (!bench.max_bytes)
    bench.max_bytes = bench.min_bytes > 32 << 20 ? bench.min_bytes : 32 << 20;
  if (!bench.min_bytes)
    bench.min_bytes = bench.max_bytes < 8 ? bench.max_bytes : 8;
  if (bench.min_bytes > bench.max_bytes)
    return usage_error("bench", "--min-bytes is above --max-bytes");
  bench.rows = bench.arguments.json ? json_object_new_array() : NULL;
  status = exit_status(run(&bench, name));
  json_object_put(bench.rows);
  galop_release(bench.session);
  return status;
}
