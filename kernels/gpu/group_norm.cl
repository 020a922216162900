/* Group norm. A thread has a "strip": one channel at the places of one part of a row. Strips are
 * numbered as [rows, parts, channels], so neighbouring threads read neighbouring memory. */

#define STRIPS (p.rows * p.parts * p.channels)
#define FOR_STRIP(at, s) for (int64_t at = (s).start; at < (s).end; at += p.channels)

typedef struct {
    int64_t start, end, channel, group; /* the group is counted through all rows */
    real mean, scale, weight, bias;
} strip;

LK_FUNCTION int64_t places_in(lk_group_norm_args p, int64_t part) {
    return LK_LEAST(p.places - part * LK_GROUP_NORM_PART, (int64_t)LK_GROUP_NORM_PART);
}

LK_FUNCTION strip strip_at(lk_group_norm_args p, int64_t item) {
    int64_t row = item / p.channels / p.parts, part = item / p.channels % p.parts;
    strip s = {0, 0, item % p.channels, 0, 0, 1, 1, 0};
    s.start = (row * p.places + part * LK_GROUP_NORM_PART) * p.channels + s.channel;
    s.end = s.start + places_in(p, part) * p.channels;
    s.group = row * p.groups + s.channel / (p.channels / p.groups);
    return s;
}

LK_FUNCTION strip with_numbers(strip s, array moments, array weight, array bias) {
    s.mean = load(moments, 2 * s.group);
    s.scale = load(moments, 2 * s.group + 1);
    s.weight = given(weight) ? load(weight, s.channel) : 1;
    s.bias = given(bias) ? load(bias, s.channel) : 0;
    return s;
}

/* `formula` is a constant, so only its own case is compiled. */
LK_FUNCTION real evaluate(int formula, real x, real g) {
    real y = x, p = 0, q = 0;
    switch (formula) {
#define LK_FORMULA(name, value)                                                                    \
    case LK_FORMULA_##name:                                                                        \
        return (value);
#include "kernels/math/formulas.def"
    }
    return x;
}

/* The gradient of the activation's input. */
LK_FUNCTION real passed(lk_group_norm_args p, strip s, real normal, real dy) {
    real z = normal * s.weight + s.bias;
    return p.gelu   ? evaluate(LK_FORMULA_gelu_dx, z, dy)
           : p.relu ? evaluate(LK_FORMULA_relu_dx, z, dy)
                    : dy;
}

/* partial [2, strips]: each strip's mean, and its squared deviations from that. */
KERNEL(strip_moments, lk_group_norm_args) {
    ARRAYS(partial, x);
    FOR_EACH (item, STRIPS) {
        strip s = strip_at(p, item);
        real sum = 0, squares = 0;
        FOR_STRIP (at, s)
            sum += load(x, at);
        real mean = sum / (real)((s.end - s.start) / p.channels);
        FOR_STRIP (at, s)
            squares += (load(x, at) - mean) * (load(x, at) - mean);
        store(partial, item, mean);
        store(partial, STRIPS + item, squares);
    }
}

/* A team combines the strips of one group. */
KERNEL(group_moments, lk_group_norm_args) {
    ARRAYS(moments, partial);
    SHARED real shared[LK_BLOCK];
    int64_t group = TEAM_INDEX(p.team), width = p.channels / p.groups;
    int64_t strips = group < p.rows * p.groups ? p.parts * width : 0;
    int64_t first = group / p.groups * p.parts * p.channels + group % p.groups * width;
    real count = (real)(p.places * width), sum = 0, squares = 0;
    for (int64_t i = TEAM_MEMBER(p.team); i < strips; i += p.team)
        sum += load(partial, first + i / width * p.channels + i % width) *
               (real)places_in(p, i / width);
    real mean = team_sum(shared, sum, p.team) / count;
    for (int64_t i = TEAM_MEMBER(p.team); i < strips; i += p.team) {
        int64_t item = first + i / width * p.channels + i % width;
        real apart = load(partial, item) - mean;
        squares += load(partial, STRIPS + item) + apart * apart * (real)places_in(p, i / width);
    }
    real variance = team_sum(shared, squares, p.team) / count;
    if (strips > 0 && TEAM_MEMBER(p.team) == 0) {
        store(moments, 2 * group, mean);
        store(moments, 2 * group + 1, 1 / sqrt(variance + real_of(p.epsilon)));
    }
}

KERNEL(group_norm, lk_group_norm_args) {
    ARRAYS(y, moments, x, weight, bias);
    FOR_EACH (item, STRIPS) {
        strip s = with_numbers(strip_at(p, item), moments, weight, bias);
        FOR_STRIP (at, s) {
            real z = (load(x, at) - s.mean) * s.scale * s.weight + s.bias;
            store(y, at,
                  p.gelu   ? evaluate(LK_FORMULA_gelu, z, 0)
                  : p.relu ? evaluate(LK_FORMULA_relu, z, 0)
                           : z);
        }
    }
}

/* partial [2, strips]: each strip's share of the contract's `sums`. */
KERNEL(strip_gradients, lk_group_norm_args) {
    ARRAYS(partial, dy, moments, x, weight, bias);
    FOR_EACH (item, STRIPS) {
        strip s = with_numbers(strip_at(p, item), moments, weight, bias);
        real dweight = 0, dbias = 0;
        FOR_STRIP (at, s) {
            real normal = (load(x, at) - s.mean) * s.scale, g = passed(p, s, normal, load(dy, at));
            dweight += g * normal;
            dbias += g;
        }
        store(partial, item, dweight);
        store(partial, STRIPS + item, dbias);
    }
}

/* slopes [rows * groups, 2]: a group's means of g * weight * normal, and of g * weight. */
KERNEL(group_slopes, lk_group_norm_args) {
    ARRAYS(slopes, sums, weight);
    int64_t width = p.channels / p.groups;
    FOR_EACH (group, p.rows * p.groups) {
        real slope = 0, offset = 0;
        for (int64_t at = group * width; at < (group + 1) * width; at++) {
            real factor = given(weight) ? load(weight, at % p.channels) : 1;
            slope += load(sums, at) * factor;
            offset += load(sums, p.rows * p.channels + at) * factor;
        }
        store(slopes, 2 * group, slope / (real)(p.places * width));
        store(slopes, 2 * group + 1, offset / (real)(p.places * width));
    }
}

KERNEL(group_norm_grad, lk_group_norm_args) {
    ARRAYS(dx, slopes, dy, moments, x, weight, bias);
    FOR_EACH (item, STRIPS) {
        strip s = with_numbers(strip_at(p, item), moments, weight, bias);
        real slope = load(slopes, 2 * s.group), offset = load(slopes, 2 * s.group + 1);
        FOR_STRIP (at, s) {
            real normal = (load(x, at) - s.mean) * s.scale, g = passed(p, s, normal, load(dy, at));
            store(dx, at, (g * s.weight - normal * slope - offset) * s.scale);
        }
    }
}

#undef STRIPS
#undef FOR_STRIP
