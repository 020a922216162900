/* What goes before, between and after attention's batched products.
 *
 * A product cannot pass over a hidden pair, and 0 times NaN is NaN. So packing replaces whatever is
 * not finite by 0 and marks its row, and the softmax gives NaN to just the pairs that see a mark.
 */
#include "kernels/gpu/attention.inc"

/* Where a row of a slab's dense array lies in the call's own. */
typedef struct {
    int64_t sample, position, head;
    bool exists; /* it is no padding */
} row_place;

LK_FUNCTION row_place place_of_row(lk_attention_slab_args p, int64_t unit, int64_t row,
                                   bool is_key) {
    int64_t group = is_key ? 1 : p.call.group, whole = p.first_unit + unit;
    row_place place = {whole / p.call.key_heads, row / group,
                       whole % p.call.key_heads * group + row % group, false};
    place.exists = unit < p.units && place.position < (is_key ? p.call.keys : p.call.queries);
    return place;
}

LK_FUNCTION int64_t start_in(lk_attention_strides strides, row_place place) {
    return row_start(strides, place.sample, place.position, place.head);
}

/* Where one of a unit's rows begins in the dense array: as a row of q or k, and of out or v. */
typedef struct {
    int64_t narrow, value;
} dense_starts;

LK_FUNCTION dense_starts dense_starts_of(lk_attention_slab_args p, int64_t unit, int64_t row,
                                         bool is_key) {
    int64_t values = p.units * (p.rows + p.keys) * p.size;
    int64_t index = unit * (is_key ? p.keys : p.rows) + row;
    dense_starts starts = {(index + (is_key ? p.units * p.rows : 0)) * p.size,
                           values + (index + (is_key ? 0 : p.units * p.keys)) * p.value_size};
    return starts;
}

/* Copies a team's row, of which `size` elements exist. Returns this thread's mark: 0 or NaN. */
LK_FUNCTION real pack_row(array dense, int64_t to, int64_t padded, array x, int64_t from,
                          int64_t size, int team) {
    real mark = 0;
    FOR_TEAM_PACKS (i, padded, team) {
        pack values = load_pack(x, from + i, size - i);
        FOR_LANES (lane) {
            real own = values.v[lane] * 0;
            values.v[lane] = own == 0 ? values.v[lane] : 0;
            mark += own;
        }
        store_pack(dense, to + i, padded - i, values);
    }
    return mark;
}

/* Packs q, k, v and, for backward, dout. notes [units, rows + keys] gets each row's mark, and for
 * backward a query's has out . dout added: its weighted mean of its weights' gradient. */
KERNEL(attention_pack, lk_attention_slab_args) {
    ARRAYS(dense, notes, q, k, v, out, dout);
    SHARED real shared[LK_BLOCK];
    int64_t item = TEAM_INDEX(p.team), unit = item / (p.rows + p.keys),
            row = item % (p.rows + p.keys);
    bool is_key = row >= p.rows, in_slab = unit < p.units;
    row -= is_key ? p.rows : 0;
    row_place place = place_of_row(p, unit, row, is_key);
    dense_starts to = dense_starts_of(p, unit, row, is_key);
    int64_t size = place.exists ? p.call.size : 0,
            value_size = place.exists ? p.call.value_size : 0;
    real note = pack_row(dense, to.narrow, in_slab ? p.size : 0, is_key ? k : q,
                         start_in(is_key ? p.call.k : p.call.q, place), size, p.team);
    note += pack_row(dense, to.value, in_slab && (is_key || given(dout)) ? p.value_size : 0,
                     is_key ? v : dout, start_in(is_key ? p.call.v : p.call.dout, place),
                     value_size, p.team);
    FOR_TEAM_PACKS (i, is_key || !given(dout) ? 0 : value_size, p.team) {
        pack a = load_pack(out, start_in(p.call.out, place) + i, value_size - i);
        pack b = load_pack(dout, start_in(p.call.dout, place) + i, value_size - i);
        FOR_LANES (lane)
            note += a.v[lane] * b.v[lane];
    }
    note = team_sum(shared, note, p.team);
    if (in_slab && TEAM_MEMBER(p.team) == 0)
        store(notes, item, note);
}

/* Of the dense row only the first `present` elements exist; the others stand for zeros. */
LK_FUNCTION void unpack_row(array x, int64_t to, int64_t size, array dense, int64_t from,
                            int64_t present, real factor, int team) {
    FOR_TEAM_PACKS (i, size, team) {
        pack values = load_pack(dense, from + i, present - i);
        FOR_LANES (lane)
            values.v[lane] *= factor;
        store_pack(x, to + i, size - i, values);
    }
}

/* Forward's dense array holds out alone. */
KERNEL(attention_unpack, lk_attention_slab_args) {
    ARRAYS(out, dense);
    int64_t item = TEAM_INDEX(p.team);
    row_place place = place_of_row(p, item / p.rows, item % p.rows, false);
    unpack_row(out, start_in(p.call.out, place), place.exists ? p.call.value_size : 0, dense,
               item * p.value_size, p.value_size, 1, p.team);
}

