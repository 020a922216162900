/* The CPU's ways to convolve. convolution.c picks one. */
#ifndef LK_CPU_CONVOLUTION_H
#define LK_CPU_CONVOLUTION_H

#include "kernels/calls/vision.h"
#include "kernels/cpu/cpu.h"

/* For float32 and bfloat16. *done stays false if oneDNN has no kernel for this call on this CPU. */
lk_fault lk_onednn_convolve(const lk_convolution_task *task, bool *done);

/* Whether lk_winograd_convolve can do the task, and is likely to be faster. */
bool lk_winograd_suits(const lk_convolution_task *task);
lk_fault lk_winograd_convolve(const lk_convolution_task *task);

#endif
