/* Batch norm. At the values, a thread keeps to one pack of channels, whose numbers it holds in
 * registers. For sums across the block it takes a single channel instead: its "own". */

typedef struct {
    int64_t channel, left; /* `left` channels exist from `channel` on; perhaps none */
    int64_t first, end, step;
    int slice, first_row; /* of the block, among the rows of threads of all slices */
    int64_t own;
    bool has_own, reports; /* one thread of the block reports for each channel */
} share;

LK_FUNCTION share share_of(lk_batch_norm_args p) {
    int width = p.span / LK_PACK, depth = LK_BLOCK / width;
    /* Blocks that start together read neighbouring channels, and so whole lines of memory. */
    int64_t stretch = (int64_t)((int)BLOCK_INDEX % p.stretches) * p.span;
    share s;
    s.slice = (int)BLOCK_INDEX / p.stretches;
    s.first_row = s.slice * depth;
    s.channel = stretch + THREAD % width * LK_PACK;
    s.left = p.channels - s.channel;
    s.first = (int64_t)(s.first_row + THREAD / width) * p.channels + s.channel;
    s.end = s.left > 0 ? p.values * p.channels : 0;
    s.step = (int64_t)p.slices * depth * p.channels;
    s.own = stretch + THREAD % p.span;
    s.has_own = s.own < p.channels;
    s.reports = s.has_own && THREAD < p.span;
    return s;
}

#define FOR_EACH_VALUE(i, s) for (int64_t i = (s).first; i < (s).end; i += (s).step)
/* Shares the parts of a table among the threads that own one channel. */
#define FOR_EACH_PART(part, p, s)                                                                  \
    for (int part = THREAD / (p).span; (s).has_own && part < (p).parts; part += LK_BLOCK / (p).span)
/* The own channel's entry in a table [parts, rows, channels]. */
#define ENTRY(table, part, rows, row)                                                              \
    AS(real, table)[((int64_t)(part) * (rows) + (row)) * p.channels + s.own]

/* Every thread must call the functions that take `shared`, which is free again afterwards. */
#define SHARED_MEMORY(name) SHARED real name[LK_BLOCK * LK_PACK]

/* Trades a thread's pack of channels for a pack of terms of its own channel. Term t comes from row
 * (THREAD + t * LK_BLOCK) / span of the block. */
LK_FUNCTION pack to_own_channel(LOCAL real *shared, pack values) {
    FOR_LANES (lane)
        shared[THREAD * LK_PACK + lane] = values.v[lane];
    BARRIER();
    FOR_LANES (lane)
        values.v[lane] = shared[THREAD + lane * LK_BLOCK];
    BARRIER();
    return values;
}

/* The way back: the reporting threads' numbers, as each thread's pack of channels. */
LK_FUNCTION void to_packs(LOCAL real *shared, int span, real a, real b, pack *as, pack *bs) {
    if (THREAD < span) {
        shared[THREAD] = a;
        shared[span + THREAD] = b;
    }
    BARRIER();
    FOR_LANES (lane) {
        as->v[lane] = shared[THREAD * LK_PACK % span + lane];
        bs->v[lane] = shared[span + THREAD * LK_PACK % span + lane];
    }
    BARRIER();
}

/* Gives the reporting threads their channels' sums. */
LK_FUNCTION void sum_by_channel(LOCAL real *shared, int span, real *a, real *b) {
    shared[THREAD] = *a;
    shared[LK_BLOCK + THREAD] = *b;
    BARRIER();
    for (int other = THREAD + span; THREAD < span && other < LK_BLOCK; other += span) {
        *a += shared[other];
        *b += shared[LK_BLOCK + other];
    }
    BARRIER();
}

/* `squares` are those of the deviations from `mean`, so nothing large is ever squared. */
typedef struct {
    real count, mean, squares;
} spread;

LK_FUNCTION spread joined(spread a, real count, real mean, real squares) {
    real gap = mean - a.mean, portion = count > 0 ? count / (a.count + count) : 0;
    a.squares += squares + gap * portion * gap * a.count;
    a.mean += gap * portion;
    a.count += count;
    return a;
}

/* Gives the reporting threads their channels' spreads. */
LK_FUNCTION spread join_by_channel(LOCAL real *shared, int span, spread own) {
    shared[THREAD] = own.count;
    shared[LK_BLOCK + THREAD] = own.mean;
    shared[2 * LK_BLOCK + THREAD] = own.squares;
    BARRIER();
    for (int other = THREAD + span; THREAD < span && other < LK_BLOCK; other += span)
        own = joined(own, shared[other], shared[LK_BLOCK + other], shared[2 * LK_BLOCK + other]);
    BARRIER();
    return own;
}

