#include "src/task/expression.h"

#include "lockstep/device.h"
#include "src/data/order.h"
#include "src/graph/mixing.h"
#include "src/ops/common.h"
#include "src/task/hash.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_DEPTH = 4096 }; /* of ops on single numbers; it bounds the recursion */

/* How a single number was made. A program may well divide a sum by its own rows, which cannot be
 * told from any other constant; so sums count as its own mean over rows, except in a ratio. */
typedef enum {
    PLAIN,       /* from nothing below */
    MEAN,        /* a loss, or lk_mean */
    SUMS,        /* linear in sums over the batch */
    OF_SUMS,     /* another function of those */
    COMBINATION, /* of means, or a ratio of sums */
} origin;

/* To one number, by the op for all elements or by that for an axis. */
static bool reduces(const lk_tensor *tensor, const char *all, const char *along) {
    return LK_IS_ONE_OF(tensor->node, all, along) && tensor->shape.ndim == 0 &&
           tensor->node->input[0]->shape.ndim > 0;
}

/* A count that is passed on from an input is the same tensor. */
static bool is_loss(const lk_tensor *tensor) {
    for (int i = 0; tensor->node && i < tensor->node->input_count; i++)
        if (tensor->node->input[i]->targets == tensor->targets)
            return false;
    return tensor->targets;
}

static bool can_repeat(const lk_node *node) {
    if (!node || node->context || node->input_count > 3)
        return false;
    for (int i = 0; i < node->input_count; i++)
        if (node->input[i] == LK_NONE || lk_count(node->input[i]) != 1)
            return false;
    return !LK_IS_ONE_OF(node, "dropout") && lk_find_op(node->op->name) == node->op;
}

static bool made_of_sums(origin o) {
    return o == SUMS || o == OF_SUMS;
}

static origin origin_of(lk_expression *e, lk_tensor *tensor, int depth);

static bool is_ratio_of_sums(lk_expression *e, const lk_node *node, int depth) {
    return LK_IS_ONE_OF(node, "div") && made_of_sums(origin_of(e, node->input[0], depth)) &&
           made_of_sums(origin_of(e, node->input[1], depth));
}

static origin find_origin(lk_expression *e, lk_tensor *tensor, int depth) {
    const lk_node *node = tensor->node;
    if (is_loss(tensor) || reduces(tensor, "mean", "mean_axis"))
        return MEAN;
    if (reduces(tensor, "sum", "sum_axis"))
        return lk_from_batch(node->input[0]) ? SUMS : PLAIN;
    if (depth == MAX_DEPTH || !can_repeat(node))
        return PLAIN;
    bool varies[3] = {false}, found[COMBINATION + 1] = {false}, other_rows = false;
    for (int i = 0; i < node->input_count; i++) {
        origin o = origin_of(e, node->input[i], depth + 1);
        found[o] = true;
        varies[i] = o != PLAIN || lk_from_batch(node->input[i]);
        other_rows |= o == PLAIN && varies[i];
    }
    if (found[MEAN] || found[COMBINATION] || is_ratio_of_sums(e, node, depth + 1))
        return COMBINATION;
    if (other_rows || (!found[SUMS] && !found[OF_SUMS]))
        return PLAIN;
    return !found[OF_SUMS] && lk_is_linear_in(node, varies) ? SUMS : OF_SUMS;
}

/* The tensors' scratch remembers the origin, and in `users_left` the node once there is one. */
static origin origin_of(lk_expression *e, lk_tensor *tensor, int depth) {
    if (tensor->visit != e->stamp) {
        tensor->users = (int)find_origin(e, tensor, depth);
        tensor->users_left = -1;
        tensor->visit = e->stamp;
    }
    return (origin)tensor->users;
}

/* Whether a program's sums seem to have been divided by its rows on the way. It only decides on a
 * warning. */
static bool divides_by_rows(const lk_expression *e, const lk_tensor *tensor) {
    for (int depth = 0; depth < 8 && tensor->node; depth++, tensor = tensor->node->input[0]) {
        const lk_node *node = tensor->node;
        double p = fabs(node->attributes.number[0]), rows = (double)e->rows;
        if (LK_IS_ONE_OF(node, "div", "mean_axis") ||
            (LK_IS_ONE_OF(node, "div_scalar") && p >= rows) ||
            (LK_IS_ONE_OF(node, "mul_scalar") && p * rows <= 1.001))
            return true;
    }
    return false;
}

static int append(lk_expression *e, const lk_expression_node *node) {
    if (lk_reserve(&e->node, &e->capacity, e->count + 1, sizeof *node) != LK_OK)
        return -1;
    e->signature = node->op ? lk_hash_text(e->signature, node->op->name)
                            : lk_scramble(e->signature + node->kind + 1);
    for (int i = 0; i < node->input_count; i++)
        e->signature = lk_scramble(e->signature + (uint64_t)node->input[i]);
    e->node[e->count] = *node;
    return (int)e->count++;
}

