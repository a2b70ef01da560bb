/* The streams that have freed memory to the driver's pools. The driver lets go of such memory only
 * once it has seen the host wait for the stream. */
#ifndef GALOP_MEMORY_DRIVER_FREES_H
#define GALOP_MEMORY_DRIVER_FREES_H

#include <galop/device.h>

/* Takes no lock after a stream's first time. */
void driver_frees_note(galop_stream_t *stream);

/* Waits for the present work of all such streams of a GPU, even those that have been released. */
galop_status_t driver_frees_await(int gpu);

#endif
