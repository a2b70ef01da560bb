/* Resources that wrap any other, and pass on whatever they do not change. */
#ifndef GALOP_ADAPTORS_H
#define GALOP_ADAPTORS_H

#include <galop/memory.h>

/* Counts allocations and exact live and peak bytes, for galop_resource_stats. */
GALOP_API galop_status_t galop_statistics_create(galop_resource_t *upstream,
                                                 galop_resource_t **out);

/* The same, and refuses to let the live bytes pass `max_bytes`. */
GALOP_API galop_status_t galop_limit_create(galop_resource_t *upstream, uint64_t max_bytes,
                                            galop_resource_t **out);

/* Hears of one allocation that is still live. `number` counts allocations from 1. */
typedef void galop_leak_callback_t(void *context, void *pointer, size_t bytes, uint64_t number);

/* Remembers every allocation, and refuses a free of any other address or size. When the resource
 * goes, `on_leak`, if given, hears of each that was never freed. */
GALOP_API galop_status_t galop_tracker_create(galop_resource_t *upstream,
                                              galop_leak_callback_t *on_leak, void *context,
                                              galop_resource_t **out);

/* Tells `callback` of each allocation that is live now. It may not use the tracker. */
GALOP_API galop_status_t galop_tracker_report(galop_resource_t *tracker,
                                              galop_leak_callback_t *callback, void *context);

/* Writes every allocation and release to a file that `galop bench alloc --replay` takes. Each line
 * is written at once. Once one could not be, allocations and trims fail with the cause. */
GALOP_API galop_status_t galop_memory_log_create(galop_resource_t *upstream, const char *path,
                                                 galop_resource_t **out);

/* Runs when `bytes` cannot be had. Returns true to try again, having freed something, which it may
 * do through this resource. */
typedef bool galop_shortage_callback_t(void *context, size_t bytes);

/* Asks `on_shortage` each time that `upstream` fails with GALOP_ERR_MEMORY. */
GALOP_API galop_status_t galop_retry_create(galop_resource_t *upstream,
                                            galop_shortage_callback_t *on_shortage, void *context,
                                            galop_resource_t **out);

#endif
