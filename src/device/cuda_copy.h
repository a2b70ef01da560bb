#ifndef GALOP_DEVICE_CUDA_COPY_H
#define GALOP_DEVICE_CUDA_COPY_H

#include <galop/status.h>

#include <stddef.h>

/* Copies on a stream of GPU `id`. Either side may be on the host or on any GPU. */
galop_status_t cuda_copy(int id, void *stream, void *to, const void *from, size_t bytes);

#endif
