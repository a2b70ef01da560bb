#include "base/error.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[MESSAGE_BYTES];

const char *galop_version(void) {
  return GALOP_VERSION;
}

const char *galop_status_name(galop_status_t status) {
  static const char *const names[] = {
      "ok",          "argument", "state",    "not found", "format",    "memory",   "system",
      "unavailable", "device",   "function", "timeout",   "cancelled", "mismatch", "peer lost"};
  return status >= 0 && (size_t)status < LENGTH(names) ? names[status] : "unknown";
}

const char *galop_error_message(void) {
  return message;
}

void error_clear(void) {
  message[0] = 0;
}

static void set_message(const char *format, va_list args) {
  char text[MESSAGE_BYTES]; /* the arguments may point into `message` */
  vsnprintf(text, sizeof text, format, args);
  memcpy(message, text, strlen(text) + 1);
}

void galop_error_set(const char *format, ...) {
  va_list args;
  va_start(args, format);
  set_message(format, args);
  va_end(args);
}

void error_set_errno(const char *format, ...) {
  int cause = errno;
  va_list args;
  va_start(args, format);
  set_message(format, args);
  va_end(args);
  char buffer[128];
  text_append(message, sizeof message, ": %s", strerror_r(cause, buffer, sizeof buffer));
  errno = cause;
}

galop_status_t with_plain_message(galop_status_t status) {
  if (status == GALOP_OK)
    return GALOP_OK;
  char text[MESSAGE_BYTES];
  snprintf(text, sizeof text, "%s", galop_error_message());
  for (char *at = text; *at; at++)
    *at = iscntrl((unsigned char)*at) ? '?' : *at;
  return GALOP_FAIL(status, "%s", text);
}
