#include "kernels/gpu/gather.h"
#include "kernels/gpu/module.h"

static lk_gather_args sizes_of(const lk_view *indexed, const lk_view *index) {
    lk_gather_args args = {.outer = indexed->shape[0],
                           .n = indexed->shape[1],
                           .m = index->shape[1],
                           .inner = indexed->shape[2]};
    memcpy(args.index_stride, index->stride, sizeof args.index_stride);
    return args;
}

static uintptr_t low_bits(const lk_view *view) {
    return view->offset + (lk_backend_table.addressable ? (uintptr_t)view->buffer : 0);
}

/* Where a whole row has one index, it moves in the widest units that alignment allows. */
LK_EXPORT lk_fault lk_kernel_gather(const lk_call *call) {
    lk_view out = call->arg[0], x = call->arg[1], index = call->arg[2];
    lk_gather_args args = sizes_of(&x, &index);
    size_t element = lk_element_size(x.dtype), row = element * args.inner;
    uintptr_t bits = index.stride[2] == 0 ? row | low_bits(&out) | low_bits(&x) | 16 : element;
    args.unit = (int32_t)(bits & -bits);
    args.inner = (int64_t)row / args.unit;
    return LK_GPU_LAUNCH(call->state, "gather/gather", LK_F32,
                         lk_gpu_blocks(args.outer * args.m * args.inner), &args, out, x, index,
                         lk_gpu_faults(call->state));
}

LK_EXPORT lk_fault lk_kernel_scatter_add(const lk_call *call) {
    enum { SHORT_COLUMN = 32, MANY_COLUMNS = 1 << 15, ENOUGH_BLOCKS = 1024 };
    lk_view out = call->arg[0], values = call->arg[1], index = call->arg[2];
    lk_view faults = lk_gpu_faults(call->state);
    lk_gather_args args = sizes_of(&out, &index);
    int64_t columns = args.outer * args.inner;
    if (args.m <= SHORT_COLUMN || columns >= MANY_COLUMNS)
        return LK_GPU_LAUNCH(call->state, "gather/scatter_by_column", out.dtype,
                             lk_gpu_blocks(columns), &args, out, values, index, faults);

    args.width = index.stride[2] == 0 ? LK_BLOCK * LK_PACK : 1;
    int64_t strips = args.outer * lk_gpu_ceil(args.inner, args.width);
    for (args.owners = 1;
         args.owners < args.n && args.owners * 4 < args.m && args.owners * strips < ENOUGH_BLOCKS;)
        args.owners *= 2;
    return LK_GPU_LAUNCH(call->state, "gather/scatter_by_owner", out.dtype, strips * args.owners,
                         &args, out, values, index, faults);
}
