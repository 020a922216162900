#ifndef LK_NN_MODEL_H
#define LK_NN_MODEL_H

#include "lockstep/nn.h"
#include "src/core/tensor.h"

typedef struct {
    lk_tensor *tensor; /* carries the name; a frozen parameter requires no gradient */
    bool is_statistic, skips_muon, is_adapter;
    bool is_new;      /* loading leaves it alone */
    bool may_narrow;  /* a layer uses it that gives the same dtype from bfloat16 */
    lk_layer *linear; /* that it is the weight of, unless another layer shares it */
    double momentum, lr_factor, decay_factor;
} lk_model_entry;

/* What files hold a model's tensor as. */
static inline lk_dtype lk_stored_dtype(const lk_tensor *tensor) {
    return tensor->dtype == LK_F64 ? LK_F64 : LK_F32;
}

struct lk_model {
    lk_dtype dtype; /* of all its tensors but the narrowed ones */
    double bytes;   /* of all tensors that it was given, even if it refused them */
    bool too_large; /* for the memory; it then lists no tensors, so that none gets any */
    void *names;    /* a tree for tsearch */
    lk_pool pool;
    lk_model_entry *entry;
    size_t count, capacity;
    void **owned; /* layers and names */
    size_t owned_count, owned_capacity;
    int sharers; /* if not 0, its optimizer divides it among teams of so many ranks in a row */
    const char *language; /* its config.json, from lk_language_declare; or NULL */
    bool will_narrow;     /* see lk_model_narrow_frozen */
    double lora_alpha;    /* 0 without adapters */
    struct {
        uint64_t identity; /* of all that it has loaded; 0 for none */
        /* Of the last. The other two are JSON that `lockstep export` has noted, or NULL. */
        const char *path, *fields, *schema;
    } onnx;
    bool in_optimizer;
    bool broken; /* a part of it could not be made */
};

struct lk_layer {
    lk_tensor *(*forward)(const lk_layer *layer, lk_tensor *x, lk_tensor *residual,
                          lk_activation activation);
    lk_tensor *tensor[4];
    const lk_layer *inner[2]; /* of a layer made of others */
    lk_attributes settings;
};

/* A linear layer's tensors. The last two are NULL without an adapter; with one, the layer's numbers
 * are its scale and its dropout. */
enum { LK_LINEAR_WEIGHT, LK_LINEAR_BIAS, LK_LINEAR_A, LK_LINEAR_B };

/* Makes `tensor` a handle of what `values`, which is freed, was one of. */
lk_status lk_move_handle(lk_tensor *tensor, lk_tensor *values);
/* Likewise, of its own values in another dtype. */
lk_status lk_model_convert(lk_tensor *tensor, lk_dtype dtype);

/* Multiplies the learning rate of the matching tensors, on top of lk_model_group. */
lk_status lk_model_scale_rate(lk_model *model, const char *pattern, double factor);

/* Copies `layer` into the model. NULL if one of its first `tensors` tensors is. */
lk_layer *lk_model_add_layer(lk_model *model, lk_layer layer, int tensors);
/* Likewise for a struct of `bytes` that begins with `layer`. */
lk_layer *lk_model_add_large_layer(lk_model *model, const lk_layer *layer, size_t bytes,
                                   int tensors);
/* Adds the parameter LAYER.PART. */
lk_tensor *lk_layer_parameter(lk_model *model, const char *layer, const char *part,
                              lk_tensor *initial);
/* activation(y + residual), for a layer that does not fuse them. */
lk_tensor *lk_finish_layer(lk_tensor *y, lk_tensor *residual, lk_activation activation);

/* LK_BAD_INPUT: the present error, with advice for a model that does not fit. */
lk_status lk_model_too_large(const lk_model *model);

#endif
