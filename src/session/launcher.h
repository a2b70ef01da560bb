/* Starting, watching and ending a session's threads, processes or ranks of a network. */
#ifndef GALOP_SESSION_LAUNCHER_H
#define GALOP_SESSION_LAUNCHER_H

#include "base/thread.h"
#include "session/relay.h"

typedef struct launcher launcher_t;

struct launcher {
  /* Ends every worker and frees the launcher, once `closing` is set. Workers get `grace_ns` to
   * leave by themselves. Fails if one did not end cleanly. */
  galop_status_t (*shut_down)(launcher_t *launcher, int64_t grace_ns);
  relay_t *relay; /* NULL unless a network joins the workers */
};

/* `region` holds the control block. If some workers have started, `*out` is set even on failure. */
galop_status_t launch_processes(region_t *region, const char *program, launcher_t **out);
galop_status_t launch_ranks(relay_t *relay, launcher_t **out);

/* For a launcher of processes. Between these two it notes no death. It then starts a process for
 * each worker that has none and is no longer marked dead. */
void processes_pause(launcher_t *launcher);
void processes_resume(launcher_t *launcher);

void processes_kill(launcher_t *launcher, int worker);

/* Starts all thread workers, the worker of this rank, or a local worker 0. */
galop_status_t launch_threads(region_t *region, relay_t *relay, launcher_t **out);

/* On a rank other than 0: runs its worker until the session closes. */
galop_status_t serve_as_rank(relay_t *relay);

/* A worker process is run as `program --galop-worker ID`, with the region at this descriptor. */
#define WORKER_FLAG "--galop-worker"
enum { WORKER_REGION_FD = 3 };

#endif
