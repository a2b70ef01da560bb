/* A fatbin is a header and a series of entries, each an image for one architecture, which may be
 * compressed. NVIDIA does not document the entries, so one of a kind that we do not know is left to
 * the driver. */
#include "base/error.h"
#include "base/symbols.h"
#include "module/cuda_image.h"
#include "module/elf.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define FATBIN_MAGIC 0xba55ed50u

typedef struct fatbin_header {
  uint32_t magic;
  uint16_t version, header_bytes;
  uint64_t body_bytes;
} fatbin_header_t;

typedef struct entry {
  uint16_t kind, version;
  uint32_t header_bytes;
  uint64_t body_bytes; /* with padding */
  uint32_t compressed_bytes;
  uint32_t unused[2];
  uint32_t capability;
  uint32_t unused_as_well[2];
  uint64_t flags;
  uint64_t unused_too;
  uint64_t expanded_bytes;
} entry_t;

enum { ENTRY_PTX = 1, ENTRY_CUBIN = 2 };
enum { FLAG_LZ4 = 0x2000, FLAG_ZSTD = 0x8000 };
enum { MAX_EXPANDED_BYTES = 1 << 28 }; /* of all entries together */

bool fatbin_has_magic(galop_bytes_t image) {
  return image.size >= sizeof(uint32_t) &&
         memcmp(image.data, &(uint32_t){FATBIN_MAGIC}, sizeof(uint32_t)) == 0;
}

static galop_status_t body_of(const char *origin, galop_bytes_t image, galop_bytes_t *out) {
  fatbin_header_t header = {0};
  memcpy(&header, image.data, MIN(image.size, sizeof header));
  if (image.size < MAX(sizeof header, header.header_bytes) ||
      header.body_bytes > image.size - header.header_bytes)
    return GALOP_FAIL(GALOP_ERR_FORMAT, "%s is a fatbin that is cut short at %zu bytes", origin,
                      image.size);
  *out = (galop_bytes_t){image.data + header.header_bytes, header.body_bytes};
  return GALOP_OK;
}

/* Takes the first entry off `rest`. */
static galop_status_t next_entry(const char *origin, galop_bytes_t *rest, entry_t *entry,
                                 galop_bytes_t *body) {
  *entry = (entry_t){0};
  memcpy(entry, rest->data, MIN(rest->size, sizeof *entry));
  if (entry->header_bytes < sizeof *entry || entry->header_bytes > rest->size ||
      entry->body_bytes > rest->size - entry->header_bytes ||
      entry->compressed_bytes > entry->body_bytes)
    return GALOP_FAIL(GALOP_ERR_FORMAT,
                      "%s is a corrupt fatbin: an entry does not fit in its last %zu bytes", origin,
                      rest->size);
  *body = (galop_bytes_t){rest->data + entry->header_bytes, entry->body_bytes};
  rest->data = body->data + body->size;
  rest->size -= entry->header_bytes + body->size;
  return GALOP_OK;
}

static galop_status_t check_plain(const char *origin, const entry_t *entry, galop_bytes_t body) {
  if (entry->kind == ENTRY_CUBIN && elf_has_magic(body.data, body.size))
    return cubin_check(origin, body);
  if (entry->kind == ENTRY_PTX && ptx_has_header(body))
    return ptx_check(origin, (galop_bytes_t){body.data, strnlen(body.data, body.size)});
  return GALOP_ERR_UNAVAILABLE;
}

galop_status_t fatbin_check(const char *origin, galop_bytes_t image) {
  galop_bytes_t rest, body;
  GALOP_TRY(body_of(origin, image, &rest));
  for (entry_t entry; rest.size;) {
    GALOP_TRY(next_entry(origin, &rest, &entry, &body));
    if (!entry.compressed_bytes && check_plain(origin, &entry, body) == GALOP_ERR_FORMAT)
      return GALOP_ERR_FORMAT;
  }
  return GALOP_OK;
}

