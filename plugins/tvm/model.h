#ifndef GALOP_PLUGINS_TVM_MODEL_H
#define GALOP_PLUGINS_TVM_MODEL_H

#include "library.h"

/* A library as a module. For a Relax model it has a VM of its own on `device`, which starts at once
 * or with the first look-up that needs it. Listing the functions needs no VM, and so no GPU. */
galop_status_t model_create(const library_t *library, DLDevice device, bool start_now,
                            galop_module_t **out);

typedef struct model model_t;

/* The model of a module that model_create made, or NULL for any other object. */
model_t *model_of(const void *object);

/* Gives TVM's own module: the VM, which this starts, or else the library. */
galop_status_t model_tvm_module(model_t *model, galop_value_t *out);

/* Calls a Relax function that takes nothing and needs no device, in a VM made for that call. */
galop_status_t model_call_on_host(const model_t *model, const char *name, galop_value_t *result);

#endif
