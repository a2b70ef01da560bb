/* Which files of a folder are its checkpoint. */
#include "base/error.h"
#include "weights/catalog.h"

#include <dirent.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* transformers reads only these, whatever else is there. */
#define WHOLE_NAME "model.safetensors"
#define INDEX_NAME WHOLE_NAME ".index.json"

/* What a folder's files can be, from the least wanted up. */
typedef enum role {
  UNRELATED,
  OTHER_WEIGHTS,
  OLD_CACHE,
  CACHE,
  SHARD,
  INDEX,
  MODEL_WHOLE,
  MODEL_INDEX
} role_t;

static role_t role_of(const char *name) {
  static const struct {
    const char *pattern;
    role_t role;
  } roles[] = {
      {INDEX_NAME, MODEL_INDEX}, {WHOLE_NAME, MODEL_WHOLE},    {"*.safetensors.index.json", INDEX},
      {"*.safetensors", SHARD},  {"tensor-cache.json", CACHE}, {"ndarray-cache.json", OLD_CACHE},
      {"*.gguf", OTHER_WEIGHTS}, {"*.bin", OTHER_WEIGHTS},     {"*.pt", OTHER_WEIGHTS},
      {"*.pth", OTHER_WEIGHTS},  {"*.ckpt", OTHER_WEIGHTS},    {"*.h5", OTHER_WEIGHTS},
      {"*.npz", OTHER_WEIGHTS},
  };
  for (size_t i = 0; i < LENGTH(roles); i++)
    if (fnmatch(roles[i].pattern, name, FNM_PERIOD) == 0)
      return roles[i].role;
  return UNRELATED;
}

typedef struct listing {
  struct dirent **items;
  int count;
} listing_t;

static bool lists(listing_t listing, const char *name) {
  for (int i = 0; i < listing.count; i++)
    if (strcmp(listing.items[i]->d_name, name) == 0)
      return true;
  return false;
}

static galop_status_t add_named(galop_weights_t *weights, const char *name) {
  char path[PATH_MAX + NAME_MAX + 2];
  snprintf(path, sizeof path, "%s/%s", weights->path, name);
  return any_file_add(weights, path);
}

/* Saving a model whole leaves the index of its old shards, and saving it in shards leaves the old
 * whole file. With the shards gone the index is stale; with both there, either may be. */
static galop_status_t add_index_or_whole(galop_weights_t *weights) {
  galop_status_t status = add_named(weights, INDEX_NAME);
  if (status == GALOP_ERR_NOT_FOUND || status == GALOP_ERR_FORMAT || (!status && !weights->count)) {
    catalog_clear(weights);
    return add_named(weights, WHOLE_NAME);
  }
  GALOP_TRY(status);
  for (size_t i = 0; i < weights->count; i++)
    if (strcmp(basename(weights->entries[i]->info.file), WHOLE_NAME) == 0)
      return GALOP_OK;
  return GALOP_FAIL(GALOP_ERR_ARGUMENT,
                    "%s holds two checkpoints, " WHOLE_NAME " and the shards of " INDEX_NAME
                    ": remove the one that is out of date",
                    weights->path);
}

#define DIGITS "[0-9][0-9][0-9][0-9][0-9]"

/* With no index, only a name such as model-00002-of-00003.safetensors shows that one is missing. */
static galop_status_t check_neighbours(const char *folder, listing_t listing, const char *name) {
  if (fnmatch("*-" DIGITS "-of-" DIGITS ".safetensors", name, 0) != 0)
    return GALOP_OK;
  const char *total = name + strlen(name) - strlen("00000.safetensors");
  const char *digits = total - strlen("00000-of-");
  long number = strtol(digits, NULL, 10), count = strtol(total, NULL, 10);
  char neighbour[2 * NAME_MAX];
  snprintf(neighbour, sizeof neighbour, "%.*s00000-of-%s", (int)(digits - name), name, total);
  count -= lists(listing, neighbour); /* some tools number them from 0 */
  for (long other = number - 1; other <= number + 1; other += 2) {
    snprintf(neighbour, sizeof neighbour, "%.*s%05ld-of-%s", (int)(digits - name), name, other,
             total);
    if (other >= 1 && other <= count && !lists(listing, neighbour))
      return GALOP_FAIL(GALOP_ERR_NOT_FOUND, "%s holds %s, but not %s", folder, name, neighbour);
  }
  return GALOP_OK;
}

static galop_status_t add_best(galop_weights_t *weights, listing_t listing) {
  role_t best = UNRELATED;
  const char *cache = "";
  for (int i = 0; i < listing.count; i++) {
    role_t role = role_of(listing.items[i]->d_name);
    best = MAX(best, role);
    cache = role == CACHE || role == OLD_CACHE ? listing.items[i]->d_name : cache;
  }
  if (*cache && best > CACHE)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "%s holds both safetensors and %s: name one file",
                      weights->path, cache);
  if (best == UNRELATED)
    return GALOP_FAIL(GALOP_ERR_NOT_FOUND, "%s holds no .safetensors file or tensor-cache.json",
                      weights->path);
  if (best == MODEL_INDEX && lists(listing, WHOLE_NAME))
    return add_index_or_whole(weights);
  for (int i = 0; i < listing.count; i++) {
    const char *name = listing.items[i]->d_name;
    if (role_of(name) != best)
      continue;
    GALOP_TRY(check_neighbours(weights->path, listing, name));
    galop_status_t status = add_named(weights, name);
    if (status == GALOP_ERR_FORMAT && best == OTHER_WEIGHTS)
      return GALOP_FAIL(GALOP_ERR_NOT_FOUND,
                        "%s holds no .safetensors file or tensor-cache.json; %s", weights->path,
                        galop_error_message());
    GALOP_TRY(status);
  }
  return GALOP_OK;
}

galop_status_t folder_add(galop_weights_t *weights) {
  listing_t listing;
  listing.count = scandir(weights->path, &listing.items, NULL, versionsort);
  if (listing.count < 0)
    return FAIL_ERRNO("cannot list %s", weights->path);
  galop_status_t status = add_best(weights, listing);
  for (int i = 0; i < listing.count; i++)
    free(listing.items[i]);
  free(listing.items);
  return status;
}
