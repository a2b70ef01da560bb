/* The other end of launch_processes.c: a spawned process joins its session. */
#include "session/launcher.h"
#include "session/worker.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

static galop_status_t serve(region_t *region, long id) {
  const settings_t *settings = region->base;
  if (region->bytes < sizeof(control_t) || settings->control_bytes != sizeof(control_t) ||
      strncmp(settings->version, GALOP_VERSION, sizeof settings->version) != 0)
    return GALOP_FAIL(GALOP_ERR_MISMATCH, "this worker is of Galop %s, and its controller is not",
                      GALOP_VERSION);
  if (id < 0 || id >= settings->workers)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the session has no worker %ld", id);
  /* In this order, in case the controller died before the request. */
  if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0)
    return FAIL_ERRNO("cannot tie the worker's life to the controller's");
  if (getppid() != settings->controller)
    return GALOP_FAIL(GALOP_ERR_PEER_LOST,
                      "the controller is gone, or is not this worker's parent");
  /* Where Yama restricts it, lets this worker's siblings read its tensors in one copy. */
  prctl(PR_SET_PTRACER, (unsigned long)settings->controller);
  signal(SIGINT, SIG_IGN); /* Ctrl-C reaches the whole group, and is the controller's to handle */
  worker_run(region, NULL, (int)id);
  return GALOP_OK;
}

galop_status_t galop_worker_serve(int argc, char **argv) {
  if (argc != 3 || strcmp(argv[1], WORKER_FLAG) != 0 ||
      fcntl(WORKER_REGION_FD, F_SETFD, FD_CLOEXEC) != 0)
    return GALOP_FAIL(GALOP_ERR_STATE, "this program is started by a session, not by hand");
  region_t *region;
  GALOP_TRY(region_adopt(WORKER_REGION_FD, &region));
  region_close_descriptor(region);
  galop_status_t status = serve(region, strtol(argv[2], NULL, 10));
  galop_release(region);
  return status;
}
