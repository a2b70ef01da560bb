#include "module/shared_object.h"

#include "base/hash.h"
#include "base/object.h"

#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static shared_object_t *loaded;

static galop_status_t digest_file(const file_t *file, uint64_t *out) {
  uint64_t words[4096], digest = 0;
  for (uint64_t done = 0; done < file->bytes; done += sizeof words) {
    size_t bytes = MIN(sizeof words, file->bytes - done), count = (bytes + 7) / 8;
    words[count - 1] = 0;
    GALOP_TRY(file_read(file, done, bytes, words));
    for (size_t i = 0; i < count; i++)
      digest = hash_mix(digest, words[i]);
  }
  *out = digest;
  return GALOP_OK;
}

/* The loader has relocated these entries. Truncating the file undoes that, as it does every
 * relocation, even if the same bytes are then written again. */
static uint64_t digest_dynamic(const ElfW(Dyn) * entry) {
  enum { MOST_ENTRIES = 32 };
  uint64_t digest = 0;
  for (int i = 0; i < MOST_ENTRIES && entry[i].d_tag != DT_NULL; i++)
    digest = hash_mix(digest, entry[i].d_un.d_val);
  return digest;
}

static galop_status_t check_intact(shared_object_t *object, const file_t *file) {
  uint64_t file_digest = object->file_digest;
  if (file->modified_ns != object->modified_ns) /* it may only have been touched */
    GALOP_TRY(digest_file(file, &file_digest));
  if (file->bytes != object->bytes || file_digest != object->file_digest ||
      digest_dynamic(object->dynamic) != object->dynamic_digest)
    return GALOP_FAIL(GALOP_ERR_STATE,
                      "%s was overwritten in place, which has destroyed the code that this process "
                      "had loaded from it. Restart the process, and in future replace the file, "
                      "as a linker, `mv` or `install` does and `cp` does not",
                      file->path);
  object->modified_ns = file->modified_ns;
  return GALOP_OK;
}

/* Under a spelling that it has never seen, the loader goes by the file's inode. Ours count in
 * binary with "./" and "/" before the name, so the folder, and with it $ORIGIN, stays. */
static galop_status_t spell(const char *real_path, char loader_path[PATH_MAX]) {
  static uint64_t respellings;
  const char *name = strrchr(real_path, '/') + 1;
  void *known = dlopen(real_path, RTLD_LAZY | RTLD_NOLOAD);
  if (known)
    dlclose(known);
  *loader_path = 0;
  text_append(loader_path, PATH_MAX, "%.*s", (int)(name - real_path), real_path);
  for (uint64_t digits = known ? ++respellings : 0; digits; digits /= 2)
    text_append(loader_path, PATH_MAX, digits % 2 ? "./" : "/");
  errno = ENAMETOOLONG;
  if (strlen(loader_path) + strlen(name) >= PATH_MAX)
    return FAIL_ERRNO("cannot load %s", real_path);
  text_append(loader_path, PATH_MAX, "%s", name);
  return GALOP_OK;
}

static galop_status_t describe(shared_object_t *object, const file_t *file) {
  object->bytes = file->bytes;
  object->modified_ns = file->modified_ns;
  if (!realpath(file->path, object->real_path))
    return FAIL_ERRNO("cannot resolve %s", file->path);
  GALOP_TRY(digest_file(file, &object->file_digest));
  return spell(object->real_path, object->loader_path);
}

static shared_object_t *find(uint64_t device, uint64_t inode) {
  shared_object_t *object = loaded;
  while (object && (object->device != device || object->inode != inode))
    object = object->next;
  return object;
}

galop_status_t shared_object_for(const file_t *file, shared_object_t **out) {
  static const galop_class_t object_class = {"shared object", NULL};
  struct stat info;
  if (fstat(file->fd, &info) != 0)
    return FAIL_ERRNO("cannot read %s", file->path);
  shared_object_t *object = galop_retain(find(info.st_dev, info.st_ino));
  if (object)
    RETURN_OBJECT(check_intact(object, file), object, out);
  if (!(object = object_new(&object_class, sizeof *object)))
    return FAIL_MEMORY();
  object->device = info.st_dev;
  object->inode = info.st_ino;
  RETURN_OBJECT(describe(object, file), object, out);
}

galop_status_t shared_object_keep(shared_object_t *object) {
  struct stat now;
  struct link_map *map;
  if (find(object->device, object->inode))
    return GALOP_OK;
  if (stat(object->real_path, &now) == 0 && now.st_ino != object->inode)
    return GALOP_FAIL(GALOP_ERR_STATE, "%s was replaced while it was being loaded",
                      object->real_path);
  void *handle = dlopen(object->loader_path, RTLD_LAZY | RTLD_NOLOAD); /* never closed */
  if (!handle || dlinfo(handle, RTLD_DI_LINKMAP, &map) != 0)
    return FAIL_MEMORY();
  object->dynamic = map->l_ld;
  object->dynamic_digest = digest_dynamic(map->l_ld);
  object->next = loaded;
  loaded = galop_retain(object);
  return GALOP_OK;
}
