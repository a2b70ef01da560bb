#include "text.h"

#include "engine.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ITS_SOCKET = 3 };

static galop_status_t fail_errno(const char *what) {
  return GALOP_FAIL(GALOP_ERR_SYSTEM, "%s the text front end: %s", what, strerror(errno));
}

static galop_status_t spawn(const request_t *request, int socket, pid_t *out) {
  char script[PATH_MAX], checkouts_python[PATH_MAX];
  installed_path("galop-text/main.py", script);
  installed_path("galop-text/../../.venv/bin/python", checkouts_python); /* a build has a link */
  const char *python = getenv("GALOP_PYTHON");
  if (!python || !*python)
    python = access(checkouts_python, X_OK) == 0 ? checkouts_python : "python3";
  const char *form = !request->chat                             ? "plain"
                     : request->prompt || !isatty(STDIN_FILENO) ? "chat"
                                                                : "conversation";
  const char *argv[] = {python, "-Xutf8", script, request->model, form, request->prompt, NULL};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  int error = posix_spawn_file_actions_adddup2(&actions, socket, ITS_SOCKET);
  if (!error)
    error = posix_spawnp(out, python, &actions, NULL, (char **)argv, environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error)
    return GALOP_FAIL(GALOP_ERR_UNAVAILABLE,
                      "cannot run %s: %s. Text needs Python: pip install 'galop[generate]'", python,
                      strerror(error));
  return GALOP_OK;
}

static galop_status_t fail_gone(void) {
  return GALOP_FAIL(GALOP_ERR_PEER_LOST, "the text front end has stopped");
}

galop_status_t front_end_start(const request_t *request, front_end_t *f) {
  int ends[2];
  signal(SIGCHLD, SIG_DFL); /* if it came ignored, there would be no exit status */
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
    return fail_errno("cannot start");
  f->from = fdopen(ends[0], "r");
  f->to = f->from ? fdopen(fcntl(ends[0], F_DUPFD_CLOEXEC, ITS_SOCKET), "w") : NULL;
  galop_status_t status = f->to ? spawn(request, ends[1], &f->pid) : fail_errno("cannot start");
  close(ends[1]);
  GALOP_TRY(status);
  signal(SIGPIPE, SIG_IGN); /* its exit status will tell more */
  size_t capacity = 0;
  return getdelim(&f->folder, &capacity, 0, f->from) > 0 ? GALOP_OK : fail_gone();
}

galop_status_t front_end_proceed(front_end_t *f) {
  return fputc('\n', f->to) != EOF && fflush(f->to) == 0 ? GALOP_OK : fail_gone();
}

galop_status_t front_end_fetch_weights(front_end_t *f) {
  GALOP_TRY(front_end_proceed(f));
  return fgetc(f->from) == '\n' ? GALOP_OK : fail_gone();
}

bool front_end_finish(front_end_t *f) {
  int status = 0;
  if (f->pid) {
    shutdown(fileno(f->to), SHUT_WR);
    waitpid(f->pid, &status, 0);
  }
  if (f->to)
    fclose(f->to);
  if (f->from)
    fclose(f->from);
  free(f->folder);
  if (WIFSIGNALED(status) && WTERMSIG(status) == SIGPIPE) { /* standard output has no reader */
    signal(SIGPIPE, SIG_DFL);
    raise(SIGPIPE);
  } else if (WIFSIGNALED(status)) {
    fprintf(stderr, "galop: the text front end was ended: %s\n", strsignal(WTERMSIG(status)));
  }
  return status == 0;
}
