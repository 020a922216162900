/* Batch norm. A thread keeps to one pack of channels, whose numbers it holds in registers. */

typedef struct {
    int64_t channel, left; /* `left` channels exist from `channel` on; perhaps none */
    int64_t first, end, step;
    int slice;
} share;

LK_FUNCTION share share_of(lk_batch_norm_args p) {
    int depth = LK_BLOCK / p.width;
    share s;
    s.slice = (int)BLOCK_INDEX % p.slices;
    s.channel = ((int64_t)((int)BLOCK_INDEX / p.slices) * p.width + THREAD % p.width) * LK_PACK;
    s.left = p.channels - s.channel;
    s.first = ((int64_t)s.slice * depth + THREAD / p.width) * p.channels + s.channel;
    s.end = s.left > 0 ? p.values * p.channels : 0;
    s.step = (int64_t)p.slices * depth * p.channels;
    return s;
}

#define FOR_EACH_VALUE(i, s) for (int64_t i = (s).first; i < (s).end; i += (s).step)

/* Gives each thread the sum over its column of the block. Every thread must call it. */
LK_FUNCTION pack column_sum(LOCAL pack *shared, pack own, int width) {
    enum { RUN = 8 };
    int row = THREAD / width, depth = LK_BLOCK / width;
    shared[THREAD] = own;
    BARRIER();
    if (row % RUN == 0) {
        for (int other = 1; other < RUN; other++)
            FOR_LANES (lane)
                own.v[lane] += shared[THREAD + other * width].v[lane];
        shared[THREAD] = own;
    }
    BARRIER();
    pack total = {{0, 0, 0, 0}};
    for (int other = 0; other < depth; other += RUN)
        FOR_LANES (lane)
            total.v[lane] += shared[other * width + THREAD % width].v[lane];
    BARRIER();
    return total;
}

/* moments [slices, LK_MOMENTS, channels]. A thread sums deviations from its own first value, and
 * the block those of its threads' means from its first value, so nothing large is ever squared. */
KERNEL(moments, lk_batch_norm_args) {
    ARRAYS(moments, x);
    SHARED pack shared[LK_BLOCK];
    share s = share_of(p);
    int64_t top = s.first - THREAD / p.width * p.channels;
    pack base = load_pack(x, top, top < s.end ? s.left : 0);
    pack guess = load_pack(x, s.first, s.first < s.end ? s.left : 0);
    pack sum = {{0, 0, 0, 0}}, squares = sum, count, mean;
    int64_t seen = 0;
    FOR_EACH_VALUE (i, s) {
        pack values = load_pack(x, i, s.left);
        FOR_LANES (lane) {
            real deviation = values.v[lane] - guess.v[lane];
            sum.v[lane] += deviation;
            squares.v[lane] += deviation * deviation;
        }
        seen++;
    }
    FOR_LANES (lane) {
        real shift = seen ? sum.v[lane] / (real)seen : 0;
        real spread = squares.v[lane] - sum.v[lane] * shift;
        squares.v[lane] = spread < 0 ? 0 : spread;
        count.v[lane] = (real)seen;
        mean.v[lane] = seen ? guess.v[lane] - base.v[lane] + shift : 0;
        sum.v[lane] = mean.v[lane] * (real)seen;
    }
    count = column_sum(shared, count, p.width);
    sum = column_sum(shared, sum, p.width);
    FOR_LANES (lane) {
        real block_mean = count.v[lane] > 0 ? sum.v[lane] / count.v[lane] : 0;
        real gap = mean.v[lane] - block_mean;
        squares.v[lane] += gap * gap * (real)seen;
        mean.v[lane] = base.v[lane] + block_mean;
    }
    squares = column_sum(shared, squares, p.width);
    if (THREAD < p.width) {
        int64_t at = (int64_t)s.slice * LK_MOMENTS * p.channels + s.channel;
        store_pack(moments, at + LK_MOMENT_COUNT * p.channels, s.left, count);
        store_pack(moments, at + LK_MOMENT_MEAN * p.channels, s.left, mean);
        store_pack(moments, at + LK_MOMENT_SQUARED_DEVIATIONS * p.channels, s.left, squares);
    }
}

