#include "src/optim/lbfgs.h"

#include "src/core/launch.h"
#include "src/optim/optimizer.h"

#include <stdlib.h>

/* Checkpoints hold these as they lie. */
typedef struct {
    double started;     /* there is a line, from the last point that was taken: */
    double loss, slope; /* at that point */
    double length;      /* of the move that is being tried; 0 measures the point itself again */
    double too_short, too_long; /* lengths that have failed, or 0 */
    double tries;               /* on this line */
    double pairs;               /* stored since the history was last cleared */
} line_search;

/* Vectors hold the trained parameters in the model's order. Each is divided by the root of its
 * factor on the learning rate, so that the first step honours that factor. */
enum { SEARCH, GRADIENT, DIRECTION, PAIRS, CURVATURES };

struct lk_lbfgs {
    lk_optimizer *optimizer;
    int64_t count, history;
    lk_tensor *array[LK_LBFGS_ARRAYS];
    line_search *search;
    double *gradient, *direction;
    double *pairs;      /* a ring of [history, 2, count]: a move, and its change of the gradient */
    double *curvatures; /* the product of each pair's two */
    double *taken, *flat;   /* laid out as the optimizer's buffers: the point taken, and scratch */
    double *tried, *shares; /* the gradient at the point tried; a number for each pair */
};

static double *new_array(lk_lbfgs *l, int index, const char *name, lk_shape shape) {
    return lk_data(l->array[index] =
                       lk_set_name(lk_new_lasting_zeros(lk_cpu(), shape, LK_F64), name));
}

static double *new_scratch(int64_t count) {
    return lk_data(lk_new(lk_cpu(), LK_SHAPE(count), LK_F64));
}

lk_lbfgs *lk_lbfgs_new(lk_optimizer *optimizer) {
    lk_lbfgs *l = lk_allocate(1, sizeof *l);
    if (!l)
        return NULL;
    *l = (lk_lbfgs){optimizer, .history = optimizer->options.lbfgs_history};
    for (int64_t i = 0; i < optimizer->segment_count; i++)
        l->count += optimizer->segment[i].count;
    if ((l->search = (void *)new_array(l, SEARCH, "search",
                                       LK_SHAPE(sizeof(line_search) / sizeof(double)))) &&
        (l->gradient = new_array(l, GRADIENT, "gradient", LK_SHAPE(l->count))) &&
        (l->direction = new_array(l, DIRECTION, "direction", LK_SHAPE(l->count))) &&
        (l->pairs = new_array(l, PAIRS, "pairs", LK_SHAPE(l->history, 2, l->count))) &&
        (l->curvatures = new_array(l, CURVATURES, "curvatures", LK_SHAPE(l->history))) &&
        (l->taken = new_scratch(optimizer->length)) && (l->flat = new_scratch(optimizer->length)) &&
        (l->tried = new_scratch(l->count)) && (l->shares = new_scratch(l->history)))
        return l;
    free(l);
    return NULL;
}

/* Its tensors are in the optimizer's pool. */
void lk_lbfgs_free(lk_lbfgs *lbfgs) {
    free(lbfgs);
}

lk_tensor *lk_lbfgs_array(const lk_lbfgs *lbfgs, int index) {
    return lbfgs->array[index];
}

/* Several sums at once, so that the additions overlap. */
static double dot(const double *a, const double *b, int64_t count) {
    enum { LANES = 8 };
    double lanes[LANES] = {0}, sum = 0;
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        for (int lane = 0; lane < LANES; lane++)
            lanes[lane] += a[i + lane] * b[i + lane];
    for (; i < count; i++)
        sum += a[i] * b[i];
    for (int lane = 0; lane < LANES; lane++)
        sum += lanes[lane];
    return sum;
}

static void add_scaled(double *restrict to, double scale, const double *restrict x, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        to[i] += scale * x[i];
}

static double *move_of(const lk_lbfgs *l, int64_t place) {
    return l->pairs + place * 2 * l->count;
}

static double *change_of(const lk_lbfgs *l, int64_t place) {
    return move_of(l, place) + l->count;
}

/* The two-loop recursion: minus the gradient, times the inverse Hessian that the pairs imply. */
static void find_direction(lk_lbfgs *l) {
    int64_t end = (int64_t)l->search->pairs, first = lk_max64(end - l->history, 0), n = l->count;
    double *d = l->direction;
    for (int64_t i = 0; i < n; i++)
        d[i] = -l->gradient[i];
    if (end <= first)
        return;
    for (int64_t pair = end; pair-- > first;) {
        int64_t at = pair % l->history;
        l->shares[at] = dot(move_of(l, at), d, n) / l->curvatures[at];
        add_scaled(d, -l->shares[at], change_of(l, at), n);
    }
    int64_t newest = (end - 1) % l->history;
    double scale = l->curvatures[newest] / dot(change_of(l, newest), change_of(l, newest), n);
    for (int64_t i = 0; i < n; i++)
        d[i] *= scale;
    for (int64_t pair = first; pair < end; pair++) {
        int64_t at = pair % l->history;
        add_scaled(d, l->shares[at] - dot(change_of(l, at), d, n) / l->curvatures[at],
                   move_of(l, at), n);
    }
}

static void begin_line(lk_lbfgs *l, double loss) {
    memcpy(l->gradient, l->tried, (size_t)l->count * sizeof *l->gradient);
    find_direction(l);
    double slope = dot(l->gradient, l->direction, l->count);
    if (!(slope < 0 && isfinite(slope))) { /* rounding has spoilt the pairs */
        l->search->pairs = 0;
        find_direction(l);
        slope = dot(l->gradient, l->direction, l->count);
    }
    *l->search = (line_search){.started = 1, loss, slope, .pairs = l->search->pairs};
}

