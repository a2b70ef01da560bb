/* The addresses that the driver knows, and who may touch them. They are all host memory. */
#include "driver.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

static LIST_HEAD(, block) blocks;

pages_t *pages_adopt(gpu_t *gpu, int fd) {
  pages_t *pages = handle_new("pages", gpu, sizeof *pages);
  *pages = (pages_t){pages->handle, fd, 1, (size_t)lseek(fd, 0, SEEK_END), true};
  return pages;
}

CUresult pages_create(gpu_t *gpu, size_t bytes, pages_t **out) {
  NEED(bytes, INVALID_VALUE);
  NEED(bytes <= host.memory_bytes - (gpu ? gpu->used_bytes : 0), OUT_OF_MEMORY);
  int fd = memfd_create("stand-in", MFD_CLOEXEC);
  if (fd < 0 || ftruncate(fd, (off_t)bytes))
    fault("cannot make a memory file");
  *out = pages_adopt(gpu, fd);
  (*out)->is_imported = false;
  if (gpu)
    gpu->used_bytes += bytes;
  return CUDA_SUCCESS;
}

void pages_release(pages_t *pages) {
  if (--pages->references)
    return;
  if (pages->handle.gpu && !pages->is_imported)
    pages->handle.gpu->used_bytes -= pages->bytes;
  pages->handle.is_alive = false;
  close(pages->fd);
}

block_t *block_map(origin_t origin, pages_t *pages, void *base, size_t bytes, size_t offset) {
  if (pages)
    base = mmap(base, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | (base ? MAP_FIXED : 0), pages->fd,
                (off_t)offset);
  if (base == MAP_FAILED)
    fault("cannot map %zu bytes", bytes);
  block_t *block = handle_new("memory", pages ? pages->handle.gpu : NULL, sizeof *block);
  *block = (block_t){block->handle, origin, base, bytes, pages, .access = &block->own_access};
  LIST_INSERT_HEAD(&blocks, block, all);
  return block;
}

block_t *block_at(const void *address) {
  block_t *block = LIST_FIRST(&blocks);
  while (block && (uintptr_t)address - (uintptr_t)block->base >= block->bytes)
    block = LIST_NEXT(block, all);
  return block;
}

/* The addresses stay reserved, so that work which still uses them is caught. */
void block_free(block_t *block) {
  LIST_REMOVE(block, all);
  block->handle.is_alive = false;
  if (!block->pages)
    return;
  (void)!mmap(block->base, block->bytes, PROT_NONE,
              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
  pages_release(block->pages);
}

ticket_t ticket_for(const block_t *block) {
  return (ticket_t){getpid(), block->pages->fd, block->handle.gpu->serial};
}

CUresult ticket_redeem(const ticket_t *ticket, origin_t origin, block_t **out) {
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/fd/%d", ticket->pid, ticket->fd);
  NEED(ticket->serial == current->serial || host.has_peer_access, PEER_ACCESS_UNSUPPORTED);
  int fd = open(path, O_RDWR | O_CLOEXEC);
  NEED(fd >= 0, INVALID_HANDLE);
  gpu_t *owner = current;
  for (int id = 0; id < host.gpus; id++)
    owner = gpus[id].serial == ticket->serial ? &gpus[id] : owner;
  pages_t *pages = pages_adopt(owner, fd);
  *out = block_map(origin, pages, NULL, pages->bytes, 0);
  return CUDA_SUCCESS;
}

CUresult access_grant(uint32_t *access, const gpu_t *owner, const CUmemAccessDesc *grant) {
  int id = grant->location.id;
  NEED(id >= 0 && id < host.gpus && (!owner || id == owner->id || host.has_peer_access),
       INVALID_DEVICE);
  *access = (*access & ~(1U << id)) | (uint32_t)(grant->flags != 0) << id;
  return CUDA_SUCCESS;
}

static bool may_access_block(const gpu_t *gpu, const block_t *block) {
  switch (block->origin) {
  case PLAIN: return block->handle.gpu == gpu || gpu->peers >> block->handle.gpu->id & 1;
  case IMPORTED:
  case MAPPED:
  case POOLED: return *block->access >> gpu->id & 1;
  default: return true;
  }
}

/* The first of those addresses that the GPU may not touch, or NULL. */
static const char *first_forbidden(const gpu_t *gpu, const char *address, size_t bytes) {
  for (const char *at = address; at < address + bytes;) {
    const block_t *block = block_at(at);
    if (!block || !may_access_block(gpu, block))
      return at;
    at = block->base + block->bytes;
  }
  return NULL;
}

bool memory_is_known(const void *address) {
  return block_at(address);
}

void memory_check(const gpu_t *gpu, const void *address, size_t bytes, const char *what) {
  const char *forbidden = address ? first_forbidden(gpu, address, bytes) : NULL;
  const block_t *block = block_at(forbidden);
  if (block)
    fault("%s: cuda:%d may not access %p, which is on cuda:%d", what, gpu->id, forbidden,
          block->handle.gpu ? block->handle.gpu->id : -1);
  if (forbidden || !address)
    fault("%s: %p is not mapped, for cuda:%d", what, forbidden, gpu->id);
}

bool stand_in_may_access(int gpu, const void *address, size_t bytes) {
  lock();
  bool may = address && !first_forbidden(&gpus[gpu], address, bytes);
  unlock();
  return may;
}
