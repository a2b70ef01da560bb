#include "command.h"

galop_status_t generate_text(int argc, char **argv) {
  return GALOP_FAIL(GALOP_ERR_UNAVAILABLE,
                    "text needs the Python package: pip install 'galop[generate]'");
}
