/* Shapes that contradict an operation, though the element counts fit. A tensor of one dimension
 * says nothing about rows, so it contradicts nothing. */
#ifndef GALOP_COMM_SHAPES_H
#define GALOP_COMM_SHAPES_H

#include <galop/tensor.h>

/* Parts lie one after another, so they are cut along the first axis. Fails if the shapes ask for
 * another. `whole` has a part for each of `ranks`; `other` is one part, or in an all-to-all, all.
 */
galop_status_t check_parts_are_rows(const DLTensor *whole, const DLTensor *other, int ranks);

/* Fails unless the tensor's last dimensions are those of `weight`. */
galop_status_t check_rows_fit(const char *role, const DLTensor *tensor, const DLTensor *weight);

#endif
