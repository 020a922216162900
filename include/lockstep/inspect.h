/* The graph behind a tensor. For a static graph, pass lk_graph_output: it remembers every op. An
 * eager result remembers only the ops that a gradient would pass through.
 *
 * Tensors that these calls hand out are borrowed, and last as long as `output`. */
#ifndef LOCKSTEP_INSPECT_H
#define LOCKSTEP_INSPECT_H

#include "lockstep/base.h"

LK_BEGIN_API

/* Bits, so that `kinds` below can name several. */
typedef enum {
    LK_KIND_CONSTANT = 1,
    LK_KIND_VARIABLE = 2, /* has no history, and requires a gradient */
    LK_KIND_COMPUTED = 4,
    LK_KIND_ANY = 7,
} lk_tensor_kind;

lk_tensor_kind lk_kind_of(const lk_tensor *tensor);
/* What computed the tensor, such as "add"; empty for the other kinds, which have no inputs. */
const char *lk_op_name(const lk_tensor *tensor);
int lk_input_count(const lk_tensor *tensor);
/* LK_NONE for one that was left out. */
lk_tensor *lk_input(const lk_tensor *tensor, int index);

/* Calls `visitor` once for each tensor of those kinds, `output` included, and for each after its
 * inputs. Stops at the first status other than LK_OK, and returns it. */
typedef lk_status lk_visitor(lk_tensor *tensor, void *context);
lk_status lk_visit(lk_tensor *output, unsigned kinds, lk_visitor *visitor, void *context);

/* These fill in at most `capacity` items and return how many there are in all, or -1. */
int64_t lk_list_tensors(lk_tensor *output, unsigned kinds, lk_tensor **list, int64_t capacity);
typedef struct {
    lk_tensor *parameter, *gradient;
} lk_gradient_pair;
/* Each variable with its lk_grad. */
int64_t lk_list_gradients(lk_tensor *output, lk_gradient_pair *list, int64_t capacity);

/* lk_zero_grad on every tensor. */
lk_status lk_zero_grads(lk_tensor *output);
/* Plain gradient descent, in place: variable -= learning_rate * gradient. See also optim.h. */
lk_status lk_descend(lk_tensor *output, double learning_rate);

LK_END_API
#endif
