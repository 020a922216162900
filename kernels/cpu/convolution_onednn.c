/* Convolution through oneDNN 2 or 3. Images stay channels-last; only the weights are reordered.
 * Each thread keeps the primitives that it has made. */
#include "kernels/cpu/convolution.h"

#include "kernels/cpu/onednn.h"
#include "kernels/cpu/order.h"

#include <omp.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define TRY(call)                                                                                  \
    do {                                                                                           \
        dnnl_status_t try_status = (call);                                                         \
        if (try_status != dnnl_success)                                                            \
            return try_status;                                                                     \
    } while (0)

/* The operands. PACKED is the weight, or its gradient, in the layout that the primitive chose. */
enum { X, WEIGHT, Y, BIAS, PACKED, SCRATCH, OPERANDS };

typedef struct {
    lk_convolution_key key;
    dnnl_primitive_t convolution, reorder; /* NULL if oneDNN cannot do it */
    dnnl_memory_t memory[OPERANDS];
    size_t packed_bytes, scratch_bytes;
} plan;

enum { MOST_PLANS = 512 };

typedef struct {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    uint64_t made;
    plan plan[MOST_PLANS]; /* the oldest is replaced */
} plan_cache;

/* What making a plan needs for a while. */
typedef struct {
    layout layout[PACKED + 1];
    dnnl_dims_t stride, gaps, padding;
    dnnl_primitive_attr_t attributes, reorder_attributes;
    dnnl_post_ops_t reorder_steps;
    dnnl_primitive_desc_t convolution, reorder;
} draft;

static dnnl_data_type_t type_of(const lk_view *view) {
    return view->dtype == LK_BF16 ? dnnl_bf16 : dnnl_f32;
}

static dnnl_status_t describe_operands(const lk_convolution_task *task, draft *d) {
    static const dnnl_format_tag_t channels_last[] = {dnnl_nwc, dnnl_nhwc, dnnl_ndhwc};
    static const dnnl_format_tag_t row_major[] = {dnnl_abc, dnnl_abcd, dnnl_abcde, dnnl_abcdef};
    const lk_window *window = &task->params->window;
    int groups = task->params->groups, grouped = groups > 1, axes = 0;
    dnnl_dims_t x = {task->rows, task->inputs}, y = {task->rows, task->outputs};
    dnnl_dims_t bias = {task->outputs}, weight = {groups};
    weight[grouped] = task->outputs / groups;
    weight[grouped + 1] = task->inputs / groups;
    for (int axis = 0; axis < LK_SPATIAL_AXES; axis++) {
        if (axis < LK_SPATIAL_AXES - 1 && window->in[axis] == 1 && window->padding[axis] == 0)
            continue;
        x[2 + axes] = window->in[axis];
        y[2 + axes] = window->out[axis];
        weight[grouped + 2 + axes] = window->size[axis];
        d->stride[axes] = window->stride[axis];
        d->gaps[axes] = window->dilation[axis] - 1;
        d->padding[axes++] = window->padding[axis];
    }
    dnnl_data_type_t type = type_of(task->x), weight_type = type_of(task->weight);
    int weight_axes = grouped + 2 + axes;
    TRY(describe_layout(&d->layout[X], 2 + axes, x, type, channels_last[axes - 1]));
    TRY(describe_layout(&d->layout[Y], 2 + axes, y, type, channels_last[axes - 1]));
    TRY(describe_layout(&d->layout[BIAS], 1, bias, type, dnnl_a));
    TRY(describe_layout(&d->layout[WEIGHT], weight_axes, weight, weight_type,
                        row_major[weight_axes - 3]));
    return describe_layout(&d->layout[PACKED], weight_axes, weight, weight_type,
                           dnnl_format_tag_any);
}

