/* Conversions between dtypes, and 16-bit floats for kernels that know only float32. */
#include "kernels/cpu/cpu.h"

#define LK_WITH_INTEGERS
#define LK_TEMPLATE "kernels/cpu/convert.inc"
#include "kernels/cpu/each_type.h"

typedef struct {
    uint16_t *narrow;
    float *widened;
    lk_dtype dtype;
} pair;

static void widen(void *context, int64_t begin, int64_t end) {
    const pair *p = context;
    lk_load_f32(p->widened + begin, p->narrow + begin, p->dtype, 1, end - begin);
}

static void narrow(void *context, int64_t begin, int64_t end) {
    const pair *p = context;
    lk_store_f32(p->narrow + begin, p->widened + begin, p->dtype, 1, end - begin);
}

/* Elements from a 16-bit view's first to its last; 0 for any other view. */
static int64_t narrow_extent(const lk_view *view) {
    if (!view->buffer || view->dtype < LK_BF16 || lk_view_count(view) == 0)
        return 0;
    int64_t last = 0;
    for (int axis = 0; axis < view->ndim; axis++)
        last += (view->shape[axis] - 1) * view->stride[axis];
    return last + 1;
}

lk_fault lk_cpu_widened(const lk_call *call, lk_kernel *kernel) {
    enum { PADDING = 16 };
    int64_t total = 0;
    for (int i = 0; i < call->count; i++)
        if (call->arg[i].buffer && call->arg[i].dtype >= LK_BF16)
            total += narrow_extent(&call->arg[i]) + PADDING;
    if (total == 0)
        return kernel(call);
    float *next = lk_cpu_scratch(LK_SCRATCH_WIDENED, (size_t)total * sizeof(float));
    if (!next)
        return LK_NO_SCRATCH;

    lk_view views[LK_MAX_KERNEL_ARGS];
    pair pairs[LK_MAX_KERNEL_ARGS];
    for (int i = 0; i < call->count; i++) {
        views[i] = call->arg[i];
        pairs[i] = (pair){lk_address(&views[i]), next, views[i].dtype};
        if (!views[i].buffer || views[i].dtype < LK_BF16)
            continue;
        int64_t extent = narrow_extent(&views[i]);
        lk_cpu_parallel(extent, 1, widen, &pairs[i]);
        views[i].buffer = next;
        views[i].offset = 0;
        views[i].dtype = LK_F32;
        next += (extent + PADDING) / PADDING * PADDING;
    }
    lk_call widened = *call;
    widened.arg = views;
    lk_fault fault = kernel(&widened);
    for (int i = 0; !fault && i < call->outputs; i++)
        lk_cpu_parallel(narrow_extent(&call->arg[i]), 1, narrow, &pairs[i]);
    return fault;
}
