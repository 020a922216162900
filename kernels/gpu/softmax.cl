/* Softmax and cross-entropy. */

typedef struct {
    int64_t start, step, length;
} line;

/* A team with no line gets an empty one. */
LK_FUNCTION line line_of(lk_softmax_args p) {
    int64_t index = TEAM_INDEX(p.team);
    line l = {index / p.inner * p.n * p.inner + index % p.inner, p.inner,
              index < p.lines ? p.n : 0};
    return l;
}

LK_FUNCTION pack load_line(array x, line l, int64_t i) {
    if (l.step == 1 && l.length - i >= LK_PACK && is_vector(x, l.start + i))
        return load_vector(x, l.start + i);
    pack values;
    FOR_LANES (lane)
        values.v[lane] = i + lane < l.length ? load(x, l.start + (i + lane) * l.step) : 0;
    return values;
}

LK_FUNCTION void store_line(array x, line l, int64_t i, pack values) {
    if (l.step == 1 && l.length - i >= LK_PACK && is_vector(x, l.start + i)) {
        store_vector(x, l.start + i, values);
        return;
    }
    FOR_LANES (lane)
        if (i + lane < l.length)
            store(x, l.start + (i + lane) * l.step, values.v[lane]);
}

/* Exponents are taken from here: -inf less -inf would be NaN. */
LK_FUNCTION real origin_for(real greatest) {
    return greatest == -INFINITY ? 0 : greatest;
}

/* sum(exp(x - *greatest)) over the line, reading it once. */
LK_FUNCTION real sum_of_exps(LOCAL real *shared, array x, line l, int team, real *greatest) {
    real most = -INFINITY, sum = 0;
    FOR_TEAM_PACKS (i, l.length, team) {
        pack values = load_line(x, l, i);
        real earlier = most;
        FOR_LANES (lane) {
            values.v[lane] = i + lane < l.length ? values.v[lane] : -INFINITY;
            most = fmax(most, values.v[lane]);
        }
        if (most > earlier)
            sum *= exp(earlier - most);
        FOR_LANES (lane)
            sum += exp(values.v[lane] - origin_for(most));
    }
    *greatest = team_max(shared, most, team);
    return team_sum(shared, sum * exp(most - origin_for(*greatest)), team);
}

KERNEL(softmax, lk_softmax_args) {
    ARRAYS(y, x);
    SHARED real shared[LK_BLOCK];
    line l = line_of(p);
    real greatest, total = sum_of_exps(shared, x, l, p.team, &greatest), log_total = log(total);
    FOR_TEAM_PACKS (i, l.length, p.team) {
        pack values = load_line(x, l, i);
        FOR_LANES (lane) {
            real shifted = values.v[lane] - greatest;
            values.v[lane] = p.log ? shifted - log_total : exp(shifted) / total;
        }
        store_line(y, l, i, values);
    }
}

/* dx = y (dy - sum(y dy)), or for the logarithm dy - exp(y) sum(dy). */
KERNEL(softmax_grad, lk_softmax_args) {
    ARRAYS(dx, y, dy);
    SHARED real shared[LK_BLOCK];
    line l = line_of(p);
    real sum = 0;
    FOR_TEAM_PACKS (i, l.length, p.team) {
        pack ys = load_line(y, l, i), gs = load_line(dy, l, i);
        FOR_LANES (lane)
            sum += p.log ? gs.v[lane] : gs.v[lane] * ys.v[lane];
    }
    sum = team_sum(shared, sum, p.team);
    FOR_TEAM_PACKS (i, l.length, p.team) {
        pack ys = load_line(y, l, i), gs = load_line(dy, l, i);
        FOR_LANES (lane)
            gs.v[lane] =
                p.log ? gs.v[lane] - exp(ys.v[lane]) * sum : ys.v[lane] * (gs.v[lane] - sum);
        store_line(dx, l, i, gs);
    }
}

/* A bad label makes the loss NaN, so no update is made before the host hears of it. */
KERNEL(cross_entropy, lk_cross_entropy_args) {
    ARRAYS(loss, moments, dlogits, logits, labels, scales, faults);
    SHARED real shared[LK_BLOCK];
    int64_t row = TEAM_INDEX(p.team), start = row * p.pitch;
    int64_t label = row < p.rows ? load_index(labels, row) : p.masked_label;
    bool counts = label >= 0 && label < p.classes, leads = TEAM_MEMBER(p.team) == 0;
    line l = {start, 1, counts && given(loss) ? p.classes : 0};
    /* Read before the barriers, after which the gradient may take its place. */
    real chosen = l.length > 0 ? load(logits, start + label) : 0;
    real greatest, log_total = log(sum_of_exps(shared, logits, l, p.team, &greatest));
    if (row >= p.rows)
        return;
    if (!counts && label != p.masked_label && leads)
        report_index(faults, LK_GPU_BAD_LABEL, label, p.classes);
    if (!given(loss)) {
        greatest = load(moments, 2 * row), log_total = load(moments, 2 * row + 1);
    } else if (leads) {
        store(loss, row,
              counts                    ? greatest - chosen + log_total
              : label == p.masked_label ? 0
                                        : NAN);
        store(moments, 2 * row, counts ? greatest : 0);
        store(moments, 2 * row + 1, counts ? log_total : 0);
    }
    if (!given(dlogits))
        return;

    /* From the row's end, which was read last and so is likeliest to be in the cache. The first
     * pack is cut short, so that the rest are aligned for any number of classes. */
    real scale = load(scales, row * p.scale_stride);
    int64_t overhang = start % LK_PACK, last = (p.classes + overhang - 1) / LK_PACK * LK_PACK;
    FOR_TEAM_PACKS (back, last + 1, p.team) {
        int64_t i = last - back, first = i == 0 ? 0 : i - overhang;
        int64_t left = LK_LEAST(i + LK_PACK - overhang, p.classes) - first;
        pack values = load_pack(logits, start + first, left);
        FOR_LANES (lane) {
            real share = exp(values.v[lane] - greatest - log_total);
            values.v[lane] = counts ? scale * (first + lane == label ? share - 1 : share) : 0;
        }
        store_pack(dlogits, start + first, left, values);
    }
}
