/* Attention, one key head of one sample (a "unit") at a time, and within it one panel of queries
 * at a time. The heads that share the key head take neighbouring lanes of a panel.
 *
 * A panel's scores lie [key, lane], so its softmax runs down whole vectors. They never leave the
 * cache, and keys that are hidden from the whole panel are skipped. A head's rows may be far apart
 * and would crowd a few cache sets, so each thread first gathers them, widened and padded with
 * zeros to whole tiles. */
#include "kernels/calls/attention.h"
#include "kernels/cpu/vector.h"
#include "kernels/math/philox.h"

enum {
    TILE_ROWS = 4, /* a product's result is built in registers, TILE_ROWS by PANEL at a time */
    PANEL = 2 * LK_LANES,            /* also the queries taken together */
    MOST_VECTORS = LK_REGISTERS / 8, /* across a tile, where the result is that wide */
    KEY_BLOCK = 64,                  /* keys whose rows stay in the first-level cache */
};

/* Keys from `begin` up to `end`. Neither falls from one query to the next. */
typedef struct {
    int32_t begin, end;
} key_span;

typedef struct {
    const lk_attention_params *params;
    lk_attention_views views;
    int64_t queries, keys, heads, key_heads, group;
    int64_t size, value_size, padded_size, padded_value_size;
    const key_span *spans; /* [batch, queries]: what each query sees, but for the additive mask */
    int64_t spans_stride;  /* 0 if all samples are alike */
    int64_t parts;         /* the threads that share one unit's panels */
    lk_random_key key;
    _Atomic bool failed;
} attention_job;

typedef struct {
    int64_t sample, key_head;
    const key_span *spans;
    key_span seen; /* by any query */
} attention_unit;

typedef struct {
    int64_t sample;
    int lanes; /* the others are padding, and see nothing */
    int32_t query[PANEL], head[PANEL], begin[PANEL], end[PANEL];
    key_span visited; /* whole tiles that hold what any lane sees */
    key_span common;  /* what all lanes see */
} query_panel;

static int64_t round_up(int64_t count, int64_t unit) {
    return (count + unit - 1) / unit * unit;
}

static key_span whole_tiles(key_span span) {
    if (span.begin >= span.end)
        return (key_span){0, 0};
    return (key_span){span.begin / TILE_ROWS * TILE_ROWS, (int32_t)round_up(span.end, TILE_ROWS)};
}

/* A sample's length or offset, if the call has them. */
static lk_fault read_position(const lk_view *view, int64_t sample, int64_t keys, int64_t *value) {
    if (view->buffer)
        *value = lk_index_at(view, sample * view->stride[0]);
    if (*value >= 0 && *value <= keys)
        return NULL;
    return lk_faultf("the length or offset %lld is out of range for %lld keys", (long long)*value,
                     (long long)keys);
}

/* The document after the one that ends at `begin`. */
static key_span next_document(const attention_job *job, int64_t sample, int32_t begin) {
    const lk_view *documents = &job->views.documents;
    int64_t row = sample * documents->stride[0], step = documents->stride[1];
    key_span document = {begin, begin};
    while (document.end < job->keys && lk_index_at(documents, row + document.end * step) ==
                                           lk_index_at(documents, row + begin * step))
        document.end++;
    return document;
}

static lk_fault find_spans(const attention_job *job, int64_t sample, key_span *spans) {
    int64_t length = job->keys, offset = 0;
    lk_fault fault = read_position(&job->views.lengths, sample, job->keys, &length);
    if (fault || (fault = read_position(&job->views.offset, sample, job->keys, &offset)))
        return fault;
    bool divided = job->views.documents.buffer;
    key_span document = {0, divided ? 0 : (int32_t)job->keys};
    for (int64_t query = 0; query < job->queries; query++) {
        int64_t position = offset + query;
        while (divided && position >= document.end && document.begin < job->keys)
            document = next_document(job, sample, document.end);
        int64_t end = lk_least(document.end, job->params->causal ? position + 1 : job->keys);
        spans[query] = (key_span){document.begin, (int32_t)lk_least(end, length)};
    }
    return NULL;
}

