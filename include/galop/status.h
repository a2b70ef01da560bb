/* Errors and deadlines. galop.h has the rules that all functions share. */
#ifndef GALOP_STATUS_H
#define GALOP_STATUS_H

#include <stdbool.h>

#ifdef __cplusplus
#define GALOP_API extern "C" __attribute__((visibility("default")))
#else
#define GALOP_API extern __attribute__((visibility("default")))
#endif

/* Later versions may add codes. */
typedef int galop_status_t;

enum {
  GALOP_OK = 0,
  GALOP_ERR_ARGUMENT = 1,    /* the caller passed something wrong */
  GALOP_ERR_STATE = 2,       /* the call is not allowed now, or on this thread */
  GALOP_ERR_NOT_FOUND = 3,   /* no such file, function or tensor */
  GALOP_ERR_FORMAT = 4,      /* a file or image is cut, corrupt or of another kind */
  GALOP_ERR_MEMORY = 5,      /* host or device memory ran out */
  GALOP_ERR_SYSTEM = 6,      /* the operating system refused */
  GALOP_ERR_UNAVAILABLE = 7, /* this build or host lacks the feature */
  GALOP_ERR_DEVICE = 8,      /* the GPU or its driver failed */
  GALOP_ERR_FUNCTION = 9,    /* a called function failed for a reason of its own */
  GALOP_ERR_TIMEOUT = 10,    /* a deadline passed */
  GALOP_ERR_CANCELLED = 11,  /* someone cancelled the wait */
  GALOP_ERR_MISMATCH = 12,   /* ranks disagree on what they are doing */
  GALOP_ERR_PEER_LOST = 13,  /* a worker or rank is gone */
};

/* Timeouts are in seconds, and do not count time that the process spends stopped. 0 selects the
 * session's timeout on one of its workers, and this one elsewhere. */
#define GALOP_DEFAULT_TIMEOUT 120.0

/* For languages that handle signals outside the handler. While this thread waits for workers, peers
 * or a stream, `interrupted` runs on it at least every 50 ms. If it returns true, the wait fails as
 * cancelled, and so does the session or communicator. NULL removes it. */
GALOP_API void galop_interrupt_set(bool (*interrupted)(void *context), void *context);

/* A short name such as "timeout". Lent for good. */
GALOP_API const char *galop_status_name(galop_status_t status);

/* The message of this thread's last failure. Valid until its next Galop call, even a release. */
GALOP_API const char *galop_error_message(void);

/* Sets this thread's message. The arguments may include the current one, to add context. */
GALOP_API void galop_error_set(const char *format, ...) __attribute__((cold, format(printf, 1, 2)));

/* The library's version, as "major.minor.patch". Lent for good. */
GALOP_API const char *galop_version(void);

/* Sets the message and evaluates to `status`. */
#define GALOP_FAIL(status, ...) (galop_error_set(__VA_ARGS__), (status))

/* Returns from the enclosing function if `call` fails. */
#define GALOP_TRY(call)                                                                            \
  do {                                                                                             \
    galop_status_t galop_tried_ = (call);                                                          \
    if (galop_tried_ != GALOP_OK)                                                                  \
      return galop_tried_;                                                                         \
  } while (0)

#endif
