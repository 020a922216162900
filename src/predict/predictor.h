#ifndef LK_PREDICT_PREDICTOR_H
#define LK_PREDICT_PREDICTOR_H

#include "lockstep/predict.h"
#include "src/graph/op.h"
#include "src/io/weight_file.h"
#include "src/predict/model_file.h"
#include "src/predict/record.h"

/* A node of the description. With neither `op` nor `tensor`, it is a field or a mask. */
typedef struct {
    const lk_op *op;
    lk_tensor *tensor; /* a parameter or a constant */
    int field;
    bool is_mask;
    int stretched_axes;     /* if not 0, `tensor` is one value, and the integers are its shape */
    lk_attributes settings; /* for no rows */
    int64_t per_row[16];    /* what each row adds to the integers */
    int64_t per_size[LK_MAX_FREE_AXES][16]; /* and each place that a free axis has gained */
    int input_count;
    int *input;    /* earlier nodes, or -1 for one left out */
    int last_user; /* after which its result is freed */
    bool predicts; /* some output depends on it */
} lk_model_node;

typedef struct {
    lk_tensor *mean, *deviation; /* float64 [values of a row]; NULL if not standardized */
    lk_tensor *fill;             /* likewise, for the values before any marks; NULL if gaps stay */
} lk_scaling;

typedef struct {
    lk_field_info info;
    char name[LK_NAME_BYTES];
    int node;
    int target;         /* the field of its name, or -1 */
    lk_tensor *learned; /* by class: 0 if no training row had it; NULL if all occurred */
} lk_model_output;

struct lk_predictor {
    lk_predictor_info info;
    lk_dtype dtype; /* float64 if a field is */
    lk_device *device;
    lk_device *scaling_device; /* the same if it has float64, otherwise the CPU */
    lk_pool pool;              /* holds every tensor here */
    lk_field_record record;    /* a target that an output needs has become an input */
    lk_scaling scaling[LK_MAX_NAMES];
    lk_model_output output[LK_MAX_NAMES];
    const lk_field_info *inputs[LK_MAX_NAMES], *targets[LK_MAX_NAMES], *outputs[LK_MAX_NAMES];
    lk_model_node *node;
    int count, most_inputs;
    json_t *results; /* the terms and metrics, or a string that says why there are none; checked */
    char *schema;
    bool warned_of_scale;
    lk_shape trained[LK_MAX_NAMES]; /* by field */
    int64_t gained[LK_MAX_FREE_AXES];
    struct lk_onnx *onnx; /* in place of the nodes; or NULL */
    bool is_noted;        /* its file gave the record, as a description would */
    bool awaits_shapes;   /* the outputs' are unknown until that has seen its inputs' */
};

/* description.c. Trusts nothing in it, and leaves the ops' settings for the ops to check. Call it
 * inside a scope. */
lk_status lk_read_description(lk_predictor *predictor, const json_t *description,
                              const lk_weight_file *weights);

/* schema.c. After lk_rehearse: the statistics, what fills gaps, and which classes training lacked.
 * Call it inside a scope. */
lk_status lk_read_schema(lk_predictor *predictor);

/* resize.c. From now on the model takes `row` as its first input, if that differs from the present
 * one only along free axes. Otherwise, and after a failure, it stays as it is. */
lk_status lk_fit_free_axes(lk_predictor *predictor, lk_shape row);

/* run.c. Records the model without running it, which checks every op, and completes `info`. */
lk_status lk_rehearse(lk_predictor *predictor);

/* By field, in the record's dtypes and shapes. A mask may be NULL, for ones. */
typedef struct {
    int64_t rows;
    lk_tensor *values[LK_MAX_NAMES], *masks[LK_MAX_NAMES];
} lk_model_inputs;

/* A list by node, from malloc, in which the tensors of outputs and results are valid. */
lk_tensor **lk_run_nodes(const lk_predictor *predictor, const lk_model_inputs *inputs,
                         bool only_outputs);
/* Likewise for the outputs alone, from inputs without values. Call it while recording. */
lk_tensor **lk_run_on_blanks(const lk_predictor *predictor, int64_t rows);

/* onnx.c. Inside a scope. */
lk_status lk_load_onnx_predictor(lk_predictor *predictor, const char *path);
/* The axes that the file leaves open take their sizes from these inputs. */
lk_status lk_fit_onnx_inputs(lk_predictor *predictor, const lk_fed_field *given);
/* For lk_run_nodes; the list is by output. */
lk_tensor **lk_run_onnx(const lk_predictor *predictor, const lk_model_inputs *inputs);

/* The tensor itself if it is there already, otherwise a copy. */
static inline lk_tensor *lk_on_device(lk_tensor *tensor, lk_device *device) {
    return tensor && tensor->device == device ? tensor : lk_to_device(tensor, device);
}

#endif