static lk_fault describe_job(const lk_call *call, attention_job *job) {
    *job =
        (attention_job){.params = call->params, .views = lk_attention_views_of(call), .parts = 1};
    const lk_attention_views *views = &job->views;
    job->queries = views->q.shape[1], job->keys = views->k.shape[1];
    job->heads = views->q.shape[2], job->key_heads = views->k.shape[2];
    job->group = job->heads / job->key_heads;
    job->size = views->q.shape[3], job->padded_size = round_up(job->size, PANEL);
    job->value_size = views->v.shape[3], job->padded_value_size = round_up(job->value_size, PANEL);
    job->key = job->params->dropout.key;
    const uint64_t *more = lk_address(&views->key);
    if (more)
        job->key = (lk_random_key){job->key.seed + more[0], job->key.step + more[1],
                                   job->key.draw + more[2], job->key.first_row + more[3]};

    bool alike = !views->lengths.buffer && !views->documents.buffer && !views->offset.buffer;
    int64_t samples = alike ? 1 : views->q.shape[0];
    key_span *spans = lk_cpu_scratch(LK_SCRATCH_SHARED, samples * job->queries * sizeof *spans);
    lk_fault fault = spans ? NULL : LK_NO_SCRATCH;
    for (int64_t sample = 0; !fault && sample < samples; sample++)
        fault = find_spans(job, sample, spans + sample * job->queries);
    job->spans = spans;
    job->spans_stride = alike ? 0 : job->queries;
    return fault;
}

static attention_unit unit_at(const attention_job *job, int64_t index) {
    int64_t sample = index / job->key_heads;
    const key_span *spans = job->spans + sample * job->spans_stride;
    return (attention_unit){
        sample, index % job->key_heads, spans, {spans[0].begin, spans[job->queries - 1].end}};
}

/* A unit has queries * group rows, and a panel takes PANEL of them from `first` on. */
static void describe_panel(const attention_job *job, const attention_unit *unit, int64_t first,
                           query_panel *panel) {
    panel->sample = unit->sample;
    panel->lanes = (int)lk_least(PANEL, job->queries * job->group - first);
    int64_t query = first / job->group, member = first % job->group;
    for (int lane = 0; lane < panel->lanes; lane++) {
        panel->query[lane] = (int32_t)query;
        panel->head[lane] = (int32_t)(unit->key_head * job->group + member);
        panel->begin[lane] = unit->spans[query].begin;
        panel->end[lane] = unit->spans[query].end;
        if (++member == job->group)
            member = 0, query++;
    }
    for (int lane = panel->lanes; lane < PANEL; lane++)
        panel->begin[lane] = panel->end[lane] = 0;
    int last = panel->lanes - 1;
    panel->visited = whole_tiles((key_span){panel->begin[0], panel->end[last]});
    panel->common = (key_span){panel->begin[last], last == PANEL - 1 ? panel->end[0] : 0};
}

/* In an array shaped as q or k. */
static char *row_at(const lk_view *view, int64_t sample, int64_t position, int64_t head) {
    const int64_t *stride = view->stride;
    return lk_address_at(view, sample * stride[0] + position * stride[1] + head * stride[2]);
}

/* A lane's place in [batch, heads, queries]. */
static int64_t lane_index(const attention_job *job, const query_panel *panel, int lane) {
    return (panel->sample * job->heads + panel->head[lane]) * job->queries + panel->query[lane];
}

/* The rows of the unit after this one. The products prefetch them, a few at a time. */
typedef struct {
    struct rows_ahead {
        const char *next;
        int64_t stride, bytes, left;
    } array[8];
    int arrays_left;
} lookahead;

static void look_at_rows(lookahead *ahead, const lk_view *view, int64_t sample, int64_t head,
                         key_span positions) {
    if (!view->buffer || positions.begin >= positions.end)
        return;
    int64_t element = (int64_t)lk_element_size(view->dtype);
    ahead->array[ahead->arrays_left++] =
        (struct rows_ahead){row_at(view, sample, positions.begin, head), view->stride[1] * element,
                            view->shape[3] * element, positions.end - positions.begin};
}

static void look_at_unit(const attention_job *job, int64_t index, lookahead *ahead) {
    const lk_attention_views *views = &job->views;
    const lk_view *per_query[] = {&views->dq, &views->dout, &views->out, &views->q};
    const lk_view *per_key[] = {&views->dk, &views->dv, &views->v, &views->k};
    attention_unit unit = unit_at(job, index);
    ahead->arrays_left = 0;
    for (int i = 0; i < 4; i++) {
        look_at_rows(ahead, per_query[i], unit.sample, unit.key_head * job->group,
                     (key_span){0, (int32_t)job->queries});
        look_at_rows(ahead, per_key[i], unit.sample, unit.key_head, unit.seen);
    }
}

