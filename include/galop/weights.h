/* Weights files. Opening reads and checks the headers; each read then takes only its slice. */
#ifndef GALOP_WEIGHTS_H
#define GALOP_WEIGHTS_H

#include <galop/tensor.h>

typedef struct galop_weights galop_weights_t;

/* What no DLPack tensor can hold, such as 6-bit floats, is listed as a row of kDLOpaqueHandle
 * bytes, and reading it fails with the reason. */
typedef struct galop_weight_info {
  const char *name;
  const char *file;
  DLDataType dtype;
  int ndim;
  const int64_t *shape;
  uint64_t bytes;  /* in memory, which can be more than in the file */
  size_t position; /* from 0, in the order that the checkpoint lists its files and their tensors */
} galop_weight_info_t;

/* Indices `begin` up to `end` along one axis. A negative axis counts from the last. */
typedef struct galop_slice {
  int axis;
  int64_t begin;
  int64_t end;
} galop_slice_t;

/* Opens a .npy file, a safetensors file, a JSON index of safetensors files, the JSON file of a TVM
 * tensor cache, or a folder that holds any but the first. The one tensor of a .npy file is named
 * "array". A read gives the data as it was at the opening, or fails because the file has changed.
 */
GALOP_API galop_status_t galop_weights_open(const char *path, galop_weights_t **out);

/* Lends the tensor at `index`, or gives NULL past the last. They are sorted by name, with runs of
 * digits compared as numbers. */
GALOP_API const galop_weight_info_t *galop_weights_at(const galop_weights_t *weights, size_t index);

/* Lends the tensor of that name. NULL names the only one. */
GALOP_API galop_status_t galop_weights_find(const galop_weights_t *weights, const char *name,
                                            const galop_weight_info_t **out);

/* Reads a slice, or with NULL all, into a tensor made as by galop_tensor_create. Blocks until the
 * data is there. */
GALOP_API galop_status_t galop_weights_read(const galop_weights_t *weights, const char *name,
                                            const galop_slice_t *slice, galop_resource_t *resource,
                                            galop_stream_t *stream, galop_tensor_t **out);

/* Part `index` of `parts` along an axis of `extent`, cut in multiples of `unit`. As in NumPy's
 * array_split, the first parts get one unit more when the units do not divide. */
GALOP_API galop_status_t galop_slice_split(int axis, int64_t extent, int64_t unit, int parts,
                                           int index, galop_slice_t *out);

typedef struct galop_file {
  const char *path;
  const DLTensor *tensor; /* a CPU tensor, which is written as .npy */
  galop_bytes_t bytes;    /* the contents, if there is no tensor */
} galop_file_t;

/* Each file appears whole, and none appears until all have been written. Links are followed. A
 * device, a pipe or an open descriptor, such as /dev/stdout, is written where it stands. */
GALOP_API galop_status_t galop_files_write(const galop_file_t *files, size_t count);

/* The same for one tensor. */
GALOP_API galop_status_t galop_npy_write(const char *path, const DLTensor *tensor);

#endif
