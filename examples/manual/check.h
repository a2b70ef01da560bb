#ifndef EXAMPLES_CHECK_H
#define EXAMPLES_CHECK_H

#include <galop/galop.h>

#include <stdio.h>
#include <stdlib.h>

static inline void check(galop_status_t status) {
  if (status != GALOP_OK) {
    fprintf(stderr, "%s: %s\n", galop_status_name(status), galop_error_message());
    exit(1);
  }
}

#endif
