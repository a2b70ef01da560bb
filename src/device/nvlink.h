#ifndef GALOP_DEVICE_NVLINK_H
#define GALOP_DEVICE_NVLINK_H

#include <stdbool.h>

/* Whether NVLink joins two GPUs of this host, given by their UUIDs. This process need not see them.
 * False also if the driver's management library cannot say. */
bool nvlink_joins(const char *gpu, const char *other);

#endif