static dnnl_status_t choose_kernel(const lk_convolution_task *task, dnnl_engine_t engine,
                                   draft *d) {
    layout_handle x = HANDLE(d->layout[X]), weight = HANDLE(d->layout[PACKED]);
    layout_handle y = HANDLE(d->layout[Y]), bias = task->bias ? HANDLE(d->layout[BIAS]) : NULL;
    dnnl_alg_kind_t direct = dnnl_convolution_direct;
#define WINDOW d->stride, d->gaps, d->padding, d->padding
#if DNNL_VERSION_MAJOR >= 3
    if (task->pass == LK_CONVOLVE_FORWARD)
        return dnnl_convolution_forward_primitive_desc_create(
            &d->convolution, engine, dnnl_forward_training, direct, x, weight, bias, y, WINDOW,
            d->attributes);
    if (task->pass == LK_CONVOLVE_INPUT_GRAD)
        return dnnl_convolution_backward_data_primitive_desc_create(
            &d->convolution, engine, direct, x, weight, y, WINDOW, NULL, d->attributes);
    return dnnl_convolution_backward_weights_primitive_desc_create(
        &d->convolution, engine, direct, x, weight, NULL, y, WINDOW, NULL, d->attributes);
#else
    dnnl_convolution_desc_t op;
    if (task->pass == LK_CONVOLVE_FORWARD)
        TRY(dnnl_dilated_convolution_forward_desc_init(&op, dnnl_forward_training, direct, x,
                                                       weight, bias, y, WINDOW));
    else if (task->pass == LK_CONVOLVE_INPUT_GRAD)
        TRY(dnnl_dilated_convolution_backward_data_desc_init(&op, direct, x, weight, y, WINDOW));
    else
        TRY(dnnl_dilated_convolution_backward_weights_desc_init(&op, direct, x, weight, NULL, y,
                                                                WINDOW));
    return dnnl_primitive_desc_create(&d->convolution, &op, d->attributes, engine, NULL);
#endif
#undef WINDOW
}

/* Packs the weight, or adds the packed gradient to the caller's. */
static dnnl_status_t choose_reorder(bool adds, layout_handle packed, dnnl_engine_t engine,
                                    draft *d) {
    layout_handle plain = HANDLE(d->layout[WEIGHT]);
    TRY(dnnl_primitive_attr_create(&d->reorder_attributes));
    TRY(dnnl_post_ops_create(&d->reorder_steps));
    if (adds)
        TRY(append_sum(d->reorder_steps));
    TRY(dnnl_primitive_attr_set_post_ops(d->reorder_attributes, d->reorder_steps));
    return dnnl_reorder_primitive_desc_create(&d->reorder, adds ? packed : plain, engine,
                                              adds ? plain : packed, engine, d->reorder_attributes);
}

static dnnl_status_t build(const lk_convolution_task *task, dnnl_engine_t engine, draft *d,
                           plan *p) {
    bool weight_grad = task->pass == LK_CONVOLVE_WEIGHT_GRAD;
    TRY(describe_operands(task, d));
    TRY(dnnl_primitive_attr_create(&d->attributes));
    TRY(dnnl_primitive_attr_set_scratchpad_mode(d->attributes, dnnl_scratchpad_mode_user));
    TRY(choose_kernel(task, engine, d));
    layout_handle layouts[OPERANDS] = {
        [PACKED] = dnnl_primitive_desc_query_md(
            d->convolution, weight_grad ? dnnl_query_diff_weights_md : dnnl_query_weights_md, 0),
        [SCRATCH] = dnnl_primitive_desc_query_md(d->convolution, dnnl_query_scratchpad_md, 0)};
    for (int i = 0; i < OPERANDS; i++)
        TRY(dnnl_memory_create(&p->memory[i], i < PACKED ? HANDLE(d->layout[i]) : layouts[i],
                               engine, DNNL_MEMORY_NONE));
    p->packed_bytes = dnnl_memory_desc_get_size(layouts[PACKED]);
    p->scratch_bytes = dnnl_memory_desc_get_size(layouts[SCRATCH]);
    TRY(choose_reorder(weight_grad, layouts[PACKED], engine, d));
    TRY(dnnl_primitive_create(&p->reorder, d->reorder));
    return dnnl_primitive_create(&p->convolution, d->convolution);
}

static void clear_plan(plan *p) {
    dnnl_primitive_destroy(p->convolution);
    dnnl_primitive_destroy(p->reorder);
    for (int i = 0; i < OPERANDS; i++)
        dnnl_memory_destroy(p->memory[i]);
    *p = (plan){0};
}