void fatbin_list_targets(galop_bytes_t image, targets_t *targets) {
  galop_bytes_t rest = {0}, body;
  body_of("", image, &rest);
  for (entry_t entry; rest.size && next_entry("", &rest, &entry, &body) == GALOP_OK;)
    if (entry.kind == ENTRY_PTX || entry.kind == ENTRY_CUBIN)
      targets_add(targets, entry.kind == ENTRY_PTX, entry.capability);
}

/* Both libraries are on nearly every host, and are optional here. */
static int (*lz4_decompress)(const char *from, char *to, int bytes, int capacity);
static size_t (*zstd_decompress)(void *to, size_t capacity, const void *from, size_t bytes);

static void find_decompressors(void) {
  static const symbol_t lz4 = {"LZ4_decompress_safe", (void *)&lz4_decompress};
  static const symbol_t zstd = {"ZSTD_decompress", (void *)&zstd_decompress};
  symbols_load(dlopen("liblz4.so.1", RTLD_NOW | RTLD_LOCAL), &lz4, 1);
  symbols_load(dlopen("libzstd.so.1", RTLD_NOW | RTLD_LOCAL), &zstd, 1);
}

static const char *why_not_expandable(const entry_t *entry, size_t budget) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, find_decompressors);
  if (entry->expanded_bytes > budget || entry->compressed_bytes > MAX_EXPANDED_BYTES)
    return "it expands to over 256 MiB";
  if (entry->flags & FLAG_ZSTD)
    return zstd_decompress ? NULL : "it is compressed and libzstd.so.1 is not installed";
  if (entry->flags & FLAG_LZ4)
    return lz4_decompress ? NULL : "it is compressed and liblz4.so.1 is not installed";
  return "it is compressed in an unknown way";
}

static galop_status_t visit_plain(const char *origin, const entry_t *entry, galop_bytes_t body,
                                  kernel_visitor_t *visitor) {
  galop_status_t status = check_plain(origin, entry, body);
  if (status == GALOP_OK) /* as the kind that it was checked as, whatever it begins with */
    return entry->kind == ENTRY_CUBIN ? cubin_visit(origin, body, visitor)
                                      : ptx_visit(body, visitor);
  if (status != GALOP_ERR_UNAVAILABLE)
    return status;
  visitor->unread = "it holds code that is neither PTX nor a cubin";
  return GALOP_OK;
}

static galop_status_t visit_compressed(const char *origin, const entry_t *entry, const char *from,
                                       kernel_visitor_t *visitor) {
  size_t bytes = entry->expanded_bytes;
  char *body = malloc(bytes + 1);
  if (!body)
    return FAIL_MEMORY();
  size_t got = entry->flags & FLAG_ZSTD
                   ? zstd_decompress(body, bytes, from, entry->compressed_bytes)
                   : (size_t)lz4_decompress(from, body, (int)entry->compressed_bytes, (int)bytes);
  galop_status_t status = /* both report an error as a negative size */
      got <= bytes ? visit_plain(origin, entry, (galop_bytes_t){body, got}, visitor)
                   : GALOP_FAIL(GALOP_ERR_FORMAT,
                                "%s is a corrupt fatbin: an entry does not decompress", origin);
  free(body);
  return status;
}

galop_status_t fatbin_visit(const char *origin, galop_bytes_t image, kernel_visitor_t *visitor) {
  galop_bytes_t rest, body;
  size_t budget = MAX_EXPANDED_BYTES;
  GALOP_TRY(body_of(origin, image, &rest));
  for (entry_t entry; rest.size;) {
    GALOP_TRY(next_entry(origin, &rest, &entry, &body));
    if (!entry.compressed_bytes || (entry.kind != ENTRY_PTX && entry.kind != ENTRY_CUBIN)) {
      GALOP_TRY(visit_plain(origin, &entry, body, visitor));
    } else if (why_not_expandable(&entry, budget)) {
      visitor->unread = why_not_expandable(&entry, budget);
    } else {
      budget -= entry.expanded_bytes;
      GALOP_TRY(visit_compressed(origin, &entry, body.data, visitor));
    }
  }
  return GALOP_OK;
}
