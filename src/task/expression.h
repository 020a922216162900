/* A loss or a metric as a function of means.
 *
 * A task computes each result on its own part of the batch. Followed back through the ops on single
 * numbers, that result ends in leaves: means over the part, each with its count. Means of parts
 * combine exactly, so the same ops on the combined leaves give the result of the whole batch. */
#ifndef LK_TASK_EXPRESSION_H
#define LK_TASK_EXPRESSION_H

#include "src/graph/op.h"

typedef enum {
    LK_LEAF_MEAN,
    LK_LEAF_SUM,    /* within a ratio of sums */
    LK_LEAF_SHARED, /* not from the batch, so alike in all parts: a constant or a penalty */
} lk_leaf_kind;

typedef enum { LK_CONSTANT, LK_LINEAR, LK_NONLINEAR } lk_degree; /* in the batch's leaves */

typedef struct {
    const lk_op *op; /* NULL for a leaf */
    lk_attributes attributes;
    int input_count, input[3]; /* earlier nodes */
    lk_shape shape;
    lk_degree degree;

    lk_leaf_kind kind;
    int leaf;          /* its pair; pair 0 is (1, the part's rows) */
    bool follows_rows; /* its count is the same multiple of the rows in every part */
    /* Only while the part's tensors last. Without `count`, the count is `elements`. */
    lk_tensor *value, *count;
    double elements;
} lk_expression_node;

/* All the results of one call of a task. */
typedef struct {
    lk_expression_node *node;
    size_t count, capacity;
    int leaves;
    uint64_t signature;  /* of the structure; not of the ops' scalars */
    const char *suspect; /* an op that makes a result depend on how the batch is split; or NULL */

    int64_t rows;
    bool fixed_shapes; /* every row of the run has the same shapes */
    bool opaque;       /* takes each result as one mean, as it stands */
    uint64_t stamp;
} lk_expression;

void lk_expression_begin(lk_expression *e, int64_t rows, bool fixed_shapes, bool opaque);
void lk_expression_free(lk_expression *e);
/* `result` was computed under lk_trace_batch. Returns its node, or -1. */
int lk_expression_add(lk_expression *e, lk_tensor *result);

/* Whether the first `nodes` nodes have one count between them, so that a linear function of them is
 * itself a mean. `*count` is then that, or NULL for the rows. */
bool lk_expression_has_one_count(const lk_expression *e, size_t nodes, lk_tensor **count);

/* Writes each leaf's value and count to [leaves, 2] at the front of `pairs`. */
lk_status lk_expression_write(const lk_expression *e, lk_tensor *pairs);

/* Computes the first `nodes` nodes again, into their `value`s, as those of the whole batch.
 * `totals` is [2, leaves]: the sums of value * count and of count over all parts. Their gradients
 * are this part's, scaled so that the mean over parts, weighted by their rows, is the whole
 * batch's. */
lk_status lk_expression_rebuild(lk_expression *e, size_t nodes, lk_tensor *pairs,
                                lk_tensor *totals);

typedef struct {
    double value;
    bool has_targets;
} lk_node_value;

/* On the host. `totals` is [leaves, 2], as above but for the order; `values` is by node. */
lk_status lk_expression_evaluate(const lk_expression *e, const double *totals,
                                 lk_node_value *values);

#endif
