/* Three threads sum their ranks, with no session. */
#include "check.h"

#include <pthread.h>

static void *run_rank(void *bootstrap) {
  galop_comm_t *comm;
  check(galop_comm_create(bootstrap, NULL, &comm));
  float x = (float)galop_comm_rank(comm);
  DLTensor tensor = {.data = &x, .device = {kDLCPU, 0}, .dtype = GALOP_FLOAT32};
  check(galop_comm_allreduce(comm, &tensor, &tensor, GALOP_SUM, NULL));
  printf("%g\n", x); /* 3 on every rank */
  galop_release(comm);
  galop_release(bootstrap);
  return NULL;
}

int main(void) {
  galop_bootstrap_t *bootstraps[3];
  pthread_t threads[3];
  check(galop_bootstrap_create_threads(3, 0, bootstraps));
  for (int rank = 0; rank < 3; rank++)
    if (pthread_create(&threads[rank], NULL, run_rank, bootstraps[rank]) != 0)
      return 1;
  for (int rank = 0; rank < 3; rank++)
    pthread_join(threads[rank], NULL);
  return 0;
}
