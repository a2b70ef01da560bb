/* Compiled code on disk, shared by a user's processes. A cache that cannot be used is no error.
 *
 * An entry is one file: a checksum, the whole key, and the code. So neither a damaged file nor two
 * keys with one hash can give the wrong code. */
#ifndef GALOP_MODULE_CODE_CACHE_H
#define GALOP_MODULE_CODE_CACHE_H

#include <galop/value.h>

typedef galop_status_t code_maker_t(const void *context, galop_value_t *out);

/* Gives owned bytes: those stored under `key`, or else those of `make`, which it then stores. Of
 * the callers that miss at one time, one makes them while the others wait. */
galop_status_t code_cache_get(galop_bytes_t key, code_maker_t *make, const void *context,
                              galop_value_t *out);

#endif
