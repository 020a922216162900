/* Follows a batch's rows from op to op, so that dropout gives each row the same mask wherever the
 * row lies in a tensor, and whichever rank has it. A model's own tensors have no rows. Any other
 * leaf has them along its first axis if that is as long as lk_random_position says. */
#ifndef LK_GRAPH_ROWS_H
#define LK_GRAPH_ROWS_H

#include "src/graph/op.h"

lk_row_place lk_rows_of_result(const lk_node *node, const lk_tensor *result);
/* The tensor's elements, in row-major order, as [before, rows, after]. `rows` is 0 if it has none.
 * Warns, once, where that has to be guessed. */
lk_shape lk_around_rows(const lk_tensor *tensor);

#endif
