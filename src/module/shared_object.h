/* The shared libraries that this process has loaded as modules.
 *
 * The dynamic loader gives the library that it already has under a path, even if the file there has
 * since been rebuilt. So they are told apart by their files here. The caller holds one lock over
 * these calls. */
#ifndef GALOP_MODULE_SHARED_OBJECT_H
#define GALOP_MODULE_SHARED_OBJECT_H

#include "base/file.h"

#include <galop/module.h>

#include <limits.h>

typedef struct shared_object {
  galop_object_t header;
  struct shared_object *next;
  galop_module_t *module; /* the caller's; NULL for TVM's, of which each load is a new module */
  uint64_t device, inode, bytes;
  int64_t modified_ns;
  uint64_t file_digest, dynamic_digest;
  const void *dynamic; /* its dynamic section, once it is loaded */
  char real_path[PATH_MAX];
  char loader_path[PATH_MAX]; /* the spelling by which dlopen gives this file's code */
} shared_object_t;

/* The record of `file`, or a new one if it is not loaded. Fails if the file has been overwritten in
 * place, which also destroys the loaded code. */
galop_status_t shared_object_for(const file_t *file, shared_object_t **out);

/* After a dlopen of its `loader_path`: keeps the record and the library for good. */
galop_status_t shared_object_keep(shared_object_t *object);

#endif