static dnnl_status_t make_plan(const lk_convolution_task *task, dnnl_engine_t engine, plan *p) {
    draft d = {0};
    dnnl_status_t status = build(task, engine, &d, p);
    dnnl_primitive_desc_destroy(d.convolution);
    dnnl_primitive_desc_destroy(d.reorder);
    dnnl_primitive_attr_destroy(d.attributes);
    dnnl_primitive_attr_destroy(d.reorder_attributes);
    dnnl_post_ops_destroy(d.reorder_steps);
    for (int i = 0; i <= PACKED; i++)
        free_layout(d.layout[i]);
    return status;
}

static pthread_key_t cache_key;

static void free_cache(void *context) {
    plan_cache *cache = context;
    for (int i = 0; i < MOST_PLANS; i++)
        clear_plan(&cache->plan[i]);
    dnnl_stream_destroy(cache->stream);
    if (cache->engine)
        dnnl_engine_destroy(cache->engine);
    free(cache);
}

__attribute__((constructor)) static void make_cache_key(void) {
    pthread_key_create(&cache_key, free_cache);
}

static plan_cache *own_cache(void) {
    plan_cache *cache = pthread_getspecific(cache_key);
    if (cache || !(cache = calloc(1, sizeof *cache)))
        return cache;
    if (dnnl_engine_create(&cache->engine, dnnl_cpu, 0) != dnnl_success ||
        dnnl_stream_create(&cache->stream, cache->engine, dnnl_stream_default_flags) !=
            dnnl_success ||
        pthread_setspecific(cache_key, cache) != 0) {
        free_cache(cache);
        return NULL;
    }
    return cache;
}

/* NULL if memory ran out. */
static plan *find_plan(plan_cache *cache, const lk_convolution_task *task) {
    lk_convolution_key key = lk_convolution_key_of(task, lk_cpu_threads());
    for (uint64_t i = 0; i < cache->made && i < MOST_PLANS; i++)
        if (memcmp(&cache->plan[i].key, &key, sizeof key) == 0)
            return &cache->plan[i];
    plan *p = &cache->plan[cache->made++ % MOST_PLANS];
    clear_plan(p);
    if (make_plan(task, cache->engine, p) == dnnl_out_of_memory)
        return NULL;
    p->key = key;
    return p;
}

static dnnl_status_t execute(const plan *p, dnnl_stream_t stream, void *const data[OPERANDS]) {
    static const int roles[][3] = {
        [LK_CONVOLVE_FORWARD] = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST},
        [LK_CONVOLVE_INPUT_GRAD] = {DNNL_ARG_DIFF_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_DST},
        [LK_CONVOLVE_WEIGHT_GRAD] = {DNNL_ARG_SRC, DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_DST}};
    const int *role = roles[p->key.pass];
    bool weight_grad = p->key.pass == LK_CONVOLVE_WEIGHT_GRAD;
    for (int i = 0; i < OPERANDS; i++)
        TRY(dnnl_memory_set_data_handle(p->memory[i], data[i]));
    dnnl_exec_arg_t reorder[] = {{DNNL_ARG_FROM, p->memory[weight_grad ? PACKED : WEIGHT]},
                                 {DNNL_ARG_TO, p->memory[weight_grad ? WEIGHT : PACKED]}};
    dnnl_exec_arg_t arguments[] = {{role[X], p->memory[X]},
                                   {role[WEIGHT], p->memory[PACKED]},
                                   {role[Y], p->memory[Y]},
                                   {DNNL_ARG_SCRATCHPAD, p->memory[SCRATCH]},
                                   {DNNL_ARG_BIAS, p->memory[BIAS]}};
    lk_cpu_prepare_team();
    if (!weight_grad)
        TRY(dnnl_primitive_execute(p->reorder, stream, 2, reorder));
    TRY(dnnl_primitive_execute(p->convolution, stream, p->key.biased ? 5 : 4, arguments));
    if (weight_grad)
        TRY(dnnl_primitive_execute(p->reorder, stream, 2, reorder));
    return dnnl_stream_wait(stream);
}

