/* A GPU's virtual memory. device_ops_t says what most of these do. */
#ifndef GALOP_DEVICE_CUDA_PAGES_H
#define GALOP_DEVICE_CUDA_PAGES_H

#include "device/device.h"

size_t cuda_page_bytes(int id);
galop_status_t cuda_reserve(int id, size_t bytes, char **out);
void cuda_unreserve(int id, char *address, size_t bytes);
galop_status_t cuda_map(int id, char *address, size_t bytes);
galop_status_t cuda_unmap(int id, char *address, size_t bytes);

/* Lets GPU `id` read and write whole mappings of any GPU. */
galop_status_t cuda_grant(int id, char *address, size_t bytes);

/* A descriptor for the pages of the mapping that begins at `address`. */
galop_status_t cuda_export_pages(int id, char *address, int *fd);

/* As cuda_map, with all the pages of such a descriptor, which stays the caller's. They then outlive
 * the process that made them. */
galop_status_t cuda_map_exported(int id, char *address, size_t bytes, int fd);

#endif
