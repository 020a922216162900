#ifndef LK_PREDICT_PREDICTOR_H
#define LK_PREDICT_PREDICTOR_H

#include "lockstep/predict.h"
#include "src/graph/op.h"
#include "src/io/weight_file.h"

/* A node of the description. With neither `op` nor `tensor`, it is the input. */
typedef struct {
    const lk_op *op;
    lk_tensor *tensor;      /* a parameter or a constant */
    int stretched_axes;     /* if not 0, `tensor` is one value, and the integers are its shape */
    lk_attributes settings; /* for no rows */
    int64_t per_row[16];    /* what each row adds to the integers */
    int input_count;
    int *input;    /* earlier nodes, or -1 for one left out */
    int last_user; /* after which its result is freed */
} lk_model_node;

typedef struct {
    lk_tensor *mean, *deviation; /* float64 [values of a row]; NULL if not standardized */
} lk_scaling;

struct lk_predictor {
    lk_predictor_info info;
    lk_device *device;
    lk_device *scaling_device; /* the same if it has float64, otherwise the CPU */
    lk_pool pool;              /* holds every tensor here */
    lk_scaling x_scaling, y_scaling;
    lk_model_node *node; /* the last is the output */
    int count, most_inputs;
    char *schema;
};

/* description.c. Trusts nothing in it, and leaves the ops' settings for the ops to check. Sets
 * y_shape to that of the training targets. Call it inside a scope. */
lk_status lk_read_description(lk_predictor *predictor, const json_t *description,
                              const lk_weight_file *weights);

/* run.c. Records the model without running it, which checks every op, and sets y_shape. */
lk_status lk_rehearse(lk_predictor *predictor);

/* The tensor itself if it is there already, otherwise a copy. */
static inline lk_tensor *lk_on_device(lk_tensor *tensor, lk_device *device) {
    return tensor && tensor->device == device ? tensor : lk_to_device(tensor, device);
}

#endif