/* Keys past the slab's are seen by no query. */
KERNEL(attention_unpack_grads, lk_attention_slab_args) {
    ARRAYS(dq, dk, dv, dense);
    int64_t item = TEAM_INDEX(p.team), per_unit = p.rows + p.call.keys, row = item % per_unit;
    bool is_key = row >= p.rows;
    row -= is_key ? p.rows : 0;
    row_place place = place_of_row(p, item / per_unit, row, is_key);
    dense_starts from = dense_starts_of(p, item / per_unit, row, is_key);
    bool seen = !is_key || row < p.keys;
    unpack_row(is_key ? dk : dq, start_in(is_key ? p.call.dk : p.call.dq, place),
               place.exists ? p.call.size : 0, dense, from.narrow, seen ? p.size : 0,
               real_of(p.call.scale), p.team);
    unpack_row(dv, start_in(p.call.dv, place), place.exists && is_key ? p.call.value_size : 0,
               dense, from.value, seen ? p.value_size : 0, 1, p.team);
}

/* A team's row of the block of scores. */
typedef struct {
    query_row query;
    bool exists;
    int64_t start, width; /* a spare team has no width */
    int64_t note, key_notes;
} block_row;

LK_FUNCTION block_row block_row_of(lk_attention_slab_args p, array spans) {
    int64_t item = TEAM_INDEX(p.team), unit = LK_LEAST(item / p.block_rows, p.units - 1);
    int64_t row = p.first_row + item % p.block_rows, notes = unit * (p.rows + p.keys);
    bool in_slab = item < p.units * p.block_rows;
    row_place place = place_of_row(p, unit, row, false);
    block_row own = {query_row_of(p.call, spans, place.sample, place.head, place.position),
                     in_slab && place.exists,
                     item * p.block_keys,
                     in_slab ? p.block_keys : 0,
                     notes + row,
                     notes + p.rows};
    return own;
}

/* How many elements from `key` on are worth loading: none if that whole pack is hidden. */
LK_FUNCTION int64_t left_to_see(block_row row, int64_t key) {
    return key < row.query.seen.end && key + LK_PACK > row.query.seen.begin ? row.width - key : 0;
}

LK_FUNCTION pack marked_scores(lk_attention_slab_args p, array dots, array notes, array mask,
                               block_row row, int64_t key) {
    int64_t left = left_to_see(row, key);
    pack scores = load_pack(dots, row.start + key, left);
    pack marks = load_pack(notes, row.key_notes + key, left);
    real own_mark = load(notes, row.note);
    FOR_LANES (lane)
        scores.v[lane] = score_of(p.call, mask, row.query, key + lane,
                                  scores.v[lane] + marks.v[lane] + own_mark);
    return scores;
}

/* weights = dropout(softmax(scores)), for the block. `weights` may be `dots` itself. */
KERNEL(attention_weights, lk_attention_slab_args) {
    ARRAYS(weights, log_sum, dots, notes, spans, mask, more);
    SHARED real shared[LK_BLOCK];
    block_row row = block_row_of(p, spans);
    real greatest = -INFINITY, sum = 0;
    FOR_TEAM_PACKS (key, LK_LEAST(row.width, row.query.seen.end), p.team) {
        pack scores = marked_scores(p, dots, notes, mask, row, key);
        real top = greatest;
        FOR_LANES (lane)
            top = fmax(top, scores.v[lane]);
        sum *= exp(greatest - finite_base(top));
        FOR_LANES (lane)
            sum += exp(scores.v[lane] - finite_base(top));
        greatest = top;
    }
    real base = finite_base(team_max(shared, greatest, p.team));
    sum = team_sum(shared, sum * exp(greatest - base), p.team);
    if (row.exists && TEAM_MEMBER(p.team) == 0)
        store(log_sum, row.query.index, base + log(sum));

    real factor = sum == 0 ? 0 : real_of(p.call.kept_scale) / sum;
    FOR_TEAM_PACKS (key, row.width, p.team) {
        pack values = marked_scores(p, dots, notes, mask, row, key);
        uint32_t kept = draw_kept(p.call, more, row.query, key, LK_PACK);
        FOR_LANES (lane)
            values.v[lane] = exp(values.v[lane] - base) * factor * (real)(kept >> lane & 1);
        store_pack(weights, row.start + key, row.width - key, values);
    }
}

/* The block's weights again, and the gradient of its scores, from q . k and dout . v. The outputs
 * may be those two. A query that saw a mark in forward has a mean of NaN. */
KERNEL(attention_slopes, lk_attention_slab_args) {
    ARRAYS(weights, slopes, dmask, dots, dweights, notes, log_sum, spans, mask, more);
    block_row row = block_row_of(p, spans);
    real mean = load(notes, row.note), base = load(log_sum, row.query.index) + mean * 0;
    FOR_TEAM_PACKS (key, row.width, p.team) {
        pack values = load_pack(dots, row.start + key, left_to_see(row, key));
        pack grads = load_pack(dweights, row.start + key, left_to_see(row, key));
        uint32_t kept = draw_kept(p.call, more, row.query, key, LK_PACK);
        FOR_LANES (lane) {
            real score = score_of(p.call, mask, row.query, key + lane, values.v[lane]);
            real weight = exp(score - base);
            real factor = kept >> lane & 1 ? real_of(p.call.kept_scale) : 0;
            bool hidden = score == -INFINITY;
            values.v[lane] = hidden ? 0 : weight * factor;
            grads.v[lane] = hidden ? 0 : weight * (grads.v[lane] * factor - mean);
            if (given(dmask) && !hidden)
                AS(real, dmask)[row.query.index * p.call.keys + key + lane] += grads.v[lane];
        }
        store_pack(weights, row.start + key, row.width - key, values);
        store_pack(slopes, row.start + key, row.width - key, grads);
    }
}