static void prefetch_rows(lookahead *ahead) {
    if (ahead->arrays_left == 0)
        return;
    struct rows_ahead *rows = &ahead->array[ahead->arrays_left - 1];
    for (int i = 0; i < TILE_ROWS; i++) {
        for (int64_t byte = 0; byte < rows->bytes; byte += 64)
            __builtin_prefetch(rows->next + byte, 0, 2);
        if (--rows->left == 0) {
            ahead->arrays_left--;
            return;
        }
        rows->next += rows->stride;
    }
}

/* Fills kept [keys, PANEL] with whether dropout keeps each weight. */
static void draw_dropout(const attention_job *job, const query_panel *panel, int64_t first_key,
                         int64_t keys, uint8_t *kept) {
    const lk_random_key *key = &job->key;
    double threshold = job->params->dropout.rate * 0x1p32;
    if (panel->lanes < PANEL)
        memset(kept, 0, keys * PANEL);
    for (int lane = 0; lane < panel->lanes; lane++) {
        uint64_t index = key->first_row * job->params->dropout.row_size +
                         lane_index(job, panel, lane) * job->keys + first_key;
        philox4x32_ctr_t words = {{0}};
        for (int64_t i = 0; i < keys; i++, index++) {
            if (i == 0 || index % 4 == 0)
                words = lk_random_block(key->seed, key->step, key->draw, index / 4);
            kept[i * PANEL + lane] = words.v[index % 4] >= threshold;
        }
    }
}

/* See `product` in attention.inc, whose innermost loops this is for float32. The tile is TILE_ROWS
 * by `vectors`, a constant. */
LK_INLINE void vector_tile(int vectors, float *c, int64_t c_row, const float *a, int64_t a_row,
                           int64_t a_step, const float *b, int64_t b_row, int64_t depth,
                           bool accumulate) {
    lk_vector sum[TILE_ROWS * MOST_VECTORS];
    LK_UNROLLED
    for (int i = 0; i < TILE_ROWS * vectors; i++)
        sum[i] =
            accumulate ? ((lk_vector *)(c + i / vectors * c_row))[i % vectors] : (lk_vector){0};
#pragma GCC unroll 4 /* or counting takes a fifth of the instructions */
    for (int64_t k = 0; k < depth; k++, a += a_step, b += b_row) {
        LK_UNROLLED
        for (int i = 0; i < TILE_ROWS * vectors; i++)
            sum[i] += a[i / vectors * a_row] * ((const lk_vector *)b)[i % vectors];
    }
    LK_UNROLLED
    for (int i = 0; i < TILE_ROWS * vectors; i++)
        ((lk_vector *)(c + i / vectors * c_row))[i % vectors] = sum[i];
}

#define LK_TEMPLATE "kernels/cpu/attention.inc"
#include "kernels/cpu/each_type.h"

static lk_fault for_each_part(attention_job *job, lk_cpu_body *body) {
    int64_t work = round_up(job->queries * job->group, PANEL) * job->keys * job->size / 8;
    lk_cpu_parallel(job->views.q.shape[0] * job->key_heads * job->parts, work / job->parts, body,
                    job);
    return job->failed ? LK_NO_SCRATCH : NULL;
}

LK_EXPORT lk_fault lk_kernel_attention(const lk_call *call) {
    attention_job job;
    lk_fault fault = describe_job(call, &job);
    if (fault)
        return fault;
    int64_t units = job.views.q.shape[0] * job.key_heads;
    int64_t panels = round_up(job.queries * job.group, PANEL) / PANEL;
    if (units < lk_cpu_threads())
        job.parts = lk_least(lk_cpu_threads() / units, panels);
    return for_each_part(&job, LK_FOR_FLOAT(job.views.q.dtype, forward_parts));
}

LK_EXPORT lk_fault lk_kernel_attention_grad(const lk_call *call) {
    attention_job job;
    lk_fault fault = describe_job(call, &job);
    return fault ? fault : for_each_part(&job, LK_FOR_FLOAT(job.views.q.dtype, backward_units));
}
