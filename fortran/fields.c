/* Named fields for the Fortran module. A Fortran program has no tensors, so it declares its inputs,
 * outputs, loss terms and metrics, and this file is the batch function that follows from them. */
#include "lockstep/lockstep.h"

#include <stdlib.h>
#include <string.h>

enum { MOST = 64, NAME_BYTES = 64 };

/* lockstep_c.f90 has the same numbers. */
typedef enum { INPUT, OUTPUT, TERM, METRIC, ROLES } role;

typedef struct {
    char name[NAME_BYTES];
    int64_t size;     /* an input's classes, or 0; an output's values */
    int output, kind; /* of a term or a metric */
    double weight;
} declaration;

typedef struct {
    lk_tensor *(*forward)(void *network, lk_tensor *x);
    void *network;
    lk_dtype dtype; /* of the network's weights, and so of its inputs */
    declaration declared[ROLES][MOST];
    int count[ROLES];

    /* What has been set since the last feed. Values that were refused are NULL. */
    lk_fed_field set[MOST + 1];
    char set_name[MOST][NAME_BYTES];
    lk_pool *pool;
} lk_fortran_fields;

static lk_tensor *huber(lk_tensor *prediction, lk_tensor *target, lk_tensor *weights) {
    return lk_huber(prediction, target, 1, weights);
}

static const struct {
    const char *name;
    lk_tensor *(*mean)(lk_tensor *prediction, lk_tensor *target, lk_tensor *weights);
    int score; /* -1 for a mean */
} kinds[] = {
    {"default", NULL, -1},
    {"mse", lk_mse, -1},
    {"mae", lk_mae, -1},
    {"huber", huber, -1},
    {"cross_entropy", lk_cross_entropy, -1},
    {"binary_cross_entropy", lk_binary_cross_entropy_logits, -1},
    {"rmse", NULL, LK_RMSE},
    {"r2", NULL, LK_R2},
    {"accuracy", NULL, LK_ACCURACY},
    {"balanced_accuracy", NULL, LK_BALANCED_ACCURACY},
    {"f1", NULL, LK_F1},
    {"auc", NULL, LK_AUC},
};

int lk_fortran_dtype(lk_trainer *trainer) {
    const char *precision = lk_trainer_flag(trainer, "precision");
    return precision && strcmp(precision, "fp64") == 0 ? LK_F64 : LK_F32;
}

lk_fortran_fields *lk_fortran_fields_new(lk_tensor *(*forward)(void *, lk_tensor *), void *network,
                                         int dtype) {
    lk_fortran_fields *f = calloc(1, sizeof *f);
    if (f && (f->pool = lk_pool_new())) {
        f->forward = forward;
        f->network = network;
        f->dtype = (lk_dtype)dtype;
        return f;
    }
    free(f);
    return lk_fail(LK_OUT_OF_MEMORY, "out of host memory"), NULL;
}

void lk_fortran_fields_free(lk_fortran_fields *f) {
    if (f)
        lk_pool_free(f->pool);
    free(f);
}

static int find(const lk_fortran_fields *f, role r, const char *name) {
    for (int i = 0; i < f->count[r]; i++)
        if (strcmp(f->declared[r][i].name, name) == 0)
            return i;
    return -1;
}

static lk_status check_name(const char *name) {
    if (*name && strlen(name) < NAME_BYTES)
        return LK_OK;
    return lk_fail(LK_BAD_INPUT, "a name has 1 to %d letters, not '%.100s'", NAME_BYTES - 1, name);
}

/* Without declared outputs there is one, "y". */
static lk_status choose_measure(const lk_fortran_fields *f, role r, const char *output,
                                const char *kind, declaration *made) {
    made->output = f->count[OUTPUT] == 0 && strcmp(output, "y") == 0 ? 0 : find(f, OUTPUT, output);
    if (made->output < 0)
        return lk_fail(LK_BAD_INPUT, "%s: there is no output '%.100s'; call add_output first",
                       made->name, output);
    for (made->kind = 0; made->kind < (int)(sizeof kinds / sizeof *kinds); made->kind++)
        if (strcmp(kinds[made->kind].name, kind) == 0 &&
            (r == METRIC || kinds[made->kind].score < 0))
            return LK_OK;
    return lk_fail(
        LK_BAD_INPUT, "%s: there is no kind '%.100s'; use mse, mae, huber, cross_entropy%s",
        made->name, kind,
        r == TERM ? " or binary_cross_entropy"
                  : ", binary_cross_entropy, rmse, r2, accuracy, balanced_accuracy, f1 or auc");
}

