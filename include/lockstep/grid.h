/* Ops for fields on a grid, whose settings hold at any resolution. Inputs are as in vision.h:
 * floats of shape [rows, channels, grid...], with one to three grid axes. */
#ifndef LOCKSTEP_GRID_H
#define LOCKSTEP_GRID_H

#include "lockstep/nn.h"

LK_BEGIN_API

/* The layer of a Fourier neural operator: irfftn(rfftn(x) W), with a complex matrix W for each of
 * the lowest modes and zero for the others.
 *
 * `weight` is [modes..., 2, channels, outputs]: the real parts, then the imaginary ones. Along the
 * last grid axis the frequencies are 0, 1, 2...; along another they are 0 to m - 1 and then -m to
 * -1. Those that the grid is too coarse for are left out.
 *
 * `padding` is NULL, or for each grid axis the share of its length, from 0 to 8, that follows it as
 * zeros. That keeps the two ends of an axis apart. The result lies channels-last in memory. */
lk_tensor *lk_spectral_convolution(lk_tensor *x, lk_tensor *weight, const double *padding);
/* NAME.weight, uniform within 1 / sqrt(inputs * outputs). `modes` has m for each grid axis. */
lk_layer *lk_spectral_layer(lk_model *model, const char *name, int64_t inputs, int64_t outputs,
                            lk_shape modes, const double *padding);

/* [rows, 1, grid...] with i / n at place i of the n along a grid axis, counted from 0. */
lk_tensor *lk_grid_position(lk_tensor *like, int axis);
/* A view of the first places of `x`, as many along each grid axis as `like` has. */
lk_tensor *lk_crop_as(lk_tensor *x, lk_tensor *like);

LK_END_API
#endif
