/* Workers as spawned processes.
 *
 * One thread of the controller spawns them, watches them and reaps them. Each worker asks the
 * kernel to kill it when that thread ends, which it does only when the session closes or the
 * controller dies. So no worker is ever orphaned, even a stopped one. */
#include "base/installed.h"
#include "session/launcher.h"

#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct process_launcher {
  launcher_t base;
  region_t *region;
  control_t *control;
  launcher_t *local; /* of worker 0, if that is a thread */
  pthread_t watcher;
  eventcount_t wakeup;
  _Atomic int64_t grace_ns; /* 0 until the launcher is shut down */
  char program[PATH_MAX];
  char first_bad_exit[MESSAGE_BYTES];
  int alive;
  pid_t pids[]; /* 0 once reaped */
} process_launcher_t;

static galop_status_t find_program(const char *chosen, char *path) {
  if (!chosen)
    chosen = getenv("GALOP_WORKER");
  if (chosen && *chosen) {
    snprintf(path, PATH_MAX, "%s", chosen);
    return GALOP_OK;
  }
  galop_status_t status = installed_find("galop-worker", path);
  if (status != GALOP_ERR_NOT_FOUND)
    return status;
  return GALOP_FAIL(GALOP_ERR_NOT_FOUND, "%s: set GALOP_WORKER to its path", galop_error_message());
}

static galop_status_t spawn(process_launcher_t *launcher, int id) {
  char number[16];
  snprintf(number, sizeof number, "%d", id);
  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  sigset_t none;
  sigemptyset(&none);
  posix_spawn_file_actions_init(&actions);
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  int cause = posix_spawn_file_actions_adddup2(&actions, launcher->region->fd, WORKER_REGION_FD);
  if (!cause)
    cause = posix_spawn(&launcher->pids[id], launcher->program, &actions, &attributes,
                        (char *[]){launcher->program, WORKER_FLAG, number, NULL}, environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (!cause) {
    atomic_store(&control_status_page(launcher->control)->ranks[id].pid, launcher->pids[id]);
    launcher->alive++;
    return GALOP_OK;
  }
  launcher->pids[id] = 0;
  errno = cause;
  return FAIL_ERRNO("cannot start worker %d as %s", id, launcher->program);
}

/* `how` is NULL if the application reaped the process first. */
static void report_exit(process_launcher_t *launcher, int id, const int *how) {
  status_page_t *page = control_status_page(launcher->control);
  bool closing = atomic_load(&launcher->control->closing);
  if (closing && (!how || *how == 0))
    return;
  char text[MESSAGE_BYTES] = "";
  text_append(text, sizeof text, "worker %d (process %d) ", id, (int)launcher->pids[id]);
  if (!how)
    text_append(text, sizeof text, "ended");
  else if (WIFSIGNALED(*how))
    text_append(text, sizeof text, "was killed by signal %d (%s)", WTERMSIG(*how),
                strsignal(WTERMSIG(*how)));
  else
    text_append(text, sizeof text, "exited with status %d", WEXITSTATUS(*how));
  label_t activity = status_page_activity(page, id);
  if (!atomic_load(&page->ranks[id].position))
    text_append(text, sizeof text, " while starting");
  else if (*activity.text)
    text_append(text, sizeof text, "; its latest call was '%s'", activity.text);
  if (!*launcher->first_bad_exit)
    memcpy(launcher->first_bad_exit, text, sizeof text);
  atomic_store(&launcher->control->slots[id].is_dead, true);
  status_page_raise_death(page, id, text);
  eventcount_wake(&launcher->control->controller_wakeup);
}

static void reap(process_launcher_t *launcher, bool kill_survivors) {
  for (int id = 0; id < launcher->control->settings.workers; id++) {
    int how;
    pid_t pid = launcher->pids[id], found = pid ? waitpid(pid, &how, WNOHANG) : 0;
    if (found) {
      report_exit(launcher, id, found == pid ? &how : NULL);
      launcher->pids[id] = 0;
      launcher->alive--;
    } else if (pid && kill_survivors) {
      kill(pid, SIGKILL);
    }
  }
}

static void *watch(void *argument) {
  process_launcher_t *launcher = argument;
  galop_status_t status = GALOP_OK;
  for (int id = launcher->control->settings.local_worker0;
       id < launcher->control->settings.workers && status == GALOP_OK; id++)
    status = spawn(launcher, id);
  if (status != GALOP_OK) {
    status_page_raise_outside(control_status_page(launcher->control), -1, status,
                              galop_error_message());
    eventcount_wake(&launcher->control->controller_wakeup);
  }
  waiter_t waiter = {.wakeup = &launcher->wakeup};
  for (; !atomic_load(&launcher->grace_ns); waiter_pause(&waiter))
    if (status == GALOP_OK) /* else a later death would take the place of that cause */
      reap(launcher, false);
  /* A process stuck in the kernel may not die even when killed. */
  int64_t grace_ns = atomic_load(&launcher->grace_ns), give_up_ns = grace_ns + 10 * SECOND;
  for (waiter = (waiter_t){0}; launcher->alive && waiter_elapsed(&waiter) < give_up_ns;
       waiter_pause(&waiter))
    reap(launcher, waiter_elapsed(&waiter) >= grace_ns);
  return NULL;
}

static galop_status_t shut_down(launcher_t *base, int64_t grace_ns) {
  process_launcher_t *launcher = (process_launcher_t *)base;
  atomic_store(&launcher->grace_ns, grace_ns);
  eventcount_wake(&launcher->wakeup);
  galop_status_t status =
      launcher->local ? launcher->local->shut_down(launcher->local, grace_ns) : GALOP_OK;
  pthread_join(launcher->watcher, NULL);
  if (*launcher->first_bad_exit)
    status = GALOP_FAIL(GALOP_ERR_PEER_LOST, "%s", launcher->first_bad_exit);
  else if (launcher->alive)
    status = GALOP_FAIL(GALOP_ERR_TIMEOUT, "%d killed workers have not ended", launcher->alive);
  free(launcher);
  return status;
}

galop_status_t launch_processes(region_t *region, const char *program, launcher_t **out) {
  control_t *control = region->base;
  process_launcher_t *launcher =
      calloc(1, sizeof *launcher + (size_t)control->settings.workers * sizeof(pid_t));
  if (!launcher)
    return FAIL_MEMORY();
  launcher->base.shut_down = shut_down;
  launcher->region = region;
  launcher->control = control;
  galop_status_t status = find_program(program, launcher->program);
  if (status == GALOP_OK)
    status = thread_start(&launcher->watcher, watch, launcher);
  if (status != GALOP_OK) {
    free(launcher);
    return status;
  }
  *out = &launcher->base;
  return control->settings.local_worker0 ? launch_threads(region, NULL, &launcher->local)
                                         : GALOP_OK;
}