static lk_fault convolve_whole(const lk_convolution_task *task, bool *done) {
    plan_cache *cache = own_cache();
    const plan *p = cache ? find_plan(cache, task) : NULL;
    if (!p)
        return "out of host memory for oneDNN's convolution";
    if (!p->convolution)
        return NULL;
    void *data[OPERANDS] = {[X] = lk_address(task->x),
                            [WEIGHT] = lk_address(task->weight),
                            [Y] = lk_address(task->y),
                            [BIAS] = task->bias ? lk_address(task->bias) : NULL,
                            [PACKED] = lk_cpu_scratch(LK_SCRATCH_SHARED, p->packed_bytes),
                            [SCRATCH] = lk_cpu_scratch(LK_SCRATCH_THREAD, p->scratch_bytes)};
    if (!data[PACKED] || !data[SCRATCH])
        return LK_NO_SCRATCH;
    dnnl_status_t status = execute(p, cache->stream, data);
    *done = true;
    return status == dnnl_success ? NULL : lk_faultf("oneDNN failed with status %d", (int)status);
}

/* oneDNN's order of adding follows its thread count. For a fixed order, the rows are cut into parts
 * by their size alone, and each part gets one thread. */
enum { LEAST_PART_PLACES = 256, MOST_PARTS = 32, MOST_PARTIAL_BYTES = 128 << 20 };

typedef struct {
    const lk_convolution_task *task;
    int64_t parts, weights;
    float *partials; /* [parts, weights], for the weight's gradient; otherwise NULL */
    _Atomic bool declined, failed;
} parted_job;

static lk_view rows_of(const lk_view *images, int64_t all, int64_t first, int64_t count) {
    lk_view part = *images;
    part.offset += (size_t)(lk_view_count(images) / all * first) * lk_element_size(part.dtype);
    part.shape[0] = count;
    return part;
}

static void convolve_parts(void *context, int64_t begin, int64_t end) {
    parted_job *job = context;
    const lk_convolution_task *whole = job->task;
    int threads = omp_get_max_threads();
    omp_set_num_threads(1);
    for (int64_t part = begin; part < end; part++) {
        int64_t first = whole->rows * part / job->parts;
        lk_convolution_task task = *whole;
        task.rows = whole->rows * (part + 1) / job->parts - first;
        lk_view x = rows_of(whole->x, whole->rows, first, task.rows), weight = *whole->weight;
        lk_view y = rows_of(whole->y, whole->rows, first, task.rows);
        if (job->partials) {
            weight.buffer = memset(job->partials + part * job->weights, 0,
                                   (size_t)job->weights * sizeof(float));
            weight.offset = 0;
        }
        task.x = &x, task.y = &y, task.weight = &weight;
        bool done = false;
        if (convolve_whole(&task, &done))
            job->failed = true;
        else if (!done)
            job->declined = true;
    }
    omp_set_num_threads(threads);
}

static void add_partials(void *context, int64_t begin, int64_t end) {
    const parted_job *job = context;
    float *total = lk_address(job->task->weight);
    for (int64_t part = 0; part < job->parts; part++)
        for (int64_t i = begin; i < end; i++)
            total[i] += job->partials[part * job->weights + i];
}

lk_fault lk_onednn_convolve(const lk_convolution_task *task, bool *done) {
    if (!lk_cpu_order_is_fixed() || task->rows == 0)
        return convolve_whole(task, done);
    parted_job job = {.task = task, .weights = lk_view_count(task->weight)};
    int64_t places = task->rows * lk_volume(task->params->window.out);
    int64_t most = lk_least(lk_least(places / LEAST_PART_PLACES, task->rows), MOST_PARTS);
    bool sums = task->pass == LK_CONVOLVE_WEIGHT_GRAD;
    if (sums)
        most = task->weight->dtype != LK_F32
                   ? 1
                   : lk_least(most, MOST_PARTIAL_BYTES / (int)sizeof(float) / job.weights);
    job.parts = lk_cpu_parts(most);
    size_t partial_bytes = (size_t)(job.parts * job.weights) * sizeof(float);
    if (sums && job.parts > 1 &&
        !(job.partials = lk_cpu_scratch(LK_SCRATCH_PRODUCT, partial_bytes)))
        return LK_NO_SCRATCH;
    lk_cpu_parallel(job.parts, places / job.parts * job.weights, convolve_parts, &job);
    if (job.failed)
        return "oneDNN failed in a convolution, or had too little memory for it";
    *done = !job.declined;
    if (*done && job.partials)
        lk_cpu_parallel(job.weights, job.parts, add_partials, &job);
    return NULL;
}
