/* Turns a call's lengths, documents and offset into what the tiers read. */

/* A sample's length or offset. One that is out of range is reported, and then stands for `absent`.
 */
LK_FUNCTION int64_t position_in(array positions, int64_t at, int64_t keys, int64_t absent,
                                array faults, bool reports) {
    int64_t value = given(positions) ? load_index(positions, at) : absent;
    if (value >= 0 && value <= keys)
        return value;
    if (reports)
        report_index(faults, LK_GPU_BAD_POSITION, value, keys);
    return absent;
}

/* spans [batch, queries, 2]: see span_of in attention.inc. */
KERNEL(attention_spans, lk_attention_limits_args) {
    ARRAYS(spans, faults, lengths, documents, offset);
    FOR_EACH (i, p.batch * p.queries) {
        int64_t sample = i / p.queries, query = i % p.queries, begin = 0;
        int64_t end =
            position_in(lengths, sample * p.lengths_stride, p.keys, p.keys, faults, query == 0);
        int64_t position =
            query + position_in(offset, sample * p.offset_stride, p.keys, 0, faults, query == 0);
        if (p.causal)
            end = LK_LEAST(end, position + 1);
        if (given(documents) && position >= p.keys) {
            begin = p.keys;
        } else if (given(documents)) {
            int64_t row = sample * p.documents_stride, step = p.documents_step, past = position + 1;
            int64_t own = load_index(documents, row + position * step);
            begin = position;
            while (begin > 0 && load_index(documents, row + (begin - 1) * step) == own)
                begin--;
            while (past < end && load_index(documents, row + past * step) == own)
                past++;
            end = LK_LEAST(end, past);
        }
        AS(int32_t, spans)[2 * i] = (int32_t)begin;
        AS(int32_t, spans)[2 * i + 1] = (int32_t)end;
    }
}

/* checked [2, batch]: each sample's number of queries, and of keys but at least 1. */
KERNEL(attention_lengths, lk_attention_limits_args) {
    ARRAYS(checked, faults, lengths);
    FOR_EACH (sample, p.batch) {
        int64_t keys =
            position_in(lengths, sample * p.lengths_stride, p.keys, p.keys, faults, true);
        AS(int32_t, checked)[sample] = (int32_t)p.queries;
        AS(int32_t, checked)[p.batch + sample] = (int32_t)(keys > 0 ? keys : 1);
    }
}

LK_FUNCTION void clear_row(array x, lk_attention_strides strides, int64_t sample, int64_t position,
                           int64_t head, int64_t size) {
    int64_t start = sample * strides.sample + position * strides.position + head * strides.head;
    pack zeros = {{0}};
    for (int64_t i = 0; given(x) && i < size; i += LK_PACK)
        store_pack(x, start + i, size - i, zeros);
}

/* Writes the results of the queries that see no key, and of the keys past a length. */
KERNEL(attention_clear_unseen, lk_attention_unseen_args) {
    ARRAYS(out, log_sum, dq, dk, dv, lengths);
    lk_attention_args a = p.call;
    FOR_EACH (i, a.batch * p.positions * a.heads) {
        int64_t head = i % a.heads, at = i / a.heads % p.positions;
        int64_t sample = i / a.heads / p.positions;
        int64_t length = load_index(lengths, sample * p.lengths_stride);
        if (length == 0 && at < a.queries) {
            clear_row(out, a.out, sample, at, head, a.value_size);
            clear_row(dq, a.dq, sample, at, head, a.size);
            if (given(log_sum))
                store(log_sum, (sample * a.heads + head) * a.queries + at, -INFINITY);
        }
        if (at >= length && at < a.keys && head < a.key_heads) {
            clear_row(dk, a.dk, sample, at, head, a.size);
            clear_row(dv, a.dv, sample, at, head, a.value_size);
        }
    }
}

LK_FUNCTION void store_index(array x, int64_t i, int64_t value) {
    if (x.dtype == LK_GPU_I32)
        AS(int32_t, x)[i] = (int32_t)value;
    else if (given(x))
        AS(int64_t, x)[i] = value;
}

/* Fills a trial's contiguous inputs so that each hides something, and every query sees a key. */
KERNEL(attention_trial, lk_attention_limits_args) {
    ARRAYS(lengths, documents, offset);
    FOR_EACH (i, p.batch * p.keys) {
        int64_t sample = i / p.keys, key = i % p.keys;
        store_index(documents, i, (key > p.keys / 4 + sample) + (key > p.keys / 2));
        if (key == 0) {
            store_index(lengths, sample, p.keys - 1 - sample * p.keys / 8);
            store_index(offset, sample, (1 + sample) * p.keys / 16);
        }
    }
}