/* Here and below, a NULL `f` comes with an error. */
lk_status lk_fortran_declare(lk_fortran_fields *f, role r, const char *name, int64_t size,
                             const char *output, const char *kind, double weight) {
    if (!f || check_name(name) != LK_OK)
        return lk_error_status();
    if (find(f, r, name) >= 0 || f->count[r] == MOST)
        return lk_fail(LK_BAD_INPUT, "'%s' has been added already, or %d others have", name, MOST);
    if (size < (r == OUTPUT))
        return lk_fail(LK_BAD_INPUT, "%s cannot have a size of %lld", name, (long long)size);
    declaration made = {.size = size, .weight = weight};
    memcpy(made.name, name, strlen(name) + 1);
    if (r >= TERM && choose_measure(f, r, output, kind, &made) != LK_OK)
        return lk_error_status();
    f->declared[r][f->count[r]++] = made;
    return LK_OK;
}

static int input_count(const lk_fortran_fields *f) {
    return f->count[INPUT] ? f->count[INPUT] : 1;
}

static const char *input_name(const lk_fortran_fields *f, int i) {
    return f->count[INPUT] ? f->declared[INPUT][i].name : "x";
}

static const char *output_name(const lk_fortran_fields *f, int i) {
    return f->count[OUTPUT] ? f->declared[OUTPUT][i].name : "y";
}

static bool on_one_grid(lk_tensor *const *x, int count) {
    for (int i = 0; i < count; i++) {
        lk_shape own = lk_shape_of(x[i]), first = lk_shape_of(x[0]);
        own.size[1] = first.size[1];
        if (own.ndim < 3 || !lk_shape_equal(own, first))
            return false;
    }
    return true;
}

/* Inputs on one grid become channels; others are flattened. The outputs share out the result. */
static lk_status run_network(const lk_fortran_fields *f, lk_tensor **x, lk_tensor **y) {
    int count = input_count(f);
    for (int i = 0; i < count; i++) {
        int64_t classes = f->declared[INPUT][i].size;
        x[i] = classes ? lk_flatten(lk_one_hot(x[i], classes, f->dtype)) : lk_cast(x[i], f->dtype);
        if (!x[i])
            return lk_error_status();
    }
    bool flattens = count > 1 && !on_one_grid(x, count);
    for (int i = 0; flattens && i < count; i++)
        x[i] = lk_flatten(x[i]);
    lk_tensor *all = y[0] = f->forward(f->network, count > 1 ? lk_concat(x, count, 1) : x[0]);
    int64_t used = 0;
    for (int i = 0; all && i < f->count[OUTPUT]; i++)
        used += f->declared[OUTPUT][i].size;
    if (used > 0 && used != lk_size(all, 1))
        return lk_fail(LK_BAD_INPUT,
                       "the outputs' sizes add up to %lld, but the last layer gives %lld",
                       (long long)used, (long long)lk_size(all, 1));
    for (int i = f->count[OUTPUT]; i-- > 0; used -= f->declared[OUTPUT][i].size)
        y[i] = lk_slice(all, 1, used - f->declared[OUTPUT][i].size, used);
    return all ? LK_OK : lk_error_status();
}

static void measure(lk_batch *batch, role r, const declaration *d, const char *field,
                    lk_tensor *prediction) {
    lk_tensor *target = lk_batch_field(batch, field), *mask = lk_batch_mask(batch, field);
    if (kinds[d->kind].score >= 0) {
        lk_batch_score(batch, d->name, (lk_score)kinds[d->kind].score, prediction, target, mask);
        return;
    }
    if (target && prediction && lk_count(prediction) == lk_count(target))
        prediction = lk_reshape(prediction, lk_shape_of(target));
    lk_tensor *mean = kinds[d->kind].mean ? kinds[d->kind].mean(prediction, target, mask)
                                          : lk_batch_default_loss(batch, field, prediction);
    if (r == TERM)
        lk_batch_loss(batch, d->name, mean, d->weight);
    else
        lk_batch_metric(batch, d->name, mean);
}

