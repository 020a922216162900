/* The contracts of the resizing kernels, written as in tensor.h. Their parameters are an
 * lk_resampling, and their arguments floats of one dtype.
 *
 * resample(y [outer, outputs, inner]; x [outer, inputs, inner]). An input of weight 0 is not read.
 * resample_grad(dx; dy) overwrites dx with the transpose of that, adding in the outputs' order. */
#ifndef LK_CALLS_RESAMPLE_H
#define LK_CALLS_RESAMPLE_H

#include "kernels/backend.h"
#include "kernels/math/resample.h"

#endif
