/* What MLC-LLM's model libraries and its engine call on workers. docs/mlc.md has the arguments. */
#ifndef GALOP_PLUGINS_TVM_MLC_H
#define GALOP_PLUGINS_TVM_MLC_H

#include "runtime.h"

FUNCTION(mlc_dispatch_by_group);
FUNCTION(mlc_send_to_worker0);

FUNCTION(mlc_open);
FUNCTION(mlc_load);
FUNCTION(mlc_load_all);

#endif
