/* The contracts of the group norm kernels, written as in tensor.h. x, y and their gradients are
 * [rows, places, channels] of one float dtype; the others have its compute type.
 *
 * group_norm(y, moments [rows, groups, 2]; x, weight [channels]?, bias [channels]?):
 * moments = (mean, 1 / sqrt(variance + epsilon)) over the places and a group's channels,
 * normal = (x - moments[0]) * moments[1], and y = activation(normal * weight + bias).
 *
 * group_norm_grad(dx, sums [2, rows, channels]; dy, moments, x, weight?, bias?) overwrites both.
 * With g the gradient of the activation's input, `sums` has those over the places of g * normal and
 * of g: each row's share of the weight's and the bias's gradient. */
#ifndef LK_CALLS_GROUP_NORM_H
#define LK_CALLS_GROUP_NORM_H

#include "kernels/backend.h"
#include "lockstep/ops.h"

typedef struct {
    double epsilon;
    lk_activation activation; /* up to LK_GELU, and only where the compute type is float32 */
} lk_group_norm_params;

#endif
