#include "error.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

/* One for the process, as NCCL's is: PyTorch learns of a failure on one thread, and asks on others.
 */
static char last_message[MESSAGE_BYTES];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void keep_message(void) {
  char message[MESSAGE_BYTES];
  snprintf(message, sizeof message, "Galop: %s", galop_error_message());
  const char *debug = getenv("NCCL_DEBUG");
  pthread_mutex_lock(&lock);
  if (debug && *debug && strcasecmp(debug, "VERSION") != 0 && strcmp(message, last_message) != 0)
    fprintf(stderr, "%s\n", message);
  memcpy(last_message, message, sizeof message);
  pthread_mutex_unlock(&lock);
}

ncclResult_t to_result(galop_status_t status) {
  if (status == GALOP_OK)
    return ncclSuccess;
  keep_message();
  switch (status) {
  case GALOP_ERR_ARGUMENT:
  case GALOP_ERR_NOT_FOUND: return ncclInvalidArgument;
  case GALOP_ERR_STATE:
  case GALOP_ERR_UNAVAILABLE:
  case GALOP_ERR_MISMATCH: return ncclInvalidUsage;
  case GALOP_ERR_MEMORY:
  case GALOP_ERR_DEVICE: return ncclUnhandledCudaError;
  case GALOP_ERR_SYSTEM: return ncclSystemError;
  case GALOP_ERR_TIMEOUT: /* most clients are older than ncclTimeout */
  case GALOP_ERR_CANCELLED:
  case GALOP_ERR_PEER_LOST: return ncclRemoteError;
  default: return ncclInternalError;
  }
}

EXPORT_AS(const char *, ncclGetLastError, ncclComm_t unused) {
  static _Thread_local char copy[MESSAGE_BYTES];
  pthread_mutex_lock(&lock);
  memcpy(copy, last_message, sizeof copy);
  pthread_mutex_unlock(&lock);
  return copy;
}

#define HINT " (NCCL_DEBUG=WARN prints why)"

EXPORT_AS(const char *, ncclGetErrorString, ncclResult_t result) {
  switch (result) {
  case ncclSuccess: return "no error";
  case ncclUnhandledCudaError: return "the GPU or its driver failed" HINT;
  case ncclSystemError: return "the operating system refused" HINT;
  case ncclInternalError: return "internal error" HINT;
  case ncclInvalidArgument: return "invalid argument" HINT;
  case ncclInvalidUsage: return "invalid usage" HINT;
  case ncclRemoteError: return "a rank is late, has failed or is gone" HINT;
  case ncclInProgress: return "in progress";
  case ncclTimeout: return "timeout" HINT;
  default: return "unknown result";
  }
}
