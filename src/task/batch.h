/* One call of a task: the fields that it is given, and the results that it declares. */
#ifndef LK_TASK_BATCH_H
#define LK_TASK_BATCH_H

#include "lockstep/task.h"
#include "src/data/names.h"
#include "src/task/expression.h"

typedef struct {
    lk_tensor *values, *mask; /* the second may be LK_NONE */
    int64_t classes;          /* 0 if they are not known */
    char name[LK_NAME_BYTES];
} lk_batch_input;

/* In the current pool. While recording, they take no memory. */
lk_status lk_batch_input_new(lk_batch_input *input, const lk_field_info *field, lk_device *device,
                             int64_t rows);

/* How a tally's sums become a metric. */
typedef struct {
    /* Turns one part's sums into some that can be added up; may be NULL. */
    void (*widen)(double *sums);
    double (*finish)(const double *totals, int64_t count); /* NULL: the totals are the metric */
} lk_tally_rule;

typedef enum { LK_TERM, LK_METRIC, LK_TALLY } lk_result_kind;

typedef struct {
    char name[LK_NAME_BYTES];
    lk_result_kind kind;
    double weight;      /* of a term */
    lk_tensor *tensor;  /* only while the call's tensors last */
    int node;           /* of a term or a metric */
    lk_tally_rule rule; /* of a tally, as are the rest */
    int64_t place, length;
    /* For one that lk_batch_score made: the kind, and the three tensors, which last as `tensor`. */
    int score;
    lk_tensor *scored[3];
} lk_declared_result;

/* What a call declared, and how its sums lie in one row: the expression's pairs, of which
 * those of the loss come first, and then the tallies. */
typedef struct {
    lk_declared_result result[LK_MAX_NAMES];
    int count, terms;
    lk_expression expression;
    size_t loss_nodes;
    int loss_leaves;
    int64_t width;
    uint64_t names, loss_signature, signature;
    /* The loss is one mean, so parts combine with no exchange: over `loss_count`, which lasts as
     * the other tensors, or if that is NULL over the rows. */
    bool loss_is_mean;
    lk_tensor *loss_count;
    const char *mixing_op; /* see graph/mixing.h */
} lk_layout;

/* For lk_batch_default_loss. */
typedef struct {
    double label_smoothing;
    float *class_weights; /* from malloc, or NULL */
    int64_t classes;      /* their number */
} lk_loss_options;

/* class_weights.c. Collective. `text` is the flag's, and `dataset` may be NULL. */
lk_status lk_choose_class_weights(lk_loss_options *options, const char *text, lk_comm *comm,
                                  lk_dataset *dataset);

struct lk_batch {
    const lk_batch_input *input;
    int inputs;
    lk_loss_options loss_options;
    lk_layout *layout; /* receives the terms and metrics */
    bool only_outputs; /* the short form then leaves out its loss */
    struct lk_batch_output {
        char name[LK_NAME_BYTES];
        lk_tensor *tensor;
    } output[LK_MAX_NAMES];
    int outputs;
    bool outputs_touched_host; /* the recording had, when the last was given */
    bool took_loss_options;    /* the default loss of labels was used */
    lk_status status;
    char message[1024];
};

/* Calls either form of the task on a batch whose first five fields are set. */
lk_status lk_batch_run(lk_batch *batch, const lk_task *task);
/* Keeps the first failure, and returns whether there has been none. */
bool lk_batch_note(lk_batch *batch, lk_status status);
const lk_batch_input *lk_batch_find(lk_batch *batch, const char *name);
/* NULL after a failure. */
lk_declared_result *lk_batch_add_tally(lk_batch *batch, const char *name, lk_tensor *sums,
                                       lk_tally_rule rule);

/* After lk_batch_run: works out the rest of the layout. See lk_expression for the arguments. */
lk_status lk_layout_finish(lk_layout *layout, int64_t rows, bool fixed_shapes, bool opaque);
/* Whether a step has more to report than its loss. */
bool lk_layout_has_more(const lk_layout *layout);
/* Fills [width]. */
lk_status lk_layout_write(const lk_layout *layout, lk_tensor *sums);
/* The weighted sum of the terms: as the task gave them, or after lk_expression_rebuild. */
lk_tensor *lk_layout_loss(const lk_layout *layout, bool rebuilt);

/* short_form.c: `forward` and `loss` as a batch function. */
void lk_run_short_form(const lk_task *task, lk_batch *batch);

/* Whether it has a label for each of its tokens, so that classes are too many to go through. */
bool lk_is_text(const lk_batch *batch);

/* scores.c. Whether the prediction has a row of class scores for each label. */
bool lk_scores_labels(const lk_tensor *prediction, const lk_tensor *labels);
/* Of the totals of LK_ACCURACY. */
enum { LK_LABELS_RIGHT, LK_LABELS_WEIGHT, LK_LABELS_COUNTED };

#endif
