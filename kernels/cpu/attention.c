/* Attention, one head of one sample at a time, and within it one panel of queries at a time.
 *
 * A panel's scores lie [key, query], so its softmax runs down whole vectors. They never leave the
 * cache, and keys that the causal mask hides from the whole panel are skipped. A head's rows are
 * far apart in qkv and would crowd a few cache sets, so each thread first gathers them, widened
 * and padded with zeros to whole tiles. */
#include "kernels/calls/transformer.h"
#include "kernels/cpu/vector.h"
#include "kernels/math/philox.h"

enum {
    TILE_ROWS = 4, /* a product's result is built in registers, TILE_ROWS by PANEL at a time */
    PANEL = 2 * LK_LANES, /* also the queries taken together */
    KEY_BLOCK = 64,       /* keys whose rows stay in the first-level cache */
};

enum { QUERY, KEY, VALUE };

typedef struct {
    const lk_attention_params *params;
    const lk_view *qkv, *out, *log_sum, *dqkv, *dout;
    int64_t time, heads, size, padded_time, padded_size;
    lk_random_key key;
    _Atomic bool failed;
} attention_job;

static int64_t whole_panels(int64_t count) {
    return (count + PANEL - 1) / PANEL * PANEL;
}

static attention_job job_for(const lk_call *call, const lk_view *qkv, const lk_view *key) {
    attention_job job = {.params = call->params, .qkv = qkv};
    job.time = qkv->shape[1];
    job.heads = qkv->shape[3];
    job.size = qkv->shape[4];
    job.padded_time = whole_panels(job.time);
    job.padded_size = whole_panels(job.size);
    job.key = job.params->dropout.key;
    const uint64_t *more = lk_address(key);
    if (more)
        job.key = (lk_random_key){job.key.seed + more[0], job.key.step + more[1],
                                  job.key.draw + more[2], job.key.first_row + more[3]};
    return job;
}

/* One position of one head in an array shaped as qkv or, with `part` 0, as out. Heads are numbered
 * across the batch. */
static void *head_row(const attention_job *job, const lk_view *view, int part, int64_t head,
                      int64_t position) {
    int64_t parts = view->ndim == 5 ? 3 : 1, row = head / job->heads * job->time + position;
    int64_t offset = ((row * parts + part) * job->heads + head % job->heads) * job->size;
    return (char *)lk_address(view) + offset * lk_element_size(view->dtype);
}

/* The rows of the head after this one. The products prefetch them, a few at a time. */
typedef struct {
    const char *first[8];
    int64_t stride[8], row_bytes, time;
    int arrays_left;
    int64_t position;
} lookahead;

static lookahead look_at_head(const attention_job *job, int64_t head, int64_t end) {
    lookahead ahead = {.row_bytes = job->size * (int64_t)lk_element_size(job->qkv->dtype),
                       .time = job->time};
    const lk_view *views[] = {job->dqkv, job->dout, job->out, job->qkv};
    for (size_t i = 0; head < end && i < sizeof views / sizeof *views; i++) {
        for (int part = 0; views[i] && part < (views[i]->ndim == 5 ? 3 : 1); part++) {
            ahead.first[ahead.arrays_left] = head_row(job, views[i], part, head, 0);
            ahead.stride[ahead.arrays_left++] =
                views[i]->stride[1] * (int64_t)lk_element_size(views[i]->dtype);
        }
    }
    return ahead;
}

static void prefetch_rows(lookahead *ahead) {
    for (int i = 0; i < TILE_ROWS && ahead->arrays_left > 0; i++) {
        int array = ahead->arrays_left - 1;
        const char *row = ahead->first[array] + ahead->position * ahead->stride[array];
        for (int64_t byte = 0; byte < ahead->row_bytes; byte += 64)
            __builtin_prefetch(row + byte, 0, 2);
        if (++ahead->position == ahead->time) {
            ahead->position = 0;
            ahead->arrays_left--;
        }
    }
}

/* The keys to visit for the panel that begins at query `first`; a multiple of PANEL. */
static int64_t visible_keys(const attention_job *job, int64_t first) {
    return job->params->causal ? first + PANEL : job->padded_time;
}

/* Fills kept [keys, PANEL] with whether dropout keeps each weight. */
static void draw_dropout(const attention_job *job, int64_t head, int64_t first_query,
                         int64_t first_key, int64_t keys, uint8_t *kept) {
    const lk_random_key *key = &job->key;
    double threshold = job->params->dropout.rate * 0x1p32;
    for (int query = 0; query < PANEL; query++) {
        uint64_t index = key->first_row * job->params->dropout.row_size +
                         (head * job->time + first_query + query) * job->time + first_key;
        philox4x32_ctr_t words = {{0}};
        for (int64_t i = 0; i < keys; i++, index++) {
            if (i == 0 || index % 4 == 0)
                words = lk_random_block(key->seed, key->step, key->draw, index / 4);
            kept[i * PANEL + query] = words.v[index % 4] >= threshold;
        }
    }
}

/* See `product` in attention.inc, whose innermost loops this is for float32. */
static inline __attribute__((always_inline)) void vector_tile(float *c, int64_t c_row,
                                                              const float *a, int64_t a_row,
                                                              int64_t a_step, const float *b,
                                                              int64_t b_row, int64_t depth,
                                                              bool accumulate) {
    lk_vector sum[TILE_ROWS][2];
    LK_UNROLLED
    for (int i = 0; i < TILE_ROWS; i++) {
        sum[i][0] = accumulate ? ((lk_vector *)(c + i * c_row))[0] : (lk_vector){0};
        sum[i][1] = accumulate ? ((lk_vector *)(c + i * c_row))[1] : (lk_vector){0};
    }
    for (int64_t k = 0; k < depth; k++) {
        const lk_vector *terms = (const lk_vector *)(b + k * b_row);
        LK_UNROLLED
        for (int i = 0; i < TILE_ROWS; i++) {
            sum[i][0] += a[i * a_row + k * a_step] * terms[0];
            sum[i][1] += a[i * a_row + k * a_step] * terms[1];
        }
    }
    LK_UNROLLED
    for (int i = 0; i < TILE_ROWS; i++) {
        ((lk_vector *)(c + i * c_row))[0] = sum[i][0];
        ((lk_vector *)(c + i * c_row))[1] = sum[i][1];
    }
}

#define LK_TEMPLATE "kernels/cpu/attention.inc"
#include "kernels/cpu/each_type.h"

static lk_fault for_each_head(attention_job *job, lk_cpu_body *body) {
    lk_cpu_parallel(job->qkv->shape[0] * job->heads, job->time * job->time * job->size / 8, body,
                    job);
    return job->failed ? LK_NO_SCRATCH : NULL;
}

LK_EXPORT lk_fault lk_kernel_attention(const lk_call *call) {
    attention_job job = job_for(call, &call->arg[2], &call->arg[3]);
    job.out = &call->arg[0];
    job.log_sum = &call->arg[1];
    return for_each_head(&job, LK_FOR_FLOAT(job.qkv->dtype, forward_heads));
}

LK_EXPORT lk_fault lk_kernel_attention_grad(const lk_call *call) {
    attention_job job = job_for(call, &call->arg[1], &call->arg[2]);
    job.dqkv = &call->arg[0];
    job.out = &call->arg[3];
    job.log_sum = &call->arg[4];
    job.dout = &call->arg[5];
    return for_each_head(&job, LK_FOR_FLOAT(job.qkv->dtype, backward_heads));
}
