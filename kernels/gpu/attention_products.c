/* Attention by batched matrix products, which reach the tensor cores, with a softmax between them.
 *
 * A slab is as many units as the scratch memory allows. Its operands are first packed, since a
 * batched product has one stride for samples and heads together, and wants rows of whole 16 bytes.
 * Its queries are then taken in blocks, each with only the keys that a causal mask leaves it. */
#include "kernels/gpu/attention_products.h"

#include "kernels/gpu/attention_portable.h"
#include "kernels/gpu/attention_tiers.h"
#include "kernels/gpu/module.h"

enum {
    PADDING = 8,       /* elements; 16 bytes of the narrowest dtype */
    CAUSAL_BLOCKS = 4, /* with which five eighths of the square are worked out */
    LEAST_BLOCK = 64,  /* queries */
    MOST_CAUSAL_BLOCK = 1024,
};

typedef struct {
    lk_gpu *gpu;
    lk_attention_views x;
    lk_attention_slab_args args;
    bool backward, tf32;
    bool triangular; /* the host knows that no query sees a key of a higher number */
    int64_t block_queries, most_units;
    lk_view spans, operands, results, notes;
    lk_view dots, dweights;  /* a block's products, in the compute type */
    lk_view weights, slopes; /* in the operands' dtype */
} slab_plan;

