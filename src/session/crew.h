/* Starting, watching and ending a session's threads, processes or MPI ranks. */
#ifndef GALOP_SESSION_CREW_H
#define GALOP_SESSION_CREW_H

#include "base/thread.h"
#include "session/relay.h"

typedef struct crew crew_t;

struct crew {
  /* Ends every worker and frees the crew, once `closing` is set. Workers get `patience_ns` to leave
   * by themselves. Fails if one did not end cleanly. */
  galop_status_t (*dismiss)(crew_t *crew, int64_t patience_ns);
  relay_t *relay; /* NULL unless the workers are MPI ranks */
};

/* `region` holds the control block. If some workers have started, `*out` is set even on failure. */
galop_status_t crew_start_processes(region_t *region, const char *program, crew_t **out);
galop_status_t crew_start_ranks(relay_t *relay, crew_t **out);

/* With a relay, starts only this rank's worker. */
galop_status_t crew_start_threads(region_t *region, relay_t *relay, crew_t **out);

/* On an MPI rank other than 0: runs its worker until the session closes. */
galop_status_t crew_serve_rank(relay_t *relay);

/* A worker process is run as `program --galop-worker ID`, with the region at this descriptor. */
#define WORKER_FLAG "--galop-worker"
enum { WORKER_REGION_FD = 3 };

#endif
