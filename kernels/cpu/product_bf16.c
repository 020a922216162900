/* Chooses how to do a bfloat16 product. With AVX-512's bfloat16 instructions our own tiles are the
 * fastest; oneDNN takes the shapes that they decline, and large products where there is AMX. It
 * keeps the code it generates, so making a primitive again is a look-up. */
#include "kernels/cpu/product.h"

#include "kernels/cpu/onednn.h"
#include "kernels/cpu/order.h"

#include <pthread.h>

/* Below this many multiplications, setting oneDNN up takes longer than it saves. */
enum { LEAST_WORK = 1 << 22, CHUNK = 1024 };
enum { A, B, BIAS, C, ARGUMENTS };

static dnnl_engine_t engine; /* NULL if this CPU has no bfloat16 instructions */
static bool has_amx;

static void inspect_cpu(void) {
    dnnl_cpu_isa_t isa = dnnl_get_effective_cpu_isa();
    if ((isa & dnnl_cpu_isa_avx512_core_bf16) == dnnl_cpu_isa_avx512_core_bf16)
        dnnl_engine_create(&engine, dnnl_cpu, 0);
    has_amx = (isa & dnnl_cpu_isa_avx512_core_amx) == dnnl_cpu_isa_avx512_core_amx;
}

/* Everything that one product makes, so that one function can free it. */
typedef struct {
    layout layout[ARGUMENTS];
    dnnl_exec_arg_t argument[ARGUMENTS + 1];
    int count;
    dnnl_post_ops_t sum;
    dnnl_primitive_attr_t attributes;
    dnnl_primitive_desc_t description;
    dnnl_primitive_t primitive;
    dnnl_stream_t stream;
} product_plan;

static void free_plan(product_plan *plan) {
    for (int i = 0; i < plan->count; i++)
        dnnl_memory_destroy(plan->argument[i].memory);
    for (int i = 0; i < ARGUMENTS; i++)
        free_layout(plan->layout[i]);
    dnnl_stream_destroy(plan->stream);
    dnnl_primitive_destroy(plan->primitive);
    dnnl_primitive_desc_destroy(plan->description);
    dnnl_primitive_attr_destroy(plan->attributes);
    dnnl_post_ops_destroy(plan->sum);
}

/* These return true on failure, as oneDNN's statuses do. */
static bool add_memory(product_plan *plan, int role, layout_handle view, void *data) {
    dnnl_exec_arg_t *argument = &plan->argument[plan->count++];
    argument->arg = role;
    return dnnl_memory_create(&argument->memory, view, engine, data);
}

static bool add_matrix(product_plan *plan, int which, lk_matrix matrix, int64_t rows,
                       int64_t columns) {
    static const int roles[] = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS, DNNL_ARG_DST};
    return describe_strided_layout(&plan->layout[which], 2, (dnnl_dims_t){rows, columns},
                                   matrix.dtype == LK_BF16 ? dnnl_bf16 : dnnl_f32,
                                   (dnnl_dims_t){matrix.row, matrix.column}) ||
           add_memory(plan, roles[which], HANDLE(plan->layout[which]), matrix.data);
}

static bool describe_product(product_plan *plan) {
#define OPERANDS                                                                                   \
    HANDLE(plan->layout[A]), HANDLE(plan->layout[B]), HANDLE(plan->layout[BIAS]),                  \
        HANDLE(plan->layout[C])
#if DNNL_VERSION_MAJOR >= 3
    return dnnl_matmul_primitive_desc_create(&plan->description, engine, OPERANDS,
                                             plan->attributes);
#else
    dnnl_matmul_desc_t op;
    return dnnl_matmul_desc_init(&op, OPERANDS) ||
           dnnl_primitive_desc_create(&plan->description, &op, plan->attributes, engine, NULL);
#endif
#undef OPERANDS
}

static bool prepare(product_plan *plan, const lk_product *p) {
    lk_matrix bias = {(void *)p->bias, p->n, 1, LK_F32, false};
    return add_matrix(plan, A, p->a, p->m, p->k) || add_matrix(plan, B, p->b, p->k, p->n) ||
           add_matrix(plan, C, p->c, p->m, p->n) ||
           (p->bias && add_matrix(plan, BIAS, bias, 1, p->n)) || dnnl_post_ops_create(&plan->sum) ||
           (p->addend == p->c.data && append_sum(plan->sum)) ||
           dnnl_primitive_attr_create(&plan->attributes) ||
           dnnl_primitive_attr_set_post_ops(plan->attributes, plan->sum) ||
           dnnl_primitive_attr_set_scratchpad_mode(plan->attributes, dnnl_scratchpad_mode_user) ||
           describe_product(plan) || dnnl_primitive_create(&plan->primitive, plan->description) ||
           dnnl_stream_create(&plan->stream, engine, dnnl_stream_default_flags);
}

static lk_fault execute(product_plan *plan) {
    layout_handle needs =
        dnnl_primitive_desc_query_md(plan->description, dnnl_query_scratchpad_md, 0);
    void *scratch = lk_cpu_scratch(LK_SCRATCH_PRODUCT, dnnl_memory_desc_get_size(needs));
    if (!scratch)
        return LK_NO_SCRATCH;
    lk_cpu_prepare_team();
    bool failed =
        add_memory(plan, DNNL_ARG_SCRATCHPAD, needs, scratch) ||
        dnnl_primitive_execute(plan->primitive, plan->stream, plan->count, plan->argument) ||
        dnnl_stream_wait(plan->stream);
    return failed ? "oneDNN could not multiply the matrices" : NULL;
}

/* Adds an addend that is not c itself, and applies the activation. */
static void finish_rows(void *context, int64_t begin, int64_t end) {
    const lk_product *p = context;
    lk_dtype dtype = p->c.dtype;
    float values[CHUNK], other[CHUNK];
    for (int64_t row = begin; row < end; row++) {
        for (int64_t column = 0; column < p->n; column += CHUNK) {
            int64_t count = lk_least(CHUNK, p->n - column);
            size_t offset = (row * p->c.row + column) * lk_element_size(dtype);
            lk_load_f32(values, (char *)p->c.data + offset, dtype, 1, count);
            if (p->addend && p->addend != p->c.data) {
                lk_load_f32(other, (const char *)p->addend + offset, dtype, 1, count);
                for (int64_t i = 0; i < count; i++)
                    values[i] += other[i];
            }
            lk_activate(values, other, count, p->activation);
            lk_store_f32((char *)p->c.data + offset, values, dtype, 1, count);
            if (p->slope)
                lk_store_f32((char *)p->slope + offset, other, dtype, 1, count);
        }
    }
}

static bool multiply_with_onednn(const lk_product *p, lk_fault *fault) {
    product_plan plan = {0};
    bool ready = !prepare(&plan, p);
    *fault = ready ? execute(&plan) : NULL;
    free_plan(&plan);
    if (ready && !*fault && (p->activation || (p->addend && p->addend != p->c.data)))
        lk_cpu_parallel(p->m, p->n, finish_rows, (void *)p);
    return ready;
}

bool lk_product_bf16(const lk_product *p, lk_fault *fault) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, inspect_cpu);
    bool large = (double)p->m * (double)p->n * (double)p->k >= LEAST_WORK && p->m > 1 && p->n > 1 &&
                 p->k > 1;
    bool may_use_onednn = large && !lk_cpu_order_is_fixed(); /* its sums follow the threads */
    if (engine && lk_tiles_take_bf16(p) && !(may_use_onednn && has_amx)) {
        *fault = lk_product_in_tiles(p);
        return true;
    }
    return engine && may_use_onednn && multiply_with_onednn(p, fault);
}
