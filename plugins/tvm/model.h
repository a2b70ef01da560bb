#ifndef GALOP_PLUGINS_TVM_MODEL_H
#define GALOP_PLUGINS_TVM_MODEL_H

#include "library.h"

/* A library as a module. For a Relax model it has a VM of its own on `device`, which starts at once
 * or with the first look-up that needs it. Listing the functions needs no VM, and so no GPU. */
galop_status_t model_create(const library_t *library, DLDevice device, bool start_now,
                            galop_module_t **out);

#endif
