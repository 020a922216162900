/* Device code that the tiers of attention share: which pairs are hidden or dropped. */

/* Keys from `begin` up to `end`. Neither falls from one query to the next. */
typedef struct {
    int32_t begin, end;
} key_span;

/* What a query sees, but for the additive mask. Without `spans`, only `causal` hides anything. */
LK_FUNCTION key_span span_of(lk_attention_args p, array spans, int64_t sample, int64_t query) {
    key_span seen = {0, (int32_t)(p.causal ? LK_LEAST(query + 1, p.keys) : p.keys)};
    if (given(spans)) {
        seen.begin = AS(int32_t, spans)[2 * (sample * p.queries + query)];
        seen.end = AS(int32_t, spans)[2 * (sample * p.queries + query) + 1];
    }
    return seen;
}

LK_FUNCTION int64_t row_start(lk_attention_strides strides, int64_t sample, int64_t position,
                              int64_t head) {
    return sample * strides.sample + position * strides.position + head * strides.head;
}

/* One query of one head. */
typedef struct {
    key_span seen;
    int64_t index;    /* in [batch, heads, queries] */
    int64_t mask_row; /* where its part of the mask begins */
} query_row;

/* One past the last query sees nothing, and has the last one's index. */
LK_FUNCTION query_row query_row_of(lk_attention_args p, array spans, int64_t sample, int64_t head,
                                   int64_t query) {
    int64_t present = LK_LEAST(query, p.queries - 1);
    query_row row = {span_of(p, spans, sample, present),
                     (sample * p.heads + head) * p.queries + present,
                     row_start(p.mask, sample, present, head)};
    if (query > present)
        row.seen.end = 0;
    return row;
}

/* The score for a dot product; -infinity if the pair is hidden, whatever `dot` is. */
LK_FUNCTION real score_of(lk_attention_args p, array mask, query_row row, int64_t key, real dot) {
    if (key < row.seen.begin || key >= row.seen.end)
        return -INFINITY;
    real added = given(mask) ? load(mask, row.mask_row + key * p.mask_step) : 0;
    return added == -INFINITY ? added : dot * real_of(p.scale) + added;
}

/* Bit i says whether dropout keeps the weight of key + i, for i below `count`, at most 28. */
LK_FUNCTION uint32_t draw_kept(lk_attention_args p, array more, query_row row, int64_t key,
                               int count) {
    if (p.threshold == 0 || key >= row.seen.end)
        return 0xffffffffu;
    if (given(more)) {
        p.seed += AS(uint64_t, more)[0], p.step += AS(uint64_t, more)[1];
        p.draw += AS(uint64_t, more)[2], p.first_row += AS(uint64_t, more)[3];
    }
    uint64_t start = p.first_row * p.row_size + row.index * p.keys + key;
    uint32_t bits = 0; /* of the blocks of four words that the keys touch */
    NO_UNROLL for (int block = 0; 4 * block < (int)(start % 4) + count; block++) {
        philox4x32_ctr_t words = lk_random_block(p.seed, p.step, p.draw, start / 4 + block);
        UNROLL for (int word = 0; word < 4; word++) bits |= (uint32_t)(words.v[word] >= p.threshold)
                                                            << (4 * block + word);
    }
    return bits >> start % 4;
}

/* What to subtract from scores before exp. It keeps a query that sees nothing from making NaN. */
LK_FUNCTION real finite_base(real greatest) {
    return greatest == -INFINITY ? 0 : greatest;
}
