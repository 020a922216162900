/* cuBLASLt's best tensor-core kernels need lines of whole 16-byte units. A product without them is
 * made from padded copies, a slab at a time to bound their size. */
#include "kernels/cuda/matmul.h"
#include "kernels/gpu/matmul.h"

enum { UNIT = 8, SLAB = 2048 };
enum { OUT, A, B, MATRICES };
enum { M, N, K, SIZES };

/* A matrix as it lies in memory: lines follow each other along `across`, and run along `along`. */
typedef struct {
    lk_view view;
    bool transposed;
    int across, along;
    int64_t leading;
} matrix;

static matrix matrix_of(const lk_call *call, int which) {
    static const int axes[MATRICES][2] = {[OUT] = {M, N}, [A] = {M, K}, [B] = {K, N}};
    const lk_view *view = &call->arg[which == OUT ? LK_PRODUCT_OUT : LK_PRODUCT_A + which - A];
    lk_gpu_layout layout = lk_gpu_layout_of(view);
    return (matrix){*view, layout.transposed, axes[which][layout.transposed],
                    axes[which][!layout.transposed], layout.leading};
}

static bool is_aligned(const matrix *x, const int64_t size[SIZES]) {
    size_t bytes = (size_t)(x->leading | size[x->along]) * lk_element_size(x->view.dtype);
    return (bytes | (uintptr_t)lk_cuda_address(&x->view)) % 16 == 0;
}

static lk_view view_of(const matrix *x, const int64_t size[SIZES]) {
    lk_view view = lk_gpu_reshaped(x->view, 0, 1, size[x->across], size[x->along]);
    view.stride[1] = x->leading;
    return x->transposed ? lk_gpu_transposed(view) : view;
}

static lk_fault repack(lk_gpu *gpu, const matrix *to, const int64_t to_size[SIZES],
                       const matrix *from, const int64_t from_size[SIZES]) {
    lk_repack_args args = {{to_size[to->across], to_size[to->along], to->leading},
                           {from_size[from->across], from_size[from->along], from->leading},
                           lk_gpu_team(to_size[to->along])};
    return LK_GPU_LAUNCH(gpu, "matmul/repack", LK_F32, lk_gpu_team_blocks(args.to.lines, args.team),
                         &args, to->view, from->view);
}

static lk_fault multiply_slab(lk_gpu *gpu, const lk_matmul_params *params,
                              const matrix given[MATRICES], const int64_t size[SIZES]) {
    int64_t padded[SIZES] = {size[M], size[N], size[K]}, start[MATRICES + 1] = {0};
    for (const matrix *x = given; x < given + MATRICES; x++)
        padded[x->along] = lk_gpu_ceil(size[x->along], UNIT) * UNIT;
    bool copied[MATRICES];
    for (int i = 0; i < MATRICES; i++) {
        const matrix *x = &given[i];
        copied[i] = !is_aligned(x, size) || padded[x->across] > size[x->across] ||
                    padded[x->along] > size[x->along];
        int64_t count = copied[i] ? padded[x->across] * padded[x->along] : 0;
        start[i + 1] = start[i] + count * (int64_t)lk_element_size(x->view.dtype);
    }
    lk_view space;
    LK_GPU_TRY(lk_gpu_scratch(gpu, LK_GPU_SCRATCH_GENERAL, LK_U8, start[MATRICES], &space));

    matrix used[MATRICES] = {given[OUT], given[A], given[B]};
    for (int i = 0; i < MATRICES; i++) {
        if (!copied[i])
            continue;
        used[i].view.buffer = space.buffer;
        used[i].view.offset = (size_t)start[i];
        used[i].leading = padded[used[i].along];
        if (i != OUT || params->accumulate)
            LK_GPU_TRY(repack(gpu, &used[i], padded, &given[i], size));
    }
    LK_GPU_TRY(LK_GPU_CALL(gpu, matmul, params, view_of(&used[OUT], padded),
                           view_of(&used[A], padded), view_of(&used[B], padded), LK_NO_VIEW));
    return copied[OUT] ? repack(gpu, &given[OUT], size, &used[OUT], padded) : NULL;
}

bool lk_cuda_wants_padding(const lk_call *call) {
    const lk_view *out = &call->arg[LK_PRODUCT_OUT], *a = &call->arg[LK_PRODUCT_A];
    const int64_t size[SIZES] = {out->shape[1], out->shape[2], a->shape[2]};
    bool tf32 = a->dtype == LK_F32 && ((const lk_product_params *)call->params)->tf32;
    if (!(tf32 || a->dtype == LK_BF16 || a->dtype == LK_F16) || out->shape[0] > 1 ||
        size[M] < LK_LEAST_PADDED_SIZE || size[N] < LK_LEAST_PADDED_SIZE ||
        size[K] < LK_LEAST_PADDED_SIZE)
        return false;
    for (int i = 0; i < MATRICES; i++) {
        matrix x = matrix_of(call, i);
        if (!is_aligned(&x, size))
            return true;
    }
    return false;
}

static bool suits(const lk_call *call) {
    return lk_gpu_library_product.suits(call) && lk_cuda_wants_padding(call);
}

/* k is never cut, so each sum is rounded once. */
static lk_fault run(const lk_call *call, lk_fault *refusal) {
    (void)refusal; /* each slab takes the best path that is left */
    const lk_product_params *given = call->params;
    lk_matmul_params params = {.accumulate = given->accumulate, .tf32 = given->tf32};
    const lk_view *out = &call->arg[LK_PRODUCT_OUT];
    int64_t size[SIZES] = {out->shape[1], out->shape[2], call->arg[LK_PRODUCT_A].shape[2]};
    int cut = size[M] > size[N] ? M : N;
    for (int64_t first = 0, whole = size[cut]; first < whole; first += SLAB) {
        size[cut] = whole - first < SLAB ? whole - first : SLAB;
        matrix slab[MATRICES];
        for (int i = 0; i < MATRICES; i++) {
            matrix *x = &slab[i];
            *x = matrix_of(call, i);
            int64_t stride = x->across == cut ? x->leading : x->along == cut;
            x->view.offset += (size_t)(first * stride) * lk_element_size(x->view.dtype);
        }
        LK_GPU_TRY(multiply_slab(call->state, &params, slab, size));
    }
    return lk_gpu_finish_product(call);
}

const lk_gpu_path lk_gpu_padded_product = {"cuBLASLt padded", suits, run};
