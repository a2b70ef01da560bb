/* Putting to sleep the symmetric GPU memory that the calling thread has reserved. Its contents are
 * always kept, since protocols have their state there. These calls are local, and can be repeated
 * after a failure; whoever makes them orders the ranks. */
#ifndef GALOP_SYMMETRIC_SLEEP_H
#define GALOP_SYMMETRIC_SLEEP_H

#include <galop/device.h>

#if GALOP_WITH_CUDA
/* Once no rank has work left. `stream` is for the copies. */
galop_status_t symmetric_sleep(galop_stream_t *stream);

/* Every rank does the first before any does the second. */
galop_status_t symmetric_wake_own(galop_stream_t *stream);
galop_status_t symmetric_wake_peers(void);
#else
#define symmetric_sleep(stream) GALOP_OK
#define symmetric_wake_own(stream) GALOP_OK
#define symmetric_wake_peers() GALOP_OK
#endif

#endif