static void run_batch(void *context, lk_batch *batch) {
    const lk_fortran_fields *f = context;
    lk_tensor *x[MOST], *y[MOST] = {0};
    for (int i = 0; i < input_count(f); i++)
        x[i] = lk_batch_field(batch, input_name(f, i));
    if (run_network(f, x, y) != LK_OK)
        y[0] = NULL; /* fails the step */
    for (int i = 0; i < (f->count[OUTPUT] ? f->count[OUTPUT] : 1); i++) {
        const char *name = output_name(f, i);
        lk_batch_output(batch, name, y[i]);
        if (f->count[TERM] == 0)
            lk_batch_loss(batch, name, lk_batch_default_loss(batch, name, y[i]), 1);
    }
    for (role r = TERM; r <= METRIC; r++)
        for (const declaration *d = f->declared[r]; d < f->declared[r] + f->count[r]; d++)
            measure(batch, r, d, output_name(f, d->output), y[d->output]);
}

lk_status lk_fortran_start(lk_fortran_fields *f, lk_trainer *trainer) {
    if (!f)
        return lk_error_status();
    bool named = f->count[INPUT] || f->count[OUTPUT] || f->count[TERM] || f->count[METRIC];
    lk_task task = LK_TASK;
    task.forward = named ? NULL : f->forward;
    task.batch = named ? run_batch : NULL;
    task.context = named ? f : f->network;
    task.replay = true;
    return lk_trainer_start(trainer, &task);
}

static lk_fed_field *place_for(lk_fortran_fields *f, const char *name) {
    if (!f || check_name(name) != LK_OK)
        return NULL;
    int i = 0;
    while (f->set[i].name && strcmp(f->set[i].name, name) != 0)
        i++;
    if (i == MOST)
        return lk_fail(LK_BAD_INPUT, "set: there are more than %d fields", MOST), NULL;
    f->set[i].name = memcpy(f->set_name[i], name, strlen(name) + 1);
    return &f->set[i];
}

/* Frees `array`, and keeps a copy: of integers less 1, and of logicals as 0 and 1. */
lk_status lk_fortran_set(lk_fortran_fields *f, const char *name, lk_tensor *array, bool is_mask) {
    lk_fed_field *field = place_for(f, name);
    lk_tensor *copy = NULL;
    if (field && array && lk_dtype_of(array) != LK_I32)
        copy = lk_clone(array);
    else if (field && array)
        copy = is_mask ? lk_abs(array) : lk_sub_scalar(array, 1); /* some compilers' true is -1 */
    lk_free(array);
    if (!field)
        return lk_error_status();
    lk_tensor **slot = is_mask && copy ? &field->mask : &field->values;
    lk_free(*slot);
    *slot = lk_pool_adopt(f->pool, copy);
    return copy ? LK_OK : lk_error_status();
}

/* So that the message counts from 1. A masked label may be anything, and becomes the first. */
static lk_status check_classes(const lk_fortran_fields *f, lk_fed_field *field) {
    int input = find(f, INPUT, field->name), output = find(f, OUTPUT, field->name);
    int64_t classes = input >= 0    ? f->declared[INPUT][input].size
                      : output >= 0 ? f->declared[OUTPUT][output].size
                                    : INT32_MAX;
    lk_tensor *labels = field->values;
    if (!labels || lk_dtype_of(labels) != LK_I32 || lk_count(labels) == 0)
        return LK_OK;
    if (classes == 0)
        return lk_fail(LK_BAD_INPUT, "%s is integer, so add_input needs its classes", field->name);
    classes += classes == 1; /* one logit stands for two */
    if (field->mask && lk_shape_equal(lk_shape_of(field->mask), lk_shape_of(labels)))
        labels = field->values = lk_where(field->mask, labels, lk_mul_scalar(labels, 0));
    double low = lk_item(lk_min(labels)), high = lk_item(lk_max(labels));
    if (low >= 0 && high < (double)classes)
        return LK_OK;
    return lk_fail(LK_BAD_INPUT, "%s holds %.0f, but its classes are 1 to %lld", field->name,
                   (low < 0 ? low : high) + 1, (long long)classes);
}

