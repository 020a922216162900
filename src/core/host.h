/* What this machine allows a process, so that a job that cannot fit is refused before it starts. */
#ifndef LK_CORE_HOST_H
#define LK_CORE_HOST_H

#include "lockstep/base.h"

/* The most bytes that each of `processes` could ever have: by the machine's memory and swap, the
 * control group's limit and ulimit -v. */
double lk_host_memory(int processes);
/* Fails unless the process can have that many threads at once. */
lk_status lk_host_try_threads(int threads);
/* From a call with true until one with false, the CPU's kernels give the same bits on any number of
 * threads. The calls nest, and hold for the whole process. */
lk_status lk_fix_order(bool fixed);

/* Such as "1.5 GB", in powers of 1000. */
lk_text lk_amount_text(double amount, const char *unit);

#endif
