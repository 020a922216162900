#include "kernels/gpu/map.h"
#include "kernels/gpu/gpu.h"
#include "kernels/math/convert.h"

static bool is_for_integers(lk_formula formula) {
    static const bool known[LK_FORMULA_COUNT] = {
#define LK_FORMULA(name, value) [LK_FORMULA_##name] = true,
#include "kernels/math/integer_formulas.def"
    };
    return known[formula];
}

static lk_gpu_number number_for(lk_dtype compute, double value) {
    if (compute == LK_I64)
        return (lk_gpu_number){.bits = LK_SATURATE(int64_t, value, INT64_MIN, INT64_MAX)};
    if (compute == LK_U64)
        return (lk_gpu_number){.bits = LK_SATURATE(uint64_t, value, 0, UINT64_MAX)};
    return lk_gpu_number_of(value);
}

lk_fault lk_kernel_map(const lk_call *call) {
    const lk_map_params *params = call->params;
    if (params->compute < LK_F32 && !is_for_integers(params->formula))
        return "this op is not defined for integers";
    const lk_view *out = &call->arg[0];
    int last = out->ndim - 1;
    lk_map_args args = {.row_length = out->shape[last],
                        .row_packs = lk_gpu_ceil(out->shape[last], LK_PACK),
                        .axes = last,
                        .formula = params->formula,
                        .p = number_for(params->compute, params->p),
                        .q = number_for(params->compute, params->q)};
    args.items = lk_view_count(out) / args.row_length * args.row_packs;
    for (int v = 0; v < LK_MAP_ARRAYS; v++) {
        args.step[v] = call->arg[v].stride[last];
        for (int axis = 0; axis < last; axis++) {
            args.axis[axis].size = out->shape[last - 1 - axis];
            args.axis[axis].stride[v] = call->arg[v].stride[last - 1 - axis];
        }
    }
    return lk_gpu_launch(call->state, "map/map", params->compute, lk_gpu_blocks(args.items), &args,
                         sizeof args, LK_MAP_ARRAYS, call->arg);
}

LK_EXPORT lk_fault lk_kernel_store(const lk_call *call) {
    lk_view out = call->arg[0];
    lk_store_args args = {.count = (int32_t)(lk_view_count(&out) * lk_element_size(out.dtype))};
    memcpy(args.byte, call->params, sizeof args.byte);
    out.dtype = LK_U8;
    return LK_GPU_LAUNCH(call->state, "map/store_bytes", LK_F32, 1, &args, out);
}
