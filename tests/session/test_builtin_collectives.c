/* The built-in functions pass their arguments on rightly. The conformance suite checks the rest. */
#include "check.h"

#include <sched.h>

#define GROUP galop_bool(true)
#define WORLD galop_bool(false)
#define REF galop_object

TEST_ON(collectives_act_within_a_group_or_across_all, MODES_AND_DEVICES NETWORKS) {
  galop_session_t *s = open_session(4, 2, 0);
  galop_value_t x = REF(ramp(s, 2)), sum = galop_int(GALOP_SUM), one = galop_int(1);
  galop_ref_t *y = ramp(s, 2), *single = ramp(s, 1), *three = ramp(s, 3), *four = ramp(s, 4);

  builtin(s, "allreduce", ARGS(x, SHAPE(GALOP_SUM), WORLD, REF(y)));
  assert_floats(s, y, 3, 60, 64);
  builtin(s, "allreduce", ARGS(x, galop_int(GALOP_AVG), GROUP, REF(y)));
  assert_floats(s, y, 0, 5, 6);
  assert_floats(s, y, 2, 25, 26);
  builtin(s, "reduce", ARGS(x, sum, GROUP, REF(y), one));
  assert_floats(s, y, 3, 50, 52);
  assert_floats(s, y, 2, 25, 26);
  builtin(s, "reduce_scatter", ARGS(x, sum, GROUP, REF(single)));
  assert_floats(s, single, 3, 52);
  builtin(s, "allreduce", ARGS(x, sum, GROUP, REF(y), galop_float(0.5)));
  assert_floats(s, y, 0, 5, 6);
  builtin(s, "reduce", ARGS(x, sum, GROUP, REF(y), one, REF(ramp(s, 1))));
  assert_floats(s, y, 3, 20 * 20 + 30 * 30, 20 * 21 + 30 * 31);
  builtin(s, "reduce_scatter", ARGS(x, sum, GROUP, REF(single), galop_none(), galop_int(-2)));
  assert_floats(s, single, 3, -104);
  builtin(s, "allgather", ARGS(x, GROUP, REF(four)));
  assert_floats(s, four, 2, 20, 21, 30, 31);
  builtin(s, "broadcast", ARGS(x, GROUP, REF(y)));
  assert_floats(s, y, 3, 20, 21);
  builtin(s, "broadcast", ARGS(x, WORLD, REF(y), galop_int(3)));
  assert_floats(s, y, 0, 30, 31);
  builtin(s, "scatter", ARGS(x, GROUP, REF(single), one));
  assert_floats(s, single, 2, 30);
  builtin(s, "gather", ARGS(REF(single), WORLD, REF(four), galop_int(2), SHAPE(1, 1, 1, 1)));
  assert_floats(s, four, 2, 10, 11, 30, 31);
  builtin(s, "all_to_all", ARGS(x, GROUP, REF(y)));
  assert_floats(s, y, 1, 1, 11);
  builtin(s, "send_recv", ARGS(REF(three), WORLD, REF(three), galop_int(3), one));
  builtin(s, "barrier", ARGS(GROUP));
  assert_floats(s, three, 1, 30, 31, 32);

  galop_ref_t *columns = builtin(s, "split", ARGS(SHAPE(0, 1, 0, 1), SHAPE(1, 1, 0, 0)));
  builtin(s, "allgather", ARGS(x, REF(columns), REF(four)));
  assert_floats(s, four, 1, 30, 31, 10, 11);
  assert_floats(s, builtin(s, "allreduce_max", ARGS(x, REF(columns))), 0, 20, 21);
  assert_ok(galop_session_close(s));
}

TEST_ON(tensors_pass_between_groups_and_workers, MODES NETWORKS) {
  galop_session_t *s = open_session(4, 2, 0);
  galop_ref_t *x = ramp(s, 2);
  call_on(s, 1, "send_to_next_group", ARGS(REF(x)));
  call_on(s, 3, "recv_from_prev_group", ARGS(REF(x)));
  call_on(s, 0, "send_to_worker", ARGS(REF(x), galop_int(2)));
  call_on(s, 2, "recv_from_worker0", ARGS(REF(x)));
  call_on(s, 3, "send_to_worker", ARGS(REF(x), galop_int(0)));
  call_on(s, 0, "recv_from_worker", ARGS(REF(x), galop_int(3)));
  assert_floats(s, x, 3, 10, 11);
  assert_floats(s, x, 2, 0, 1);
  assert_floats(s, x, 0, 10, 11);
  call_on(s, 2, "send_to_next_group", ARGS(REF(x)));
  assert_fails(galop_session_sync(s, GALOP_ALL_WORKERS), GALOP_ERR_ARGUMENT, "the last group");
  assert_ok(galop_session_recover(s));
  call_on(s, 1, "recv_from_prev_group", ARGS(REF(x)));
  assert_fails(galop_session_sync(s, GALOP_ALL_WORKERS), GALOP_ERR_ARGUMENT, "the first group");
}

TEST_ON(eight_workers_make_progress_on_two_cores, MODES) {
  cpu_set_t cores;
  sched_getaffinity(0, sizeof cores, &cores);
  for (int core = CPU_SETSIZE - 1; CPU_COUNT(&cores) > 2; core--)
    CPU_CLR(core, &cores);
  assert_int_equal(sched_setaffinity(0, sizeof cores, &cores), 0);
  galop_session_t *s = open_session(8, 1, 20);
  galop_ref_t *x = ramp(s, 2), *allreduce;
  assert_ok(galop_session_function(s, NULL, "allreduce", &allreduce));
  for (int i = 0; i < 20000; i++)
    assert_ok(
        galop_session_call(s, allreduce, ARGS(REF(x), galop_int(GALOP_AVG), WORLD, REF(x)), NULL));
  assert_floats(s, x, 7, 35, 36);
  galop_release(allreduce);
}
