/* Reading the log that galop_memory_log_create writes. */
#ifndef GALOP_CLI_MEMORY_LOG_H
#define GALOP_CLI_MEMORY_LOG_H

#include "cli.h"

/* Hears first of a block's allocation and then of its release. Blocks and streams are numbered from
 * 0, in the order in which they appear. */
typedef galop_status_t memory_log_visitor_t(void *context, size_t block, size_t bytes,
                                            size_t stream);

galop_status_t memory_log_read(const char *path, memory_log_visitor_t *visit, void *context);

#endif