static int add_leaf(lk_expression *e, lk_tensor *tensor, origin o, bool as_sum) {
    const lk_node *node = tensor->node;
    bool shared = o == PLAIN && !lk_from_batch(tensor) && !tensor->targets && !e->opaque;
    lk_expression_node leaf = {.shape = tensor->shape,
                               .degree = shared ? LK_CONSTANT : LK_LINEAR,
                               .kind = as_sum   ? LK_LEAF_SUM
                                       : shared ? LK_LEAF_SHARED
                                                : LK_LEAF_MEAN,
                               .leaf = e->leaves++,
                               .follows_rows = !as_sum,
                               .value = tensor,
                               .count = tensor->targets,
                               .elements = as_sum ? 1 : (double)e->rows};
    if (leaf.count) {
        leaf.follows_rows =
            e->fixed_shapes && LK_IS_ONE_OF(node, "mean_loss") && node->input[1] == LK_NONE;
    } else if (o == MEAN && !e->fixed_shapes) {
        const lk_tensor *terms = node->input[0];
        leaf.elements = (double)(lk_count(terms) * (lk_pools_rows(terms) ? e->rows : 1));
        leaf.follows_rows = false;
    }
    if (o == SUMS && !as_sum && !divides_by_rows(e, tensor))
        e->suspect = "lk_sum";
    if (reduces(tensor, "mean", "mean_axis") && lk_pools_rows(node->input[0]) &&
        LK_IS_ONE_OF(node->input[0]->node, "sum_axis"))
        e->suspect = "lk_sum_axis";
    if (lk_from_batch(tensor) && LK_IS_ONE_OF(node, "max", "min"))
        e->suspect = LK_IS_ONE_OF(node, "max") ? "lk_max" : "lk_min";
    return append(e, &leaf);
}

static int add_node(lk_expression *e, lk_tensor *tensor, bool in_ratio, int depth);

static int add_op(lk_expression *e, lk_tensor *tensor, bool in_ratio, int depth) {
    const lk_node *node = tensor->node;
    lk_expression_node made = {.op = node->op,
                               .attributes = node->attributes,
                               .input_count = node->input_count,
                               .shape = tensor->shape};
    in_ratio |= is_ratio_of_sums(e, node, depth + 1);
    bool varies[3] = {false};
    for (int i = 0; i < node->input_count; i++) {
        if ((made.input[i] = add_node(e, node->input[i], in_ratio, depth + 1)) < 0)
            return -1;
        lk_degree degree = e->node[made.input[i]].degree;
        varies[i] = degree != LK_CONSTANT;
        made.degree = degree > made.degree ? degree : made.degree;
    }
    if (made.degree == LK_LINEAR && !lk_is_linear_in(node, varies))
        made.degree = LK_NONLINEAR;
    return append(e, &made);
}

static int add_node(lk_expression *e, lk_tensor *tensor, bool in_ratio, int depth) {
    origin o = origin_of(e, tensor, depth);
    if (tensor->users_left >= 0)
        return tensor->users_left;
    bool as_sum = o == SUMS && in_ratio && reduces(tensor, "sum", "sum_axis");
    bool opens = o == COMBINATION || o == OF_SUMS || (o == SUMS && in_ratio && !as_sum);
    return tensor->users_left =
               opens ? add_op(e, tensor, in_ratio, depth) : add_leaf(e, tensor, o, as_sum);
}

void lk_expression_begin(lk_expression *e, int64_t rows, bool fixed_shapes, bool opaque) {
    static uint64_t stamps = UINT64_C(1) << 63; /* apart from those of lk_walk_graph */
    *e = (lk_expression){.node = e->node,
                         .capacity = e->capacity,
                         .leaves = 1,
                         .rows = rows,
                         .fixed_shapes = fixed_shapes,
                         .opaque = opaque,
                         .stamp = __atomic_add_fetch(&stamps, 1, __ATOMIC_RELAXED)};
}

void lk_expression_free(lk_expression *e) {
    free(e->node);
}

int lk_expression_add(lk_expression *e, lk_tensor *result) {
    return e->opaque ? add_leaf(e, result, PLAIN, false) : add_node(e, result, false, 0);
}

bool lk_expression_has_one_count(const lk_expression *e, size_t nodes, lk_tensor **count) {
    const lk_expression_node *last = NULL;
    int varying = 0, following = 0;
    for (const lk_expression_node *n = e->node; n < e->node + nodes; n++) {
        if (n->op || n->kind == LK_LEAF_SHARED)
            continue;
        last = n;
        varying++;
        following += n->follows_rows;
    }
    *count = varying == 1 ? last->count : NULL;
    if (varying == 1 && !last->count && !last->follows_rows && last->kind == LK_LEAF_MEAN)
        return (*count = lk_full_on(last->value->device, LK_SCALAR, LK_F32, last->elements));
    return *count || following == varying;
}

