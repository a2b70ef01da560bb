#include "module/cuda_image.h"

#include "base/error.h"
#include "module/elf.h"

#include <stdlib.h>
#include <string.h>

galop_status_t cuda_image_kind(const char *origin, galop_bytes_t image, const char **out) {
  if (elf_has_magic(image.data, image.size)) {
    *out = "cubin";
    return cubin_check(origin, image);
  }
  if (fatbin_has_magic(image)) {
    *out = "fatbin";
    return fatbin_check(origin, image);
  }
  if (ptx_has_header(image)) {
    *out = "ptx";
    return ptx_check(origin, image);
  }
  return GALOP_FAIL(GALOP_ERR_FORMAT, "%s is not a shared library, PTX, a cubin or a fatbin",
                    origin);
}

galop_status_t cuda_image_visit(const char *origin, galop_bytes_t image,
                                kernel_visitor_t *visitor) {
  if (elf_has_magic(image.data, image.size))
    return cubin_visit(origin, image, visitor);
  return fatbin_has_magic(image) ? fatbin_visit(origin, image, visitor) : ptx_visit(image, visitor);
}

void targets_add(targets_t *targets, bool is_ptx, unsigned capability) {
  if (capability)
    text_append(targets->text, sizeof targets->text, "%s%s_%u", *targets->text ? ", " : "",
                is_ptx ? "compute" : "sm", capability);
}

void cuda_image_list_targets(galop_bytes_t image, targets_t *targets) {
  if (elf_has_magic(image.data, image.size))
    targets_add(targets, false, cubin_capability(image));
  else if (fatbin_has_magic(image))
    fatbin_list_targets(image, targets);
  else
    targets_add(targets, true, ptx_capability(image));
}

/* A table of signatures with no parameters serves as an ordered set of names. */
static galop_status_t note_name(void *names, const found_kernel_t *kernel) {
  signature_t *entry = NULL;
  galop_status_t status = signature_create(kernel->name, bytes_of(""), &entry);
  if (status != GALOP_OK || !table_find(names, entry->name))
    return table_add(names, kernel->name, entry, status);
  signature_destroy(entry);
  return GALOP_OK;
}

galop_status_t cuda_image_names(const char *origin, galop_bytes_t image, galop_value_t *out) {
  table_t names = {0};
  kernel_visitor_t visitor = {note_name, &names, NULL};
  galop_status_t status = cuda_image_visit(origin, image, &visitor);
  if (status == GALOP_OK && visitor.unread)
    status = GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "%s", visitor.unread);
  if (status == GALOP_OK)
    status = table_names(&names, out);
  table_clear(&names);
  return status;
}

static galop_status_t compare(const signature_t *signature, const found_kernel_t *kernel,
                              bool exact) {
  if (signature->count < kernel->count || (exact && signature->count > kernel->count)) {
    char sizes[MESSAGE_BYTES / 4] = "";
    for (size_t i = 0; i < kernel->count; i++)
      text_append(sizes, sizeof sizes, "%s%u", i ? ", " : ", with these bytes: ", kernel->sizes[i]);
    return GALOP_FAIL(GALOP_ERR_FORMAT, "it has %zu parameters, but the code takes %zu%s",
                      signature->count, kernel->count, sizes);
  }
  for (size_t i = 0; i < kernel->count; i++) {
    const parameter_t *parameter = &signature->parameters[i];
    bool any_width = !exact && parameter->passing == PASS_INTEGER; /* it is read from an int64 */
    if (any_width ? kernel->sizes[i] > sizeof(int64_t) : kernel->sizes[i] != parameter->bytes)
      return GALOP_FAIL(GALOP_ERR_FORMAT, "parameter %zu is %s, but the code takes %u bytes there",
                        i, parameter_name(parameter).text, kernel->sizes[i]);
  }
  return GALOP_OK;
}

galop_status_t cuda_image_check_signature(const char *origin, const signature_t *signature,
                                          const found_kernel_t *kernel, bool exact) {
  if (compare(signature, kernel, exact) == GALOP_OK)
    return GALOP_OK;
  return GALOP_FAIL(GALOP_ERR_FORMAT, "the signature of kernel '%s' does not fit %s: %s",
                    excerpt(kernel->name).text, origin, galop_error_message());
}

typedef struct comparison {
  const char *origin;
  const table_t *table;
  bool exact;
  table_t seen;
} comparison_t;

static galop_status_t check_kernel(void *context, const found_kernel_t *kernel) {
  comparison_t *comparison = context;
  char *name = strndup(kernel->name.data, kernel->name.size);
  if (!name)
    return FAIL_MEMORY();
  const signature_t *signature = table_find(comparison->table, name);
  free(name);
  if (signature && kernel->has_sizes)
    GALOP_TRY(cuda_image_check_signature(comparison->origin, signature, kernel, comparison->exact));
  return signature ? note_name(&comparison->seen, kernel) : GALOP_OK;
}

galop_status_t cuda_image_check_table(const char *origin, galop_bytes_t image, const table_t *table,
                                      bool exact) {
  comparison_t comparison = {.origin = origin, .table = table, .exact = exact};
  kernel_visitor_t visitor = {check_kernel, &comparison, NULL};
  galop_status_t status = table->count ? cuda_image_visit(origin, image, &visitor) : GALOP_OK;
  for (size_t i = 0; i < table->count && status == GALOP_OK && !visitor.unread; i++) {
    const signature_t *signature = table->signatures[i];
    if ((exact || signature->tag_count) && !table_find(&comparison.seen, signature->name))
      status = GALOP_FAIL(exact ? GALOP_ERR_NOT_FOUND : GALOP_ERR_FORMAT, "%s has no kernel '%s'%s",
                          origin, signature->name, exact ? "" : ", though its table lists one");
  }
  table_clear(&comparison.seen);
  return status;
}