static int64_t least(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static int64_t round_up(int64_t count, int64_t unit) {
    return lk_gpu_ceil(count, unit) * unit;
}

static int64_t keys_for(const slab_plan *plan, int64_t queries) {
    int64_t keys = plan->args.call.keys;
    return round_up(plan->triangular ? least(queries, keys) : keys, PADDING);
}

/* The elements that one unit needs of each kind of scratch memory. */
typedef struct {
    int64_t operands, results, notes, block;
} unit_needs;

static unit_needs needs_of(const slab_plan *plan) {
    const lk_attention_slab_args *a = &plan->args;
    int64_t three = (a->rows + a->keys) * a->size + a->keys * a->value_size;
    int64_t out = a->rows * a->value_size;
    return (unit_needs){plan->backward ? three + out : three, plan->backward ? three : out,
                        a->rows + a->keys,
                        least(plan->block_queries * a->call.group, a->rows) * a->keys};
}

/* The blocks follow one unit's shape alone, so a row's sums do not depend on the batch. */
static void choose_sizes(slab_plan *plan, int64_t slab_bytes) {
    lk_attention_slab_args *a = &plan->args;
    a->rows = round_up(a->call.queries * a->call.group, PADDING);
    a->keys = keys_for(plan, a->call.queries);
    a->size = round_up(a->call.size, PADDING);
    a->value_size = round_up(a->call.value_size, PADDING);

    int64_t narrow = (int64_t)lk_element_size(plan->x.q.dtype);
    int64_t wide = (int64_t)lk_element_size(plan->x.log_sum.dtype);
    int64_t per_score = (plan->backward ? 2 : 1) * (narrow < wide ? narrow + wide : wide);
    int64_t wanted = a->call.queries,
            fitting = slab_bytes / 2 / per_score / a->keys / a->call.group;
    if (plan->triangular)
        wanted =
            least(round_up(lk_gpu_ceil(wanted, CAUSAL_BLOCKS), LEAST_BLOCK), MOST_CAUSAL_BLOCK);
    plan->block_queries = round_up(least(wanted, fitting > 0 ? fitting : 1), PADDING);

    unit_needs needs = needs_of(plan);
    int64_t per_unit =
        needs.operands * narrow + (needs.results + needs.notes) * wide + needs.block * per_score;
    int64_t units = a->call.batch * a->call.key_heads, room = slab_bytes / per_unit;
    plan->most_units = lk_gpu_ceil(units, lk_gpu_ceil(units, room > 0 ? room : 1));
}

/* Takes the next `count` elements of `memory`. */
static lk_view carve(lk_view *memory, int64_t count) {
    lk_view part = *memory;
    memory->offset += (size_t)count * lk_element_size(memory->dtype);
    return part;
}

static lk_fault take_scratch(slab_plan *plan) {
    lk_dtype dtype = plan->x.q.dtype, compute = plan->x.log_sum.dtype;
    unit_needs needs = needs_of(plan);
    int64_t units = plan->most_units, block = units * needs.block, blocks = plan->backward ? 2 : 1;
    int64_t narrowed = dtype == compute ? 0 : block;
    lk_view narrow, wide;
    LK_GPU_TRY(lk_gpu_scratch(plan->gpu, LK_GPU_SCRATCH_B, dtype,
                              units * needs.operands + blocks * narrowed, &narrow));
    LK_GPU_TRY(lk_gpu_scratch(plan->gpu, LK_GPU_SCRATCH_C, compute,
                              units * (needs.results + needs.notes) + blocks * block, &wide));
    plan->operands = carve(&narrow, units * needs.operands);
    plan->results = carve(&wide, units * needs.results);
    plan->notes = carve(&wide, units * needs.notes);
    plan->dots = carve(&wide, block);
    plan->dweights = wide;
    plan->weights = narrowed ? carve(&narrow, block) : plan->dots;
    plan->slopes = narrowed ? narrow : plan->dweights;
    return NULL;
}

/* The block's rows of q or out, or its keys of k or v, in `dense`, which starts with part `first`.
 */
static lk_view part_of(const lk_attention_slab_args *a, lk_view dense, int first, int part) {
    const int64_t rows[LK_SLAB_PARTS] = {a->rows, a->keys, a->keys, a->rows};
    const int64_t size[LK_SLAB_PARTS] = {a->size, a->size, a->value_size, a->value_size};
    bool is_key = part == LK_SLAB_K || part == LK_SLAB_V;
    int64_t start = is_key ? 0 : a->first_row * size[part];
    for (int before = first; before < part; before++)
        start += a->units * rows[before] * size[before];
    lk_view view = lk_gpu_reshaped(dense, start, a->units, rows[part], size[part]);
    view.shape[1] = is_key ? a->block_keys : a->block_rows;
    return view;
}

static lk_view operand(const slab_plan *plan, int part) {
    return part_of(&plan->args, plan->operands, LK_SLAB_Q, part);
}

static lk_view result(const slab_plan *plan, int part) {
    return part_of(&plan->args, plan->results, plan->backward ? LK_SLAB_Q : LK_SLAB_OUT, part);
}

static lk_view block(const slab_plan *plan, lk_view memory) {
    return lk_gpu_reshaped(memory, 0, plan->args.units, plan->args.block_rows,
                           plan->args.block_keys);
}

static lk_fault multiply(const slab_plan *plan, lk_view out, lk_view a, lk_view b,
                         bool accumulate) {
    lk_matmul_params params = {.accumulate = accumulate, .tf32 = plan->tf32};
    return LK_GPU_CALL(plan->gpu, matmul, &params, out, a, b, LK_NO_VIEW);
}

/* Gives each of a unit's `rows` a team for `length` elements, and returns the blocks to launch. */
static int64_t form_teams(slab_plan *plan, int64_t rows, int64_t length) {
    plan->args.team = lk_gpu_team(length);
    return lk_gpu_team_blocks(plan->args.units * rows, plan->args.team);
}

static lk_fault forward_block(slab_plan *plan) {
    const lk_attention_views *x = &plan->x;
    lk_view dots = block(plan, plan->dots), weights = block(plan, plan->weights);
    LK_GPU_TRY(multiply(plan, dots, operand(plan, LK_SLAB_Q),
                        lk_gpu_transposed(operand(plan, LK_SLAB_K)), false));
    int64_t blocks = form_teams(plan, plan->args.block_rows, plan->args.block_keys);
    LK_GPU_TRY(LK_GPU_LAUNCH(plan->gpu, "attention_products/attention_weights", x->q.dtype, blocks,
                             &plan->args, weights, x->log_sum, dots, plan->notes, plan->spans,
                             x->mask, x->key));
    return multiply(plan, result(plan, LK_SLAB_OUT), weights, operand(plan, LK_SLAB_V), false);
}

static lk_fault backward_block(slab_plan *plan, bool accumulate) {
    const lk_attention_views *x = &plan->x;
    lk_view q = operand(plan, LK_SLAB_Q), k = operand(plan, LK_SLAB_K);
    lk_view v = operand(plan, LK_SLAB_V), dout = operand(plan, LK_SLAB_OUT);
    lk_view dots = block(plan, plan->dots), dweights = block(plan, plan->dweights);
    lk_view weights = block(plan, plan->weights), slopes = block(plan, plan->slopes);
    LK_GPU_TRY(multiply(plan, dots, q, lk_gpu_transposed(k), false));
    LK_GPU_TRY(multiply(plan, dweights, dout, lk_gpu_transposed(v), false));
    int64_t blocks = form_teams(plan, plan->args.block_rows, plan->args.block_keys);
    LK_GPU_TRY(LK_GPU_LAUNCH(plan->gpu, "attention_products/attention_slopes", x->q.dtype, blocks,
                             &plan->args, weights, slopes, x->dmask, dots, dweights, plan->notes,
                             x->log_sum, plan->spans, x->mask, x->key));
    LK_GPU_TRY(multiply(plan, result(plan, LK_SLAB_Q), slopes, k, false));
    LK_GPU_TRY(multiply(plan, result(plan, LK_SLAB_K), lk_gpu_transposed(slopes), q, accumulate));
    return multiply(plan, result(plan, LK_SLAB_V), lk_gpu_transposed(weights), dout, accumulate);
}

static lk_fault run_slab(slab_plan *plan) {
    const lk_attention_views *x = &plan->x;
    lk_attention_slab_args *a = &plan->args;
    int64_t widest = a->size > a->value_size ? a->size : a->value_size;
    int64_t blocks = form_teams(plan, a->rows + a->keys, widest);
    LK_GPU_TRY(LK_GPU_LAUNCH(plan->gpu, "attention_products/attention_pack", x->q.dtype, blocks, a,
                             plan->operands, plan->notes, x->q, x->k, x->v, x->out, x->dout));
    /* The last block has all the keys, so it goes first and the others add to its gradients. */
    int64_t last = (a->call.queries - 1) / plan->block_queries * plan->block_queries;
    for (int64_t query = last; query >= 0; query -= plan->block_queries) {
        a->first_row = query * a->call.group;
        a->block_rows = least(plan->block_queries * a->call.group, a->rows - a->first_row);
        a->block_keys = keys_for(plan, least(query + plan->block_queries, a->call.queries));
        LK_GPU_TRY(plan->backward ? backward_block(plan, query < last) : forward_block(plan));
    }
    blocks = form_teams(plan, a->rows + (plan->backward ? a->call.keys : 0), widest);
    if (plan->backward)
        return LK_GPU_LAUNCH(plan->gpu, "attention_products/attention_unpack_grads", x->q.dtype,
                             blocks, a, x->dq, x->dk, x->dv, plan->results);
    return LK_GPU_LAUNCH(plan->gpu, "attention_products/attention_unpack", x->q.dtype, blocks, a,
                         x->out, plan->results);
}

static lk_fault run(const lk_call *call, lk_fault *refusal) {
    (void)refusal;
    const lk_attention_params *params = call->params;
    slab_plan plan = {.gpu = call->state,
                      .x = lk_attention_views_of(call),
                      .args.call = lk_gpu_attention_args(call),
                      .backward = call->outputs == LK_ATTENTION_GRAD_OUTPUTS,
                      .tf32 = params->tf32};
    plan.triangular = params->causal && !plan.x.offset.buffer;
    choose_sizes(&plan, params->slab_bytes);
    LK_GPU_TRY(lk_gpu_attention_spans(call, LK_GPU_SCRATCH_A, &plan.spans));
    LK_GPU_TRY(take_scratch(&plan));
    lk_attention_slab_args *a = &plan.args;
    for (int64_t units = a->call.batch * a->call.key_heads; a->first_unit < units;
         a->first_unit += a->units) {
        a->units = least(plan.most_units, units - a->first_unit);
        LK_GPU_TRY(run_slab(&plan));
    }
    return NULL;
}

/* Without tensor cores, writing the scores out pays only for heads wider than the portable tier's
 * tile, for each of which that works them out again. */
static bool suits(const lk_call *call) {
    lk_attention_views x = lk_attention_views_of(call);
    bool tf32 = x.q.dtype == LK_F32 && ((const lk_attention_params *)call->params)->tf32;
    bool narrow = tf32 || x.q.dtype == LK_BF16 || x.q.dtype == LK_F16;
    int64_t tile = x.q.dtype == LK_F64 ? LK_ATTENTION_TILE_F64 : LK_ATTENTION_TILE_F32;
    return (narrow && ((const lk_gpu *)call->state)->tensor_cores) || x.q.shape[3] > tile ||
           x.v.shape[3] > tile;
}

const lk_gpu_path lk_gpu_attention_by_products = {.name = "products", .suits = suits, .run = run};