static lk_tensor *element(lk_tensor *tensor, int64_t index) {
    return lk_strided(tensor, LK_SCALAR, NULL, index);
}

lk_status lk_expression_write(const lk_expression *e, lk_tensor *pairs) {
    LK_TRY(lk_fill(element(pairs, 0), 1));
    LK_TRY(lk_fill(element(pairs, 1), (double)e->rows));
    for (const lk_expression_node *n = e->node; n < e->node + e->count; n++) {
        if (n->op)
            continue;
        lk_tensor *count = element(pairs, 2 * n->leaf + 1);
        LK_TRY(lk_copy(element(pairs, 2 * n->leaf), lk_packed_as(n->value, LK_SCALAR)));
        LK_TRY(n->count ? lk_copy(count, lk_packed_as(n->count, LK_SCALAR))
                        : lk_fill(count, n->elements));
    }
    return LK_OK;
}

/* Stands for a leaf: it has the whole batch's value, and passes on a share of its gradient. */
enum { OWN, WHOLE, SHARE };

static lk_tensor *whole_forward(lk_node *node) {
    return lk_packed_as(node->input[WHOLE], node->input[OWN]->shape);
}

static lk_status whole_backward(lk_node *node, lk_tensor *grad) {
    return lk_add_grad(node->input[OWN], lk_mapped(LK_FORMULA_weigh, node->input[SHARE]->dtype,
                                                   grad, node->input[SHARE], 0));
}

static const lk_op whole_op = {
    .name = "batch_loss", .forward = whole_forward, .backward = whole_backward, .inputs = 3};

lk_status lk_expression_rebuild(lk_expression *e, size_t nodes, lk_tensor *pairs,
                                lk_tensor *totals) {
    lk_shape shape = LK_SHAPE(lk_size(totals, 1));
    lk_tensor *sums = lk_strided(totals, shape, NULL, 0);
    lk_tensor *counts = lk_strided(totals, shape, NULL, shape.size[0]);
    lk_tensor *means = lk_mapped(LK_FORMULA_ratio, totals->dtype, sums, counts, 0);
    lk_tensor *own_counts = lk_strided(pairs, shape, (int64_t[]){2}, 1);
    lk_tensor *scale =
        lk_mapped(LK_FORMULA_ratio, totals->dtype, element(counts, 0), element(pairs, 1), 0);
    lk_tensor *shares =
        lk_mapped(LK_FORMULA_mul, totals->dtype,
                  lk_mapped(LK_FORMULA_ratio, totals->dtype, own_counts, counts, 0), scale, 0);
    for (lk_expression_node *n = e->node; n < e->node + nodes; n++) {
        lk_tensor *inputs[3];
        for (int i = 0; i < n->input_count; i++)
            inputs[i] = e->node[n->input[i]].value;
        if (n->op)
            n->value = lk_apply(n->op, &n->attributes, NULL, n->input_count, inputs);
        else if (n->kind == LK_LEAF_SUM)
            n->value = LK_APPLY(&whole_op, NULL, n->value, element(sums, n->leaf), scale);
        else if (n->kind == LK_LEAF_MEAN)
            n->value = LK_APPLY(&whole_op, NULL, n->value, element(means, n->leaf),
                                element(shares, n->leaf));
        LK_TRY(lk_check_values(n->value));
    }
    return LK_OK;
}

static lk_status evaluate_op(const lk_expression *e, const lk_expression_node *n,
                             lk_node_value *values) {
    lk_node_value *result = &values[n - e->node];
    *result = (lk_node_value){0};
    lk_scope scope;
    lk_scope_open(&scope);
    lk_tensor *inputs[3];
    for (int i = 0; i < n->input_count; i++) {
        lk_node_value *input = &values[n->input[i]];
        inputs[i] = lk_new_from_host(lk_cpu(), e->node[n->input[i]].shape, LK_F64, &input->value);
        result->has_targets |= input->has_targets;
    }
    lk_status status = lk_read(lk_apply(n->op, &n->attributes, NULL, n->input_count, inputs),
                               LK_F64, &result->value);
    lk_scope_close(&scope, NULL);
    return status;
}

lk_status lk_expression_evaluate(const lk_expression *e, const double *totals,
                                 lk_node_value *values) {
    for (const lk_expression_node *n = e->node; n < e->node + e->count; n++) {
        if (n->op) {
            LK_TRY(evaluate_op(e, n, values));
            continue;
        }
        double sum = totals[2 * n->leaf], count = totals[2 * n->leaf + 1];
        values[n - e->node] = (lk_node_value){n->kind == LK_LEAF_SUM ? sum
                                              : count != 0           ? sum / count
                                                                     : 0,
                                              count != 0 && n->kind != LK_LEAF_SHARED};
    }
    return LK_OK;
}
