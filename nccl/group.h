/* Groups. Every call joins its thread's group, and runs when the outermost one ends, which for a
 * call outside any is at once. */
#ifndef GALOP_NCCL_GROUP_H
#define GALOP_NCCL_GROUP_H

#include "call.h"
#include "create.h"

/* Both take over the references in their argument. A `status` that is a failure stands in for it,
 * and fails the whole group. */
ncclResult_t group_add_call(galop_status_t status, const call_t *call);
ncclResult_t group_add_creation(galop_status_t status, const creation_t *creation);

#endif
