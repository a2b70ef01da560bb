/* Timelines that Perfetto opens: a track for each worker, with its calls, collectives, waits for
 * peers and memory in use. Times are the host's, so on a GPU they show when work was queued. */
#ifndef GALOP_TRACE_H
#define GALOP_TRACE_H

#include <galop/session.h>

/* Starts recording on every worker, or with a NULL session on the calling thread, as for a rank of
 * a communicator. It drops what was recorded before. Both calls are uses of the session, and are
 * refused while it records a program. */
GALOP_API galop_status_t galop_trace_begin(galop_session_t *session);

/* Waits for the workers, writes the recording as JSON, and stops. If it fails, the recording goes
 * on and can be written later: after galop_session_recover, say. */
GALOP_API galop_status_t galop_trace_end(galop_session_t *session, const char *path);

#endif
