/* For the kernels that a chain has as its partner. */
#ifndef LK_CPU_CHAIN_H
#define LK_CPU_CHAIN_H

#include "kernels/calls/chain.h"

/* Runs elements [first, first + count) of the call's chain on this thread. */
void lk_chain_run(const lk_call *call, int64_t first, int64_t count);
/* Runs them all, on all threads. */
LK_EXPORT lk_kernel lk_kernel_chain;

#endif
