/* Pinned host memory for the contents of a GPU's pool while it sleeps. */
#ifndef GALOP_MEMORY_BACKUP_H
#define GALOP_MEMORY_BACKUP_H

#include <galop/memory.h>

/* Zeroed, it is empty. */
typedef struct backup {
  char *base;
  size_t bytes;
  galop_resource_t *source;
} backup_t;

/* Makes room for `bytes`, and may lose what was there. */
galop_status_t backup_reserve(backup_t *backup, int gpu, size_t bytes);

void backup_free(backup_t *backup);

#endif
