/* A hand-written loop weighs each part of a batch by one count, which is right only for a loss that
 * is one mean. This looks for the usual ways in which it is not. */
#include "src/graph/op.h"
#include "src/optim/optimizer.h"

#include <string.h>

enum { MOST_VISITS = 256 };

typedef struct {
    const lk_tensor *weighted; /* the weights of a mean that has some */
    bool has_plain, differs;
    int visits;
} survey;

static bool is_named(const lk_node *node, const char *const *names) {
    while (*names && strcmp(node->op->name, *names) != 0)
        names++;
    return *names;
}

/* Returns whether a mean over the batch lies behind `tensor`. */
static bool visit(survey *s, const lk_tensor *tensor) {
    static const char *const losses[] = {"mean_loss", "cross_entropy", NULL};
    static const char *const linear[] = {"add",        "sub",        "neg",        "add_scalar",
                                         "sub_scalar", "mul_scalar", "div_scalar", "cast",
                                         "reshape",    "mul",        "div",        NULL};
    const lk_node *node = tensor->node;
    if (!node || lk_count(tensor) != 1 || s->visits++ > MOST_VISITS)
        return false;
    if (is_named(node, losses)) {
        const lk_tensor *weights = node->input[node->input_count - 1];
        s->has_plain |= weights == LK_NONE;
        s->differs |= weights != LK_NONE && s->weighted && s->weighted != weights;
        s->weighted = weights == LK_NONE ? s->weighted : weights;
        return true;
    }
    if (strcmp(node->op->name, "mean") == 0 && node->input[0]->rows.kind == LK_ROWS_ALONG)
        return s->has_plain = true;
    int means = 0;
    bool divides = false;
    for (int i = 0; i < node->input_count; i++)
        if (visit(s, node->input[i])) {
            means++;
            divides |= i == 1 && strcmp(node->op->name, "div") == 0;
        }
    s->differs |= divides || (means > 0 && !is_named(node, linear)) ||
                  (means > 1 && strcmp(node->op->name, "mul") == 0);
    return means > 0;
}

void lk_warn_unless_one_mean(lk_optimizer *optimizer, const lk_tensor *loss) {
    survey s = {0};
    if (!loss || optimizer->warned_of_loss)
        return;
    visit(&s, loss);
    if (s.differs || (s.weighted && s.has_plain))
        lk_warn_once(&optimizer->warned_of_loss,
                     "lk_optimizer_backward: the loss is not one mean, so it depends on how the "
                     "batch is split between ranks and micro-batches. The trainer makes it exact; "
                     "see lockstep/task.h");
}
