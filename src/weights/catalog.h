/* Where each tensor of a checkpoint lies. The format readers fill it in. */
#ifndef GALOP_WEIGHTS_CATALOG_H
#define GALOP_WEIGHTS_CATALOG_H

#include "base/json.h"

#include <galop/weights.h>

/* How the elements are stored. */
typedef enum encoding {
  AS_IN_MEMORY,
  BYTES_SWAPPED,
  UPPER_HALVES, /* float32 as bfloat16 */
} encoding_t;

typedef struct entry {
  galop_weight_info_t info; /* first, so that an info leads back to its entry */
  file_t *file;
  uint64_t offset;
  encoding_t encoding;
  bool column_major;
  const char *obstacle; /* why no Galop tensor can hold it, or NULL */
} entry_t;

struct galop_weights {
  galop_object_t header;
  entry_t **entries;
  size_t count, capacity, files;
  char path[];
};

extern const galop_class_t weights_class;

/* The bytes in the file that stand for `bytes` in memory. */
static inline size_t entry_stored(const entry_t *entry, size_t bytes) {
  return entry->encoding == UPPER_HALVES ? bytes / 2 : bytes;
}

galop_status_t catalog_check_dimensions(const file_t *source, const char *name, size_t count);

/* Copies the entry, after checking its shape and that its data lies within its file. It fills in
 * `info.file`, `info.bytes` and `info.position`. */
galop_status_t catalog_add(galop_weights_t *weights, entry_t *entry);

/* Releases a file whose reading ended in `status`, and passes that on. Only the first few files
 * keep their descriptors, since a checkpoint can have more files than a process may open. */
galop_status_t catalog_finish_file(galop_weights_t *weights, file_t *file, galop_status_t status);

/* Removes every entry. */
void catalog_clear(galop_weights_t *weights);

/* Once all are added: sorts the entries, and refuses a name that appears twice. */
galop_status_t catalog_sort(galop_weights_t *weights);

/* For the formats that describe tensors in JSON, which `source` holds. */

/* Opens a file that `source` names, which must lie in or below its folder. */
galop_status_t catalog_open_listed(const file_t *source, const char *name, file_t **out);
/* Fills in `shape` and `info->ndim`. */
galop_status_t catalog_read_shape(const file_t *source, json_object *dims, int64_t *shape,
                                  galop_weight_info_t *info);
/* Checks an added entry against the size that its record states. */
galop_status_t catalog_check_bytes(const file_t *source, const entry_t *entry, int64_t stated);
galop_status_t catalog_refuse_dtype(const file_t *source, const char *name, const char *dtype);

/* Adds the tensors of the folder at `weights->path`. */
galop_status_t folder_add(galop_weights_t *weights);

/* Each adds the tensors of one file, or of the files that it lists. */
galop_status_t any_file_add(galop_weights_t *weights, const char *path);
galop_status_t npy_add(galop_weights_t *weights, file_t *file);
galop_status_t safetensors_add_all(galop_weights_t *weights, file_t *file);
galop_status_t safetensors_add_index(galop_weights_t *weights, const file_t *index,
                                     json_object *map);
galop_status_t tensor_cache_add(galop_weights_t *weights, const file_t *index,
                                json_object *records);

/* Fails, saying what the file is if that is known, and else that it is `otherwise`. */
galop_status_t foreign_refuse(const file_t *file, const char *otherwise);
/* Fails only for what file_mistaken_text knows. */
galop_status_t foreign_check_text(const file_t *file);

#define NPY_MAGIC "\x93NUMPY"

#endif
