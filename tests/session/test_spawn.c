/* The second worker cannot be spawned, and by then the first has ended. */
#include "check.h"

#include <dlfcn.h>
#include <errno.h>
#include <spawn.h>
#include <sys/wait.h>

static pid_t first_worker;

__attribute__((visibility("default"))) int posix_spawn(pid_t *pid, const char *path,
                                                       const posix_spawn_file_actions_t *actions,
                                                       const posix_spawnattr_t *attributes,
                                                       char *const argv[], char *const envp[]) {
  if (first_worker) {
    waitid(P_PID, (id_t)first_worker, &(siginfo_t){0}, WEXITED | WNOWAIT);
    return ENOMEM;
  }
  __typeof__(posix_spawn) *real = (__typeof__(posix_spawn) *)dlsym(RTLD_NEXT, "posix_spawn");
  int cause = real(pid, path, actions, attributes, argv, envp);
  first_worker = cause ? 0 : *pid;
  return cause;
}

TEST_ON(a_failed_spawn_stays_the_cause_when_a_sibling_exits, "process") {
  galop_session_options_t options = {.struct_size = sizeof options,
                                     .workers = 2,
                                     .mode = GALOP_MODE_PROCESS,
                                     .worker_path = "/bin/false"};
  for (int attempt = 0; attempt < 50; attempt++) { /* the two reports race */
    galop_session_t *session;
    first_worker = 0;
    assert_fails(galop_session_create(&options, &session), GALOP_ERR_MEMORY,
                 "cannot start worker 1");
    assert_int_equal(waitpid(-1, NULL, WNOHANG), -1);
  }
}