/* Likewise, from table [parts, LK_MOMENTS, channels]. A large mean is rounded only once. */
LK_FUNCTION spread join_table(LOCAL real *shared, lk_batch_norm_args p, share s, array table) {
    real base = s.has_own ? ENTRY(table, 0, LK_MOMENTS, LK_MOMENT_MEAN) : 0;
    spread all = {0, 0, 0};
    FOR_EACH_PART (part, p, s)
        all = joined(all, ENTRY(table, part, LK_MOMENTS, LK_MOMENT_COUNT),
                     ENTRY(table, part, LK_MOMENTS, LK_MOMENT_MEAN) - base,
                     ENTRY(table, part, LK_MOMENTS, LK_MOMENT_SQUARED_DEVIATIONS));
    all = join_by_channel(shared, p.span, all);
    all.mean += base;
    return all;
}

LK_FUNCTION void report_spread(lk_batch_norm_args p, share s, array table, spread result) {
    if (!s.reports)
        return;
    ENTRY(table, s.slice, LK_MOMENTS, LK_MOMENT_COUNT) = result.count;
    ENTRY(table, s.slice, LK_MOMENTS, LK_MOMENT_MEAN) = result.mean;
    ENTRY(table, s.slice, LK_MOMENTS, LK_MOMENT_SQUARED_DEVIATIONS) = result.squares;
}

LK_FUNCTION real values_of_row(lk_batch_norm_args p, share s, int row) {
    return (real)(p.turns + (s.first_row + row < p.extra));
}

/* table [slices, LK_MOMENTS, channels]. A thread sums deviations from its own first value, and the
 * block joins its threads' means as deviations from the channel's first. */
KERNEL(moments, lk_batch_norm_args) {
    ARRAYS(table, x);
    SHARED_MEMORY(shared);
    share s = share_of(p);
    pack bases = load_pack(x, s.channel, s.end > 0 ? s.left : 0);
    pack guess = load_pack(x, s.first, s.first < s.end ? s.left : 0);
    pack means = {{0}}, squares = means;
    FOR_EACH_VALUE (i, s) {
        pack values = load_pack(x, i, s.left);
        FOR_LANES (lane) {
            real deviation = values.v[lane] - guess.v[lane];
            means.v[lane] += deviation;
            squares.v[lane] += deviation * deviation;
        }
    }
    real seen = values_of_row(p, s, THREAD * LK_PACK / p.span);
    FOR_LANES (lane) {
        real shift = seen > 0 ? means.v[lane] / seen : 0;
        real around_mean = squares.v[lane] - means.v[lane] * shift;
        squares.v[lane] = around_mean < 0 ? 0 : around_mean;
        means.v[lane] = guess.v[lane] - bases.v[lane] + shift;
    }
    means = to_own_channel(shared, means);
    squares = to_own_channel(shared, squares);
    spread all = {0, 0, 0};
    FOR_LANES (lane)
        all = joined(all, values_of_row(p, s, (THREAD + lane * LK_BLOCK) / p.span), means.v[lane],
                     squares.v[lane]);
    all = join_by_channel(shared, p.span, all);
    if (s.reports && p.values > 0)
        all.mean += load(x, s.own);
    report_spread(p, s, table, all);
}

KERNEL(gather_moments, lk_batch_norm_args) {
    ARRAYS(out, table);
    SHARED_MEMORY(shared);
    share s = share_of(p), reader = s;
    reader.has_own = s.has_own && s.slice == p.part;
    report_spread(p, s, out, join_table(shared, p, reader, table));
}

typedef struct {
    pack mean, inverse_deviation, scale, bias;
} affine;

LK_FUNCTION affine affine_of(lk_batch_norm_args p, share s, pack mean, pack variance, array weight,
                             array bias) {
    affine a;
    a.mean = mean;
    a.scale = load_pack(weight, s.channel, s.left);
    a.bias = load_pack(bias, s.channel, s.left);
    FOR_LANES (lane) {
        a.inverse_deviation.v[lane] = 1 / sqrt(variance.v[lane] + real_of(p.epsilon));
        a.scale.v[lane] *= a.inverse_deviation.v[lane];
    }
    return a;
}

LK_FUNCTION affine affine_of_batch(lk_batch_norm_args p, share s, array statistics, array weight,
                                   array bias) {
    return affine_of(p, s, load_pack(statistics, LK_BATCH_MEAN * p.channels + s.channel, s.left),
                     load_pack(statistics, LK_BATCH_VARIANCE * p.channels + s.channel, s.left),
                     weight, bias);
}

/* An explicit fma, so that backward finds the sign that forward did. */
#define AFFINE(a, x, lane) fma((x).v[lane] - (a).mean.v[lane], (a).scale.v[lane], (a).bias.v[lane])
#define NORMAL(a, x, lane) (((x).v[lane] - (a).mean.v[lane]) * (a).inverse_deviation.v[lane])

LK_FUNCTION void apply_affine(lk_batch_norm_args p, share s, affine a, array y, array x,
                              array residual) {
    FOR_EACH_VALUE (i, s) {
        pack values = load_pack(x, i, s.left),
             added = load_pack(residual, i, given(residual) ? s.left : 0);
        FOR_LANES (lane) {
            real value = AFFINE(a, values, lane) + added.v[lane];
            values.v[lane] = p.relu && value < 0 ? 0 : value;
        }
        store_pack(y, i, s.left, values);
    }
}

