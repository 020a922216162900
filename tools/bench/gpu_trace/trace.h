/* Stands between the library and a build's real CUDA module, for gpu_model.py. The module's calls
 * of CUDA, cuBLASLt and cuDNN reach the test double, which checks them as ever. But a launch is
 * logged, as a line of JSON, and not computed. */
#ifndef LK_BENCH_GPU_TRACE_H
#define LK_BENCH_GPU_TRACE_H

#include "tests/cuda_double/double.h"

/* Queues the line of one call into a library. `unit` is a key of gpu_model.py's RATES. */
void trace_library(cudaStream_t stream, const char *library, const char *unit, double flops,
                   double bytes);

#endif