/* A team for each channel. */
KERNEL(merge, lk_merge_args) {
    ARRAYS(out, moments);
    SHARED real shared[LK_BLOCK];
    int64_t channel = TEAM_INDEX(p.team), parts = channel < p.channels ? p.parts : 0;
#define MOMENT(part, row) AS(real, moments)[((part)*LK_MOMENTS + (row)) * p.channels + channel]
    real base = parts > 0 ? MOMENT(0, LK_MOMENT_MEAN) : 0, count = 0, sum = 0, squares = 0;
    for (int64_t part = TEAM_MEMBER(p.team); part < parts; part += p.team) {
        count += MOMENT(part, LK_MOMENT_COUNT);
        sum += MOMENT(part, LK_MOMENT_COUNT) * (MOMENT(part, LK_MOMENT_MEAN) - base);
    }
    count = team_sum(shared, count, p.team);
    real mean = base + team_sum(shared, sum, p.team) / (count > 0 ? count : 1);
    for (int64_t part = TEAM_MEMBER(p.team); part < parts; part += p.team) {
        real gap = MOMENT(part, LK_MOMENT_MEAN) - mean;
        squares +=
            MOMENT(part, LK_MOMENT_SQUARED_DEVIATIONS) + MOMENT(part, LK_MOMENT_COUNT) * gap * gap;
    }
#undef MOMENT
    squares = team_sum(shared, squares, p.team);
    if (parts == 0 || TEAM_MEMBER(p.team) != 0)
        return;
    GLOBAL real *result = AS(real, out) + channel;
    if (p.statistics) {
        result[LK_BATCH_COUNT * p.channels] = count;
        result[LK_BATCH_MEAN * p.channels] = mean;
        result[LK_BATCH_VARIANCE * p.channels] = squares / (count > 0 ? count : 1);
        result[LK_BATCH_UNBIASED * p.channels] = squares / (count > 1 ? count - 1 : 1);
    } else {
        result[LK_MOMENT_COUNT * p.channels] = count;
        result[LK_MOMENT_MEAN * p.channels] = mean;
        result[LK_MOMENT_SQUARED_DEVIATIONS * p.channels] = squares;
    }
}

typedef struct {
    pack mean, inverse_deviation, scale, bias;
} affine;

LK_FUNCTION affine affine_of(lk_batch_norm_args p, share s, array mean, array variance,
                             array weight, array bias) {
    affine a;
    pack variances = load_pack(variance, s.channel, s.left);
    a.mean = load_pack(mean, s.channel, s.left);
    a.scale = load_pack(weight, s.channel, s.left);
    a.bias = load_pack(bias, s.channel, s.left);
    FOR_LANES (lane) {
        a.inverse_deviation.v[lane] = 1 / sqrt(variances.v[lane] + real_of(p.epsilon));
        a.scale.v[lane] *= a.inverse_deviation.v[lane];
    }
    return a;
}

/* An explicit fma, so that backward finds the sign that forward did. */
#define AFFINE(a, x, lane) fma((x).v[lane] - (a).mean.v[lane], (a).scale.v[lane], (a).bias.v[lane])
#define NORMAL(a, x, lane) (((x).v[lane] - (a).mean.v[lane]) * (a).inverse_deviation.v[lane])

KERNEL(normalize, lk_batch_norm_args) {
    ARRAYS(y, x, mean, variance, weight, bias, residual);
    share s = share_of(p);
    affine a = affine_of(p, s, mean, variance, weight, bias);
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

/* sums [slices, 2, channels] */
KERNEL(sums, lk_batch_norm_args) {
    ARRAYS(sums, passed, x, mean, variance, weight, bias, dy, y);
    SHARED pack shared[LK_BLOCK];
    share s = share_of(p);
    affine a = affine_of(p, s, mean, variance, weight, bias);
    pack sum = {{0, 0, 0, 0}}, products = sum;
    FOR_EACH_VALUE (i, s) {
        pack values = load_pack(x, i, s.left), g = load_pack(dy, i, s.left);
        pack results = load_pack(y, i, given(y) ? s.left : 0);
        FOR_LANES (lane) {
            if (p.relu && (given(y) ? results.v[lane] : AFFINE(a, values, lane)) <= 0)
                g.v[lane] = 0;
            sum.v[lane] += g.v[lane];
            products.v[lane] += g.v[lane] * NORMAL(a, values, lane);
        }
        if (given(passed))
            store_pack(passed, i, s.left, g);
    }
    sum = column_sum(shared, sum, p.width);
    products = column_sum(shared, products, p.width);
    if (THREAD < p.width) {
        store_pack(sums, 2 * s.slice * p.channels + s.channel, s.left, sum);
        store_pack(sums, (2 * s.slice + 1) * p.channels + s.channel, s.left, products);
    }
}

KERNEL(gradient, lk_batch_norm_args) {
    ARRAYS(dx, x, mean, variance, weight, bias, dy, sums, count);
    share s = share_of(p);
    affine a = affine_of(p, s, mean, variance, weight, bias);
    pack offset = load_pack(sums, s.channel, s.left),
         slope = load_pack(sums, p.channels + s.channel, s.left);
    FOR_LANES (lane) {
        offset.v[lane] /= load(count, 0);
        slope.v[lane] /= load(count, 0);
    }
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