static int split_named(const char *name) {
    static const char *const names[] = {
        [LK_TRAIN] = "train", [LK_TEST] = "test", [LK_VALIDATION] = "validation"};
    for (int split = LK_TRAIN; split <= LK_VALIDATION; split++)
        if (strcmp(name, names[split]) == 0)
            return split;
    return -1;
}

/* A rank that has refused its rows still makes the call, which tells the others. */
lk_status lk_fortran_feed(lk_fortran_fields *f, lk_trainer *trainer, const char *split) {
    if (!f)
        return lk_error_status();
    lk_status status = lk_pool_enter(f->pool);
    for (lk_fed_field *field = f->set; status == LK_OK && field->name; field++)
        status = check_classes(f, field);
    lk_pool_leave();
    if (split_named(split) < 0)
        status = lk_fail(LK_BAD_INPUT, "there is no split '%.100s'; use train, validation or test",
                         split);
    if (status != LK_OK)
        f->set[0] = (lk_fed_field){"refused", NULL, NULL};
    status =
        lk_trainer_feed_fields(trainer, status == LK_OK ? split_named(split) : LK_TRAIN, f->set);
    memset(f->set, 0, sizeof f->set);
    lk_pool_clear(f->pool);
    return status;
}

double lk_fortran_metric(const lk_trainer *trainer, const char *name, const char *split) {
    return lk_trainer_metric(trainer, (lk_split)split_named(split), name);
}

static lk_tensor *saved_output(lk_fortran_fields *f, lk_predictor *predictor, const char *name) {
    const lk_predictor_info *info = lk_predictor_describe(predictor);
    for (int i = 0; i < info->input_count; i++)
        for (const lk_fed_field *field = f->set; field->name; field++)
            if (field->values && lk_dtype_of(field->values) == LK_I32 &&
                info->inputs[i]->dtype != LK_I32 && strcmp(field->name, info->inputs[i]->name) == 0)
                return lk_fail(LK_BAD_INPUT, "get: the model's %s is real, not integer",
                               field->name),
                       NULL;
    lk_tensor *y[MOST];
    for (int i = 0; i < info->output_count; i++)
        if (strcmp(info->outputs[i]->name, name) == 0)
            return lk_predict_fields(predictor, f->set, y) == LK_OK ? y[i] : NULL;
    return lk_fail(LK_BAD_INPUT, "get: the model has no output '%.100s'", name), NULL;
}

/* From the inputs that have been set, by `predictor` or if that is NULL by the network. */
lk_tensor *lk_fortran_output(lk_fortran_fields *f, lk_predictor *predictor, lk_device *device,
                             const char *name) {
    if (!f || predictor)
        return f ? saved_output(f, predictor, name) : NULL;
    int output = f->count[OUTPUT] == 0 && strcmp(name, "y") == 0 ? 0 : find(f, OUTPUT, name);
    if (output < 0)
        return lk_fail(LK_BAD_INPUT, "get: the model has no output '%.100s'", name), NULL;
    lk_tensor *x[MOST], *y[MOST] = {0};
    for (int i = 0; i < input_count(f); i++) {
        const lk_fed_field *field = f->set;
        while (field->name && strcmp(field->name, input_name(f, i)) != 0)
            field++;
        if (!field->values)
            return lk_fail(LK_BAD_INPUT, "get: the input %s has not been set", input_name(f, i)),
                   NULL;
        lk_dtype dtype = lk_dtype_of(field->values) == LK_I32 ? LK_I32 : f->dtype;
        x[i] = lk_to_device(lk_cast(field->values, dtype), device);
    }
    lk_eval_begin();
    lk_status status = run_network(f, x, y);
    lk_eval_end();
    return status == LK_OK ? y[output] : NULL;
}
