/* A GPU's virtual memory, and its memory between processes, as device_ops_t has them. */
#ifndef GALOP_DEVICE_CUDA_PAGES_H
#define GALOP_DEVICE_CUDA_PAGES_H

#include "device/device.h"

size_t cuda_page_bytes(int id);
galop_status_t cuda_reserve(int id, size_t bytes, char **out);
void cuda_unreserve(int id, char *address, size_t bytes);
galop_status_t cuda_map(int id, char *address, size_t bytes);
galop_status_t cuda_unmap(int id, char *address, size_t bytes);
galop_status_t cuda_export_pages(int id, char *mapping, int *fd);
galop_status_t cuda_map_exported(int id, char *address, size_t bytes, int fd, uint64_t offset);
galop_status_t cuda_export_block(int id, const char *address, char **base, size_t *bytes,
                                 block_handle_t *out);
galop_status_t cuda_open_block(int id, const block_handle_t *handle, char **out);
void cuda_close_block(int id, char *base);

/* Lets GPU `id` read and write whole mappings of any GPU. */
galop_status_t cuda_grant(int id, char *address, size_t bytes);

#endif
