/* Workers as spawned processes.
 *
 * One thread of the controller spawns them, watches them and reaps them. Each worker asks the
 * kernel to kill it when that thread ends, which it does only when the session closes or the
 * controller dies. So no worker is ever orphaned, even a stopped one. */
#include "base/installed.h"
#include "session/launcher.h"

#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct process_launcher {
  launcher_t base;
  region_t *region;
  control_t *control;
  launcher_t *local; /* of worker 0, if that is a thread */
  pthread_t watcher;
  /* What wakes the watcher: an eventfd, then a pidfd for each process. They only make it prompt, so
   * any may be -1. */
  struct pollfd events[1 + GALOP_MAX_HOST_RANKS];
  _Atomic int64_t grace_ns; /* 0 until the launcher is shut down */
  char program[PATH_MAX];
  char **environment;   /* as it was at the start, so that a replacement is like the others */
  pthread_mutex_t lock; /* over all below */
  char first_bad_exit[MESSAGE_BYTES];
  int alive;
  pid_t pids[]; /* 0 once reaped */
} process_launcher_t;

static galop_status_t find_program(const char *chosen, char *path) {
  if (!chosen)
    chosen = getenv("GALOP_WORKER");
  if (chosen && *chosen) {
    if (*chosen != '/' && !getcwd(path, PATH_MAX)) /* which may change before a replacement */
      return FAIL_ERRNO("cannot find %s", chosen);
    text_append(path, PATH_MAX, "%s%s", *chosen == '/' ? "" : "/", chosen);
    return GALOP_OK;
  }
  galop_status_t status = installed_find("galop-worker", path);
  if (status != GALOP_ERR_NOT_FOUND)
    return status;
  return GALOP_FAIL(GALOP_ERR_NOT_FOUND, "%s: set GALOP_WORKER to its path", galop_error_message());
}