static void store_pair(lk_lbfgs *l, double slope) {
    line_search *s = l->search;
    int64_t at = (int64_t)s->pairs++ % l->history;
    double *move = move_of(l, at), *change = change_of(l, at);
    for (int64_t i = 0; i < l->count; i++) {
        move[i] = s->length * l->direction[i];
        change[i] = l->tried[i] - l->gradient[i];
    }
    l->curvatures[at] = s->length * (slope - s->slope);
}

/* Wolfe's weak conditions. Where the loss no longer changes beyond its rounding, the slope alone
 * says whether it fell. Returns whether the point is taken. */
static bool search_line(lk_lbfgs *l, double loss) {
    enum { MOST_TRIES = 20 };
    const double least_fall = 1e-4, most_slope = 0.9;
    line_search *s = l->search;
    double slope = dot(l->tried, l->direction, l->count), rise = loss - s->loss;
    double rounding = (l->optimizer->dtype == LK_F64 ? 1e-12 : 1e-4) * fabs(s->loss);
    bool falls = rise <= least_fall * s->length * s->slope ||
                 (rise <= rounding && slope <= -most_slope * s->slope);
    bool flattens = slope > most_slope * s->slope, gives_up = ++s->tries >= MOST_TRIES;
    if (falls && (flattens || gives_up)) {
        if (flattens)
            store_pair(l, slope);
        begin_line(l, loss);
        return true;
    }
    if (gives_up) { /* the loss may have become another function: measure it again */
        *s = (line_search){.loss = s->loss};
        return false;
    }
    *(falls ? &s->too_short : &s->too_long) = s->length;
    if (s->too_long == 0)
        s->length *= 4;
    else if (s->too_short > 0)
        s->length = (s->too_short + s->too_long) / 2;
    else /* towards the bottom of the parabola; NaN gives the lower bound */
        s->length *= fmin(fmax(0.5 / (1 - rise / (s->length * s->slope)), 0.1), 0.5);
    return false;
}

lk_status lk_lbfgs_try(lk_lbfgs *l, double lr) {
    const lk_optimizer *optimizer = l->optimizer;
    line_search *s = l->search;
    if (lr == 0 || s->tries == 0) {
        bool moves = s->started != 0 && s->slope < 0;
        /* With no pair to give it a scale, a move is at most of length `lr`. */
        s->length = !moves ? 0 : s->pairs > 0 ? lr : lr * fmin(1 / sqrt(-s->slope), 1.0);
        s->tries = s->too_short = s->too_long = 0;
    }
    LK_TRY(lk_read(optimizer->weights, LK_F64, l->taken));
    memcpy(l->flat, l->taken, (size_t)optimizer->length * sizeof *l->flat);
    const double *direction = l->direction;
    for (const lk_segment *p = optimizer->segment;
         p < optimizer->segment + optimizer->segment_count; direction += p++->count)
        add_scaled(l->flat + p->offset, s->length * sqrt(lk_double_of(p->lr_factor)), direction,
                   p->count);
    return s->length > 0 ? lk_write(optimizer->weights, LK_F64, l->flat) : LK_OK;
}

/* Fills `tried`. Weight decay is a term of the loss, as the other optimizers' gradients imply. */
static lk_status read_evaluation(lk_lbfgs *l, double *loss) {
    const lk_optimizer *optimizer = l->optimizer;
    const lk_segment *end = optimizer->segment + optimizer->segment_count;
    LK_TRY(lk_read(optimizer->gradients, LK_F64, l->flat));
    double targets = l->flat[LK_HEADER_TARGETS], *tried = l->tried;
    *loss = l->flat[LK_HEADER_LOSS] / targets;
    memset(tried, 0, (size_t)l->count * sizeof *tried);
    for (const lk_segment *p = optimizer->segment; p < end; tried += p++->count)
        add_scaled(tried, sqrt(lk_double_of(p->lr_factor)) / targets, l->flat + p->offset,
                   p->count);
    if (optimizer->options.weight_decay == 0)
        return LK_OK;
    LK_TRY(lk_read(optimizer->weights, LK_F64, l->flat));
    tried = l->tried;
    for (const lk_segment *p = optimizer->segment; p < end; tried += p++->count) {
        const double *weights = l->flat + p->offset;
        double decay = optimizer->options.weight_decay * lk_double_of(p->decay_factor);
        *loss += decay / 2 * dot(weights, weights, p->count);
        add_scaled(tried, sqrt(lk_double_of(p->lr_factor)) * decay, weights, p->count);
    }
    return LK_OK;
}

lk_status lk_lbfgs_judge(lk_lbfgs *l) {
    const lk_optimizer *optimizer = l->optimizer;
    double report[LK_REPORT_SLOTS], loss;
    LK_TRY(lk_read(optimizer->report, LK_F64, report));
    LK_TRY(read_evaluation(l, &loss));
    LK_TRY(lk_fill(optimizer->gradients, 0));
    bool finite = report[LK_REPORT_APPLIED] != 0;
    if (l->search->length == 0) {
        if (finite)
            begin_line(l, loss);
        return LK_OK;
    }
    bool evaluated = report[LK_HEADER_TARGETS] > 0 && report[LK_HEADER_FAILED] == 0;
    if (evaluated && search_line(l, finite ? loss : NAN))
        return LK_OK;
    if (evaluated && !finite) { /* a move that was too long is no fault of the run */
        report[LK_HEADER_LOSS] = l->search->loss * report[LK_HEADER_TARGETS];
        report[LK_REPORT_NORM] = sqrt(dot(l->gradient, l->gradient, l->count));
        report[LK_REPORT_APPLIED] = 1;
        LK_TRY(lk_write(optimizer->report, LK_F64, report));
    }
    return lk_write(optimizer->weights, LK_F64, l->taken);
}
