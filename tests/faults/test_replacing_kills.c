/* Process workers of one session are killed at seeded moments, recoveries included, and replaced.
 */
#include "../session/serving.h"
#include "sessions.h"

#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { WORKERS = 4, EACH = 100000 };

static galop_session_t *session;

static struct {
  pthread_mutex_t lock;
  int pidfds[WORKERS], count; /* of the workers that have not been killed */
  uint64_t seed;
  double step_seconds, recovery_seconds;
  int blows;
  _Atomic bool is_recovering;
  _Atomic long in_recovery;
} killer = {PTHREAD_MUTEX_INITIALIZER, .seed = 1};

static void note_spawn(pid_t pid) {
  pthread_mutex_lock(&killer.lock);
  killer.pidfds[killer.count++] = (int)syscall(SYS_pidfd_open, pid, 0);
  pthread_mutex_unlock(&killer.lock);
}

static void kill_any_within(double seconds) {
  sleep_seconds(seconds * (double)next_random(&killer.seed, 1000) / 1000);
  pthread_mutex_lock(&killer.lock);
  int *victim = &killer.pidfds[next_random(&killer.seed, (uint64_t)killer.count)];
  syscall(SYS_pidfd_send_signal, *victim, SIGKILL, NULL, 0);
  close(*victim);
  *victim = killer.pidfds[--killer.count];
  pthread_mutex_unlock(&killer.lock);
  killer.in_recovery += killer.is_recovering;
}

/* The first blow falls in a step, and any others once a recovery has begun. */
static void *strike(void *unused) {
  kill_any_within(killer.step_seconds);
  for (int blow = 1; blow < killer.blows; blow++) {
    while (blow == 1 && !killer.is_recovering)
      sleep_seconds(0.0002);
    kill_any_within(killer.recovery_seconds);
  }
  return NULL;
}

static galop_ref_t *program, *kept;

/* Element i of worker w is w * EACH + i in the file. */
static galop_status_t check_sums(galop_ref_t *sums) {
  static float got[EACH];
  for (int worker = 0; worker < WORKERS; worker++) {
    GALOP_TRY(galop_session_read(session, sums, worker, HOST(got, GALOP_FLOAT32, EACH)));
    for (int i = 0; i < EACH; i += 997)
      EXPECT(got[i] == (float)(8 * (6 * EACH + 4 * i)));
  }
  return GALOP_OK;
}

static galop_status_t step(void) {
  static char large[400000];
  galop_ref_t *sums, *echo;
  galop_value_t bytes = {.type = GALOP_TYPE_BORROWED_BYTES,
                         .as.pointer = &(galop_bytes_t){large, sizeof large}};
  TRY_HOLD(galop_session_call(session, program, NO_ARGS, &sums), sums);
  GALOP_TRY(try_builtin(session, "identity", &bytes, 1, &echo));
  GALOP_TRY(check_sums(sums));
  GALOP_TRY(galop_session_write(session, sums, ALL, HOST(large, GALOP_FLOAT32, EACH)));
  return galop_session_sync(session, ALL);
}

static galop_status_t step_and_release(void) {
  size_t mark = handles_held();
  galop_status_t status = step();
  release_held_since(mark);
  return status;
}

/* Sums over the groups, then over a split across them, over the groups again, and over all. */
static void prepare(void) {
  galop_ref_t *slices = read_slices(session, "w.npy");
  galop_ref_t *across = builtin(session, "split", ARGS(SHAPE(0, 1, 0, 1)));
  assert_ok(galop_program_begin(session, 0, NULL));
  galop_ref_t *sum = builtin(session, "allreduce_sum", ARGS(REF(slices)));
  sum = builtin(session, "allreduce_sum", ARGS(REF(sum), REF(across)));
  sum = builtin(session, "allreduce_sum", ARGS(REF(sum)));
  sum = builtin(session, "allreduce_sum", ARGS(REF(sum), galop_bool(false)));
  assert_ok(galop_program_end(session, sum, GALOP_PROGRAM_GRAPH, &program));
  until_the_end(program);
}