KERNEL(normalize, lk_batch_norm_args) {
    ARRAYS(y, x, weight, bias, residual, mean, variance);
    share s = share_of(p);
    affine a = affine_of(p, s, load_pack(mean, s.channel, s.left),
                         load_pack(variance, s.channel, s.left), weight, bias);
    apply_affine(p, s, a, y, x, residual);
}

LK_FUNCTION void observe(lk_batch_norm_args p, share s, array seen, real value) {
    if (!given(seen))
        return;
    AS(float, seen)[s.own] += p.rows.single * (float)value;
    if (s.own == 0)
        AS(float, seen)[p.channels] += p.rows.single;
}

KERNEL(normalize_batch, lk_batch_norm_args) {
    ARRAYS(y, statistics, seen_mean, seen_variance, x, weight, bias, residual, table);
    SHARED_MEMORY(shared);
    share s = share_of(p);
    spread all = join_table(shared, p, s, table);
    real variance = all.squares / (all.count > 0 ? all.count : 1);
    if (s.reports && s.slice == 0) {
        real unbiased = all.squares / (all.count > 1 ? all.count - 1 : 1);
        ENTRY(statistics, 0, 0, LK_BATCH_COUNT) = all.count;
        ENTRY(statistics, 0, 0, LK_BATCH_MEAN) = all.mean;
        ENTRY(statistics, 0, 0, LK_BATCH_VARIANCE) = variance;
        ENTRY(statistics, 0, 0, LK_BATCH_UNBIASED) = unbiased;
        observe(p, s, seen_mean, all.mean);
        observe(p, s, seen_variance, unbiased);
    }
    pack means, variances;
    to_packs(shared, p.span, all.mean, variance, &means, &variances);
    apply_affine(p, s, affine_of(p, s, means, variances, weight, bias), y, x, residual);
}

/* table [slices, 2, channels] */
KERNEL(sums, lk_batch_norm_args) {
    ARRAYS(table, passed, x, weight, bias, dy, y, statistics, more_dy);
    SHARED_MEMORY(shared);
    share s = share_of(p);
    affine a = affine_of_batch(p, s, statistics, weight, bias);
    pack terms = {{0}}, products = terms;
    FOR_EACH_VALUE (i, s) {
        pack values = load_pack(x, i, s.left), g = load_pack(dy, i, s.left);
        pack results = load_pack(y, i, given(y) ? s.left : 0);
        pack more = load_pack(more_dy, i, given(more_dy) ? s.left : 0);
        FOR_LANES (lane) {
            g.v[lane] += more.v[lane];
            if (p.relu && (given(y) ? results.v[lane] : AFFINE(a, values, lane)) <= 0)
                g.v[lane] = 0;
            terms.v[lane] += g.v[lane];
            products.v[lane] += g.v[lane] * NORMAL(a, values, lane);
        }
        if (given(passed))
            store_pack(passed, i, s.left, g);
    }
    terms = to_own_channel(shared, terms);
    products = to_own_channel(shared, products);
    real sum = 0, product = 0;
    FOR_LANES (lane) {
        sum += terms.v[lane];
        product += products.v[lane];
    }
    sum_by_channel(shared, p.span, &sum, &product);
    if (s.reports) {
        ENTRY(table, s.slice, 2, 0) = sum;
        ENTRY(table, s.slice, 2, 1) = product;
    }
}

KERNEL(gradient, lk_batch_norm_args) {
    ARRAYS(dx, totals, dweight, dbias, x, weight, bias, dy, statistics, table);
    SHARED_MEMORY(shared);
    share s = share_of(p);
    real sum = 0, product = 0, count = load(statistics, LK_BATCH_COUNT * p.channels);
    FOR_EACH_PART (part, p, s) {
        sum += ENTRY(table, part, 2, 0);
        product += ENTRY(table, part, 2, 1);
    }
    sum_by_channel(shared, p.span, &sum, &product);
    if (s.reports && s.slice == 0 && given(totals)) {
        ENTRY(totals, 0, 0, 0) = sum;
        ENTRY(totals, 0, 0, 1) = product;
        if (given(dbias))
            AS(real, dbias)[s.own] += sum;
        if (given(dweight))
            AS(real, dweight)[s.own] += product;
    }
    pack offset, slope;
    to_packs(shared, p.span, sum / count, product / count, &offset, &slope);
    affine a = affine_of_batch(p, s, statistics, weight, bias);
    FOR_EACH_VALUE (i, s) {
        pack values = load_pack(x, i, s.left), g = load_pack(dy, i, s.left);
        FOR_LANES (lane) {
            real own = p.relu && AFFINE(a, values, lane) <= 0 ? 0 : g.v[lane];
            real common = offset.v[lane] + NORMAL(a, values, lane) * slope.v[lane];
            g.v[lane] = (own - common) * a.scale.v[lane];
        }
        store_pack(dx, i, s.left, g);
    }
}
