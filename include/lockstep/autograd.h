/* Reverse-mode differentiation. Ops run at once and remember their inputs if one of them
 * requires a gradient. */
#ifndef LOCKSTEP_AUTOGRAD_H
#define LOCKSTEP_AUTOGRAD_H

#include "lockstep/base.h"

LK_BEGIN_API

/* Makes a float tensor with no history a variable, or a constant again. Returns it. */
lk_tensor *lk_set_requires_grad(lk_tensor *tensor, bool required);
bool lk_requires_grad(const lk_tensor *tensor);
/* Asks that a computed tensor's values and gradient stay readable after backward or a replay. */
lk_tensor *lk_keep(lk_tensor *tensor);

/* Adds the gradient of `loss`, which has one element, to that of every variable behind it. */
lk_status lk_backward(lk_tensor *loss);

enum {
    /* Reuses the memory of computed tensors as backward passes them. Afterwards only the output
     * and those given to lk_keep can be read, and the pass cannot be repeated. */
    LK_BACKWARD_RELEASE = 1,
    /* Treats every computed tensor as if given to lk_keep. */
    LK_BACKWARD_KEEP_ALL = 2,
};
/* `upstream` has the shape of `output`, or is LK_NONE for ones. */
lk_status lk_backward_from(lk_tensor *output, lk_tensor *upstream, unsigned flags);

/* The gradient so far, which the tensor owns. Zeros if backward has not reached it. */
lk_tensor *lk_grad(lk_tensor *tensor);
/* Whether backward has reached the tensor since its gradient was last zeroed. */
bool lk_has_grad(const lk_tensor *tensor);
lk_status lk_set_grad(lk_tensor *tensor, lk_tensor *gradient);
lk_status lk_zero_grad(lk_tensor *tensor);

/* The same values, as a variable for lk_gradient. All that is computed from it remembers how, in
 * evaluation too, and backward spends nothing on it. */
lk_tensor *lk_track(lk_tensor *x);
/* The gradient of the sum of `output`, as a result like any other: it can be differentiated again,
 * be part of a loss, and be replayed or saved in a model file. `variable` is tracked, or outside
 * evaluation requires a gradient. If each row of the output depends on its own row of the variable
 * alone, these are the rows' derivatives. */
lk_tensor *lk_gradient(lk_tensor *output, lk_tensor *variable);
/* Likewise, in one pass for several variables. `upstream` is as for lk_backward_from. */
lk_status lk_gradients(lk_tensor *output, lk_tensor *upstream, int count,
                       lk_tensor *const *variables, lk_tensor **gradients);

/* Between these, ops remember nothing. They nest. */
void lk_no_grad_begin(void);
void lk_no_grad_end(void);
/* Likewise, but for lk_track; also, dropout is off and batch norm uses its running statistics. */
void lk_eval_begin(void);
void lk_eval_end(void);
bool lk_is_eval(void);

/* Mark a block of a model, such as one layer of a transformer: lk_block_begin(); ...;
 * x = lk_block_end(x). Under --recompute, what is computed between the two is dropped, but for
 * `result`. It comes back with the same bits when backward, or anything else, first needs it.
 * A block within another has no effect. */
void lk_block_begin(void);
lk_tensor *lk_block_end(lk_tensor *result);
/* --recompute for this thread's own loops and graphs. Returns the old setting, at first false. */
bool lk_set_recompute(bool on);

LK_END_API
#endif
