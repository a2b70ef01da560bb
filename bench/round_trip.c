/* A call, an allreduce and a sync on two thread workers, against the same made of POSIX semaphores.
 *
 * All run on two cores: first alone, then beside one busy process on each. The two sides take
 * turns, and every sum is checked. */
#include "samples.h"

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { WORKERS = 2, CORES = 2 };

/* In trip n, worker w adds n + w. */
static int64_t trip;
static struct {
  _Alignas(128) int64_t part, sum;
  sem_t start, has_part;
} workers[WORKERS];
static sem_t finished;
static galop_session_t *session;
static galop_ref_t *function;

static galop_status_t sum_by_galop(void *context, const galop_value_t *args, int32_t count,
                                   galop_value_t *result) {
  const galop_worker_t *worker;
  GALOP_TRY(galop_worker_current(&worker));
  int64_t *sum = &workers[worker->id].sum;
  *sum = args[0].as.integer + worker->id;
  DLTensor tensor = {.data = sum, .device = {kDLCPU, 0}, .dtype = GALOP_INT64};
  return galop_comm_allreduce(worker->world, &tensor, &tensor, GALOP_SUM, NULL);
}

static void *sum_by_semaphores(void *number) {
  for (int id = *(const int *)number; sem_wait(&workers[id].start) == 0; sem_post(&finished)) {
    workers[id].part = trip + id;
    sem_post(&workers[id].has_part);
    sem_wait(&workers[!id].has_part);
    workers[id].sum = workers[0].part + workers[1].part;
  }
  return NULL;
}

static void trip_by_galop(void) {
  MUST(galop_session_call(session, function, (galop_value_t[]){galop_int(trip)}, 1, NULL));
  MUST(galop_session_sync(session, GALOP_ALL_WORKERS));
}

static void trip_by_semaphores(void) {
  for (int id = 0; id < WORKERS; id++)
    sem_post(&workers[id].start);
  for (int id = 0; id < WORKERS; id++)
    sem_wait(&finished);
}

/* The mean over many time slices, so that the slow trips count in full. */
static double time_trips(void (*make_trip)(void)) {
  const double duration_us = 300e3;
  int64_t first = trip;
  double start = now_us();
  for (; now_us() - start < duration_us; trip++) {
    make_trip();
    must(workers[0].sum == 2 * trip + 1 && workers[1].sum == 2 * trip + 1, "the sum");
  }
  return (now_us() - start) / (double)(trip - first);
}

static void compare(const char *label) {
  double samples[SIDES][ROUNDS];
  for (int round = 0; round < ROUNDS; round++) {
    samples[OURS][round] = time_trips(trip_by_galop);
    usleep(2000); /* until our workers sleep */
    samples[PEER][round] = time_trips(trip_by_semaphores);
  }
  print_samples("round_trip", label, samples);
}

static void run_on(const int *cores, int count) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (int i = 0; i < count; i++)
    CPU_SET((size_t)cores[i], &set);
  MUST(sched_setaffinity(0, sizeof set, &set));
}

static pid_t start_busy_process(int core) {
  pid_t parent = getpid(), pid = fork();
  must(pid >= 0, "fork");
  if (pid)
    return pid;
  if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)
    _exit(1);
  run_on(&core, 1);
  for (;;)
    continue;
}

static void start_both_sides(void) {
  static int ids[WORKERS] = {0, 1};
  MUST(sem_init(&finished, 0, 0));
  for (int id = 0; id < WORKERS; id++) {
    MUST(sem_init(&workers[id].start, 0, 0) || sem_init(&workers[id].has_part, 0, 0));
    MUST(pthread_create(&(pthread_t){0}, NULL, sum_by_semaphores, &ids[id]));
  }
  galop_function_t *sum;
  galop_session_options_t options = {.struct_size = sizeof options, .workers = WORKERS};
  MUST(galop_function_create("sum", sum_by_galop, NULL, NULL, &sum));
  MUST(galop_function_register("sum", sum));
  MUST(galop_session_create(&options, &session));
  MUST(galop_session_function(session, NULL, "sum", &function));
  galop_release(sum);
}

int main(void) {
  cpu_set_t allowed;
  int cores[CORES], count = 0;
  MUST(sched_getaffinity(0, sizeof allowed, &allowed));
  for (int core = 0; core < CPU_SETSIZE && count < CORES; core++)
    if (CPU_ISSET((size_t)core, &allowed))
      cores[count++] = core;
  run_on(cores, count);
  start_both_sides();
  compare("alone");
  pid_t busy[CORES];
  for (int i = 0; i < count; i++)
    busy[i] = start_busy_process(cores[i]);
  compare("beside busy processes");
  for (int i = 0; i < count; i++)
    must(kill(busy[i], SIGKILL) == 0 && waitpid(busy[i], NULL, 0) == busy[i], "ending a process");
  galop_release(function);
  galop_release(session);
  return 0;
}
