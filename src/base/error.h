/* Reporting errors. */
#ifndef GALOP_BASE_ERROR_H
#define GALOP_BASE_ERROR_H

#include "base/common.h"
#include "base/text.h"

#include <galop/status.h>

#include <errno.h>

enum { MESSAGE_BYTES = 1024 };

/* Refuses a public function's arguments unless `condition` holds. */
#define REQUIRE(condition)                                                                         \
  do {                                                                                             \
    if (!(condition))                                                                              \
      return GALOP_FAIL(GALOP_ERR_ARGUMENT, "%s requires %s", __func__, #condition);               \
  } while (0)

#define FAIL_MEMORY() GALOP_FAIL(GALOP_ERR_MEMORY, "out of host memory")

/* Fails with the formatted text followed by errno's, under the status that fits errno. */
#define FAIL_ERRNO(...) (error_set_errno(__VA_ARGS__), error_status_of_errno())

/* Empties this thread's message, so that a stale one is not taken for a new failure's. */
void error_clear(void);

/* Leaves errno as it was. */
void error_set_errno(const char *format, ...) __attribute__((format(printf, 1, 2)));

static inline galop_status_t error_status_of_errno(void) {
  if (errno == ENOENT)
    return GALOP_ERR_NOT_FOUND;
  return errno == ENOMEM ? GALOP_ERR_MEMORY : GALOP_ERR_SYSTEM;
}

/* For a message that quotes a file, whose text must not break its line or steer a terminal. Returns
 * `status`. */
galop_status_t with_plain_message(galop_status_t status);

#endif