/* In one allocation. */
static galop_status_t copy_environment(char ***out) {
  size_t count = 0, bytes = 0;
  for (; environ && environ[count]; count++)
    bytes += strlen(environ[count]) + 1;
  if (!(*out = calloc(1, (count + 1) * sizeof **out + bytes)))
    return FAIL_MEMORY();
  char *text = (char *)(*out + count + 1);
  for (size_t i = 0; i < count; i++)
    text = stpcpy((*out)[i] = text, environ[i]) + 1;
  return GALOP_OK;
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
                        (char *[]){launcher->program, WORKER_FLAG, number, NULL},
                        launcher->environment);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (!cause) {
    atomic_store(&control_status_page(launcher->control)->ranks[id].pid, launcher->pids[id]);
    launcher->events[1 + id].fd = (int)syscall(SYS_pidfd_open, launcher->pids[id], 0);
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
  if (atomic_load(&launcher->control->slots[id].is_broken))
    text_append(text, sizeof text, "was ended, since it could not go on");
  else if (!how)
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

static void close_event(struct pollfd *event) {
  if (event->fd >= 0)
    close(event->fd);
  event->fd = -1;
}

static void await_event(process_launcher_t *launcher) {
  poll(launcher->events, 1 + (nfds_t)launcher->control->settings.workers,
       LONGEST_NAP_NS / MILLISECOND);
  if (launcher->events->revents)
    eventfd_read(launcher->events->fd, &(eventfd_t){0});
}

static void reap(process_launcher_t *launcher, bool kill_survivors) {
  for (int id = 0; id < launcher->control->settings.workers; id++) {
    int how;
    pid_t pid = launcher->pids[id], found = pid ? waitpid(pid, &how, WNOHANG) : 0;
    if (found) {
      report_exit(launcher, id, found == pid ? &how : NULL);
      launcher->pids[id] = 0;
      launcher->alive--;
      close_event(&launcher->events[1 + id]);
    } else if (pid && kill_survivors) {
      kill(pid, SIGKILL);
    }
  }
}

/* False if one could not be started, which then counts as dead. */
static bool spawn_missing(process_launcher_t *launcher) {
  control_t *control = launcher->control;
  bool succeeded = true;
  for (int id = control->settings.local_worker0; id < control->settings.workers; id++) {
    if (launcher->pids[id] || atomic_load(&control->slots[id].is_dead))
      continue;
    galop_status_t status = spawn(launcher, id);
    if (status == GALOP_OK)
      continue;
    status_page_raise_outside(control_status_page(control), -1, status, galop_error_message());
    atomic_store(&control->slots[id].is_dead, true);
    eventcount_wake(&control->controller_wakeup);
    succeeded = false;
  }
  return succeeded;
}

static void *watch(void *argument) {
  process_launcher_t *launcher = argument;
  pthread_mutex_lock(&launcher->lock);
  /* After a failure it reaps nothing, or a later death would take the place of that cause. */
  bool has_started = spawn_missing(launcher);
  pthread_mutex_unlock(&launcher->lock);
  waiter_t waiter = {0};
  while (!atomic_load(&launcher->grace_ns)) {
    if (!has_started) {
      waiter_pause(&waiter);
      continue;
    }
    await_event(launcher);
    pthread_mutex_lock(&launcher->lock);
    if (!atomic_load(&launcher->control->closing))
      spawn_missing(launcher);
    reap(launcher, false);
    pthread_mutex_unlock(&launcher->lock);
  }
  /* A process stuck in the kernel may not die even when killed. */
  int64_t grace_ns = atomic_load(&launcher->grace_ns), give_up_ns = grace_ns + 10 * SECOND;
  for (waiter = (waiter_t){0}; launcher->alive && waiter_elapsed(&waiter) < give_up_ns;
       waiter_pause(&waiter))
    reap(launcher, waiter_elapsed(&waiter) >= grace_ns);
  return NULL;
}

void processes_pause(launcher_t *base) {
  pthread_mutex_lock(&((process_launcher_t *)base)->lock);
}

void processes_resume(launcher_t *base) {
  process_launcher_t *launcher = (process_launcher_t *)base;
  if (!status_page_has_death(control_status_page(launcher->control)))
    *launcher->first_bad_exit = 0;
  pthread_mutex_unlock(&launcher->lock);
  eventfd_write(launcher->events->fd, 1);
}

void processes_kill(launcher_t *base, int worker) {
  process_launcher_t *launcher = (process_launcher_t *)base;
  pthread_mutex_lock(&launcher->lock);
  if (launcher->pids[worker])
    kill(launcher->pids[worker], SIGKILL);
  pthread_mutex_unlock(&launcher->lock);
  eventfd_write(launcher->events->fd, 1);
}

static void free_launcher(process_launcher_t *launcher) {
  for (size_t i = 0; i < LENGTH(launcher->events); i++)
    close_event(&launcher->events[i]);
  pthread_mutex_destroy(&launcher->lock);
  free(launcher->environment);
  free(launcher);
}

static galop_status_t shut_down(launcher_t *base, int64_t grace_ns) {
  process_launcher_t *launcher = (process_launcher_t *)base;
  atomic_store(&launcher->grace_ns, grace_ns);
  eventfd_write(launcher->events->fd, 1);
  galop_status_t status =
      launcher->local ? launcher->local->shut_down(launcher->local, grace_ns) : GALOP_OK;
  pthread_join(launcher->watcher, NULL);
  if (*launcher->first_bad_exit)
    status = GALOP_FAIL(GALOP_ERR_PEER_LOST, "%s", launcher->first_bad_exit);
  else if (launcher->alive)
    status = GALOP_FAIL(GALOP_ERR_TIMEOUT, "%d killed workers have not ended", launcher->alive);
  free_launcher(launcher);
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
  pthread_mutex_init(&launcher->lock, NULL);
  for (size_t i = 0; i < LENGTH(launcher->events); i++)
    launcher->events[i] =
        (struct pollfd){i ? -1 : eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), POLLIN, 0};
  galop_status_t status = find_program(program, launcher->program);
  if (status == GALOP_OK)
    status = copy_environment(&launcher->environment);
  if (status == GALOP_OK)
    status = thread_start(&launcher->watcher, watch, launcher);
  if (status != GALOP_OK) {
    free_launcher(launcher);
    return status;
  }
  *out = &launcher->base;
  return control->settings.local_worker0 ? launch_threads(region, NULL, &launcher->local)
                                         : GALOP_OK;
}
