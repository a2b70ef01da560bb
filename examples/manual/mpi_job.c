/* mpirun -n 3 mpi_job: a session whose workers are the job's ranks. */
#include "check.h"

int main(void) {
  galop_session_options_t options = {.struct_size = sizeof options, .mode = GALOP_MODE_MPI};
  galop_session_t *session;
  check(galop_session_create(&options, &session));
  if (!session)
    return 0; /* this rank has served */
  printf("%d workers\n", galop_session_workers(session));
  check(galop_session_close(session));
  galop_release(session);
  return 0;
}
