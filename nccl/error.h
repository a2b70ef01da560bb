#ifndef GALOP_NCCL_ERROR_H
#define GALOP_NCCL_ERROR_H

#include "api.h"

#include <errno.h>
#include <string.h>

enum { MESSAGE_BYTES = 1024 };

#define LENGTH(array) (sizeof(array) / sizeof *(array))
#define FAIL_MEMORY() GALOP_FAIL(GALOP_ERR_MEMORY, "out of host memory")
#define FAIL_ERRNO(what) GALOP_FAIL(GALOP_ERR_SYSTEM, what ": %s", strerror(errno))

#define REQUIRE(condition)                                                                         \
  do {                                                                                             \
    if (!(condition))                                                                              \
      return to_result(GALOP_FAIL(GALOP_ERR_ARGUMENT, "%s needs %s", __func__, #condition));       \
  } while (0)

/* What an exported function returns. A failure's message is kept for ncclGetLastError. */
ncclResult_t to_result(galop_status_t status);

#endif
