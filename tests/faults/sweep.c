#include "sweep.h"

#include <errno.h>
#include <ftw.h>
#include <glob.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { DEADLINE_SECONDS = 30, MOST_REPORTS = 10 };

static char scratch[PATH_MAX];

void skip_without_injection(void) {
  if (!faults_can_be_injected)
    skip_because("ThreadSanitizer must have the C library's functions to itself");
}

void skip_unless_bytes_are_counted(void) {
  if (!bytes_are_counted)
    skip_because("memory cannot be measured under a sanitizer");
}

bool has_children(void) {
  return waitid(P_ALL, 0, &(siginfo_t){0}, WEXITED | WNOHANG | WNOWAIT) == 0;
}

static int remove_item(const char *path, const struct stat *info, int kind, struct FTW *place) {
  return remove(path);
}

static void remove_scratch_folder(void) {
  nftw(scratch, remove_item, 4, FTW_DEPTH | FTW_PHYS);
}

void enter_scratch_folder(void) {
  const char *base = getenv("TMPDIR");
  snprintf(scratch, sizeof scratch, "%s/galop-faults-XXXXXX", base ? base : "/tmp");
  assert_non_null(mkdtemp(scratch));
  atexit(remove_scratch_folder);
  assert_int_equal(chdir(scratch), 0);
}

void write_file(const char *path, const void *data, size_t bytes) {
  FILE *file = fopen(path, "we");
  assert_non_null(file);
  assert_int_equal(fwrite(data, 1, bytes, file), bytes);
  assert_int_equal(fclose(file), 0);
}

void fail_run(const char *format, ...) {
  faults_spare_thread = true;
  va_list args;
  va_start(args, format);
  vfprintf(stderr, format, args);
  va_end(args);
  fputc('\n', stderr);
  _Exit(1);
}

static bool is_true_to_the_fault(galop_status_t status) {
  if (!fault_plan->fired)
    return false;
  /* Until a process has mapped the status page, it can only print the cause and exit. */
  if (status == GALOP_ERR_PEER_LOST && fault_plan->fault.actor >= FIRST_PROCESS_ACTOR)
    return message_has("exited with status 1 while starting");
  if (status == GALOP_ERR_PEER_LOST && message_has("after a failure")) /* in another communicator */
    return message_has(fault_plan->error == ENOMEM ? "memory" : strerror(fault_plan->error));
  if (fault_plan->error == ENOMEM)
    return status == GALOP_ERR_MEMORY && message_has("memory");
  return status == GALOP_ERR_SYSTEM && message_has(strerror(fault_plan->error));
}

void judge(galop_status_t status) {
  if (status != GALOP_OK && !is_true_to_the_fault(status))
    fail_run("untrue: %s \"%s\"", galop_status_name(status), galop_error_message());
}

typedef struct outcome {
  holdings_t left;
  long calls[ACTORS];
} outcome_t;

static _Noreturn void run_in_child(galop_status_t (*scenario)(void), fault_t fault,
                                   outcome_t *outcome) {
  for (int number = 1; number < NSIG; number++) /* cmocka would catch a crash and go on */
    signal(number, SIG_DFL);
  alarm(DEADLINE_SECONDS);
  faults_arm(fault);
  judge(scenario());
  release_held_since(0);
  faults_disarm();
  for (int actor = 0; actor < ACTORS; actor++)
    outcome->calls[actor] = fault_plan->calls[actor];
  assert_ok(scenario());
  release_held_since(0);
  outcome->left = holdings_now();
  EXPECT(!has_children());
  EXPECT(!*scratch || glob(".galop-*", 0, NULL, &(glob_t){0}) == GLOB_NOMATCH);
  _Exit(0);
}

static bool run(galop_status_t (*scenario)(void), fault_t fault, outcome_t *outcome) {
  pid_t child = fork();
  if (child == 0)
    run_in_child(scenario, fault, outcome);
  int how = 0;
  assert_int_equal(waitpid(child, &how, 0), child);
  faults_disarm();
  if (WIFSIGNALED(how))
    fprintf(stderr, "%s\n", WTERMSIG(how) == SIGALRM ? "it hangs" : strsignal(WTERMSIG(how)));
  return how == 0;
}

static bool leaks(const holdings_t *left, const holdings_t *usual) {
  holdings_t more = {.blocks = left->blocks - usual->blocks,
                     .mapped_bytes = left->mapped_bytes - usual->mapped_bytes,
                     .descriptors = left->descriptors - usual->descriptors,
                     .threads = left->threads};
  if (more.blocks <= 0 && more.mapped_bytes <= 0 && more.descriptors <= 0 && !more.threads)
    return false;
  fprintf(stderr,
          "it leaks %ld blocks of %ld bytes, %ld mapped bytes, %ld descriptors and %ld threads\n",
          more.blocks, left->bytes - usual->bytes, more.mapped_bytes, more.descriptors,
          more.threads);
  return true;
}

static void *do_nothing(void *unused) {
  return NULL;
}

/* The C library keeps some stacks of ended threads, with an allocation for each. */
static void fill_stack_cache(void) {
  pthread_t threads[32];
  for (size_t i = 0; i < COUNT_OF(threads); i++)
    assert_int_equal(pthread_create(&threads[i], NULL, do_nothing, NULL), 0);
  for (size_t i = 0; i < COUNT_OF(threads); i++)
    pthread_join(threads[i], NULL);
}

void sweep(galop_status_t (*scenario)(void)) {
  skip_without_injection();
  fill_stack_cache();
  outcome_t *outcome =
      mmap(NULL, sizeof *outcome, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  assert_true(outcome != MAP_FAILED);
  faults_arm((fault_t){0}); /* so that the children share our plan */
  faults_disarm();
  fflush(NULL);
  assert_true(run(scenario, (fault_t){0}, outcome));
  const outcome_t usual = *outcome;
  int fired = 0, wrong = 0;
  for (int actor = 0; actor < ACTORS; actor++)
    for (fault_t fault = {actor, 1, false};
         fault.number <= usual.calls[actor] && wrong < MOST_REPORTS;) {
      if (!run(scenario, fault, outcome) || leaks(&outcome->left, &usual.left)) {
        fprintf(stderr, "  when call %ld of actor %d fails, which is %s%s\n", fault.number, actor,
                fault_plan->function, fault.lasting ? ", and all later allocations" : "");
        wrong++;
      }
      fired += fault_plan->fired;
      fault.lasting = !fault.lasting && fault_plan->is_allocation;
      fault.number += !fault.lasting;
    }
  printf("%d faults\n", fired);
  assert_int_equal(wrong, 0);
  assert_true(fired > 0);
}
