/* Ops defined by callbacks. They work like built-in ones, eagerly and in static graphs, where the
 * callbacks run on every replay. A model file cannot hold them. */
#ifndef LOCKSTEP_CUSTOM_H
#define LOCKSTEP_CUSTOM_H

#include "lockstep/base.h"

LK_BEGIN_API

/* What a callback gets. The tensors are row-major, on the inputs' device, and valid until it
 * returns. It may use their memory (lk_data, lk_buffer), or run other ops and lk_assign the result;
 * tensors that it makes are freed for it. Later versions may add fields at the end. */
typedef struct {
    void *context;
    void *stream; /* as lk_device_stream: work queued there needs no wait */
    lk_tensor *const *inputs;
    lk_tensor *output; /* forward fills it */
    /* For backward alone: */
    lk_tensor *output_grad;
    lk_tensor *const *input_grads; /* zeros to fill or add to; LK_NONE where none is wanted */
} lk_custom_call;

/* To fail, a callback returns lk_fail(...). */
typedef struct {
    size_t size; /* sizeof(lk_custom_op) */
    const char *name;
    int inputs; /* 1 to LK_MAX_CUSTOM_INPUTS */
    lk_status (*forward)(const lk_custom_call *call);
    lk_status (*backward)(const lk_custom_call *call); /* NULL: the op has no gradient */
} lk_custom_op;

#define LK_MAX_CUSTOM_INPUTS 64

/* Applies `op`, whose output has this shape and dtype. `op` and `context` are not copied: they must
 * outlast the result and any graph that records the call. */
lk_tensor *lk_custom(const lk_custom_op *op, void *context, lk_tensor *const *inputs,
                     lk_shape shape, lk_dtype dtype);

LK_END_API
#endif
