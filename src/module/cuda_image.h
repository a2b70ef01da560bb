/* Telling CUDA images apart, checking their bounds and finding their kernels, with no driver. */
#ifndef GALOP_MODULE_CUDA_IMAGE_H
#define GALOP_MODULE_CUDA_IMAGE_H

#include "module/table.h"

/* Gives "ptx", "cubin" or "fatbin". The driver takes no length, so a cut image is refused here. */
galop_status_t cuda_image_kind(const char *origin, galop_bytes_t image, const char **out);

typedef struct found_kernel {
  galop_bytes_t name;
  bool has_sizes; /* false if its parameters are described in a way that we do not know */
  size_t count;
  uint32_t sizes[MAX_PARAMETERS];
} found_kernel_t;

typedef struct kernel_visitor {
  galop_status_t (*visit)(void *context, const found_kernel_t *kernel);
  void *context;
  const char *unread; /* set to the reason if the image may have kernels that were not visited */
} kernel_visitor_t;

/* Visits the kernels of an image that passed cuda_image_kind; those of a fatbin once for each
 * architecture. */
galop_status_t cuda_image_visit(const char *origin, galop_bytes_t image, kernel_visitor_t *visitor);

/* An owned array of the kernels' names. Fails with GALOP_ERR_UNAVAILABLE if some cannot be read. */
galop_status_t cuda_image_names(const char *origin, galop_bytes_t image, galop_value_t *out);

/* Fails if the image shows that a signature of the table is wrong. Unless `exact`, it allows what
 * TVM's tables have and does no harm: device functions, parameters that the code ignores, and
 * integers of another width. */
galop_status_t cuda_image_check_table(const char *origin, galop_bytes_t image, const table_t *table,
                                      bool exact);

/* The same for one kernel. */
galop_status_t cuda_image_check_signature(const char *origin, const signature_t *signature,
                                          const found_kernel_t *kernel, bool exact);

/* For messages: the architectures that an image has code for, such as "sm_80, compute_90". */
typedef struct targets {
  char text[160];
} targets_t;

/* Appends those of an image that passed cuda_image_kind. */
void cuda_image_list_targets(galop_bytes_t image, targets_t *targets);

/* Each format's own part. */
void targets_add(targets_t *targets, bool is_ptx, unsigned capability);

bool ptx_has_header(galop_bytes_t text);
unsigned ptx_capability(galop_bytes_t text);
galop_status_t ptx_check(const char *origin, galop_bytes_t text);
galop_status_t ptx_visit(galop_bytes_t text, kernel_visitor_t *visitor);

unsigned cubin_capability(galop_bytes_t image);
galop_status_t cubin_check(const char *origin, galop_bytes_t image);
galop_status_t cubin_visit(const char *origin, galop_bytes_t image, kernel_visitor_t *visitor);

bool fatbin_has_magic(galop_bytes_t image);
void fatbin_list_targets(galop_bytes_t image, targets_t *targets);
galop_status_t fatbin_check(const char *origin, galop_bytes_t image);
galop_status_t fatbin_visit(const char *origin, galop_bytes_t image, kernel_visitor_t *visitor);

#endif
