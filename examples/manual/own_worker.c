/* A program that is its own worker. */
#include "check.h"

int main(int argc, char **argv) {
  galop_status_t served = galop_worker_serve(argc, argv);
  if (served != GALOP_ERR_STATE) /* a session started this process */
    return served;
  galop_session_options_t options = {.struct_size = sizeof options,
                                     .workers = 4,
                                     .mode = GALOP_MODE_PROCESS,
                                     .worker_path = "/proc/self/exe"};
  galop_session_t *session;
  check(galop_session_create(&options, &session));
  printf("%d workers\n", galop_session_workers(session));
  check(galop_session_close(session));
  galop_release(session);
  return 0;
}
