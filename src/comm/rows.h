/* Checking the tensors of a residual add and RMSNorm. */
#ifndef GALOP_COMM_ROWS_H
#define GALOP_COMM_ROWS_H

#include "comm/norm.h"

#include <galop/tensor.h>

/* The sum is taken to arrive in `out`. */
galop_status_t norm_plan(const DLTensor *send, const DLTensor *residual, const DLTensor *weight,
                         float epsilon, const DLTensor *out, norm_t *norm);

#endif
