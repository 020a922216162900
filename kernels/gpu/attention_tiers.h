/* The ways in which a GPU computes attention, and the host code that they share. */
#ifndef LK_GPU_ATTENTION_TIERS_H
#define LK_GPU_ATTENTION_TIERS_H

#include "kernels/calls/attention.h"
#include "kernels/gpu/attention.h"
#include "kernels/gpu/paths.h"

LK_GPU_OPTIONAL const lk_gpu_path lk_gpu_fused_attention, lk_gpu_fused_attention_grad;
/* These two serve both kernels. */
extern const lk_gpu_path lk_gpu_attention_by_products, lk_gpu_portable_attention;

lk_attention_args lk_gpu_attention_args(const lk_call *call);

/* Each of these checks the call's lengths and offset, and leaves int32 in the scratch `slot`.
 * spans [batch, queries, 2]: the first key that each query sees, and one past the last. It is left
 * out if the call has no lengths, documents or offset. */
lk_fault lk_gpu_attention_spans(const lk_call *call, lk_gpu_scratch_slot slot, lk_view *spans);
/* lengths [2, batch]: each sample's number of queries, and then of keys but at least 1. */
lk_fault lk_gpu_attention_lengths(const lk_call *call, lk_gpu_scratch_slot slot, lk_view *lengths);
/* After a library that was given those: writes the outputs for samples of length 0, and dk and dv
 * past each length. */
lk_fault lk_gpu_attention_clear_unseen(const lk_call *call);

#endif