/* A survivor still has the value that it was given before. */
static void check_and_renew_kept(const int *replacements) {
  for (int worker = 0; worker < WORKERS; worker++) {
    galop_value_t value = galop_int(-1);
    galop_status_t status = galop_session_get(session, kept, worker, &value);
    if (galop_session_replacements(session, worker) == replacements[worker])
      assert_true(status == GALOP_OK && value.as.integer == worker);
    else
      assert_fails(status, GALOP_ERR_STATE, "was lost");
    assert_ok(galop_session_set(session, kept, worker, galop_int(worker)));
  }
}

static void survive(int blows) {
  int replacements[WORKERS], wanted = galop_session_replacements(session, ALL) + blows;
  for (int worker = 0; worker < WORKERS; worker++)
    replacements[worker] = galop_session_replacements(session, worker);
  pthread_t thread;
  killer.blows = blows;
  assert_int_equal(pthread_create(&thread, NULL, strike, NULL), 0);
  while (galop_session_replacements(session, ALL) < wanted) {
    galop_status_t status = step_and_release();
    if (status == GALOP_OK)
      continue;
    assert_fails(status, GALOP_ERR_PEER_LOST, "killed by signal 9");
    double began = seconds_now();
    killer.is_recovering = true;
    assert_ok(galop_session_recover(session));
    killer.is_recovering = false;
    if (blows == 1) /* the killer has finished */
      killer.recovery_seconds = seconds_now() - began;
  }
  pthread_join(thread, NULL);
  assert_ok(step_and_release());
  check_and_renew_kept(replacements);
}

static int64_t count_on_workers(const char *module, const char *name) {
  size_t mark = handles_held();
  galop_ref_t *counts = call_module(session, module, name, NO_ARGS);
  int64_t sum = 0;
  for (int worker = 0; worker < WORKERS; worker++)
    sum += int_on(session, counts, worker);
  release_held_since(mark);
  return sum;
}

TEST_ON(every_death_is_survived_and_leaves_nothing,
        "process-heavy gpu-process-heavy standin4-nccl-heavy") {
  skip_without_injection();
  if (close((int)syscall(SYS_pidfd_open, getpid(), 0)) != 0)
    skip_because("this kernel has no pidfd_open");
  bool on_gpu = test_device().device_type != kDLCPU;
  enter_scratch_folder();
  save_ramp("w.npy", WORKERS * EACH, 0);
  on_spawn = note_spawn;
  holdings_t before = holdings_now();
  session = open_session(WORKERS, 2, 60);
  prepare();
  kept = builtin(session, "worker_id", NO_ARGS);
  assert_ok(step_and_release());
  double began = seconds_now();
  assert_ok(step_and_release());
  killer.step_seconds = 2 * (seconds_now() - began);
  int64_t descriptors = count_on_workers(PROBE, "descriptors");
  int64_t regions = count_on_workers(SERVING, "regions");

  long kills = on_gpu ? size_of_run(3, 12) : size_of_run(36, 200), done = 0;
  for (int round = 0; done < kills; round++) {
    int blows = kills - done < round % 3 + 1 ? (int)(kills - done) : round % 3 + 1;
    survive(blows);
    done += blows;
  }
  printf("%ld of %ld kills fell in a recovery\n", (long)killer.in_recovery, kills);
  assert_true(on_gpu || killer.in_recovery > 0);
  assert_int_equal(count_on_workers(SERVING, "regions"), regions);
  assert_true(on_gpu || count_on_workers(PROBE, "descriptors") == descriptors);
  assert_ok(galop_session_close(session));
  release_held_since(0);
  while (killer.count)
    close(killer.pidfds[--killer.count]);
  assert_false(has_children());
  if (on_gpu) /* the driver keeps its own */
    return;
  holdings_t now = holdings_now();
  assert_int_equal(now.descriptors, before.descriptors);
  assert_int_equal(now.mapped_bytes, before.mapped_bytes);
  assert_int_equal(now.threads, 0);
  assert_in_range(now.blocks, 0, before.blocks + 8); /* the C library's caches */
}
