/* --class-weights. */
#include "comm/comm.h"
#include "src/core/c_locale.h"
#include "src/task/batch.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static lk_status parse_list(const char *text, lk_loss_options *options) {
    LK_C_LOCALE;
    if (!(options->class_weights = lk_allocate(strlen(text) / 2 + 1, sizeof(float))))
        return lk_error_status();
    bool any = false;
    for (const char *next = text;; next++) {
        char *end;
        double weight = strtod(next, &end);
        if (end == next || !isgreaterequal(weight, 0) || weight > FLT_MAX || (*end && *end != ','))
            break;
        options->class_weights[options->classes++] = (float)weight;
        any |= weight > 0;
        if (!*(next = end) && any)
            return LK_OK;
        if (!*next)
            break;
    }
    return lk_fail(LK_BAD_INPUT,
                   "--class-weights is balanced, or a weight for each class such as 1,4.5; none "
                   "negative and not all 0. Not '%.100s'",
                   text);
}

/* This rank's share of the training rows. */
static lk_status count_labels(lk_comm *comm, lk_dataset *dataset, int field, double *counts) {
    enum { LABELS_AT_ONCE = 1 << 16 };
    const lk_dataset_info *info = lk_dataset_describe(dataset);
    int64_t each = lk_shape_count(info->fields[field]->shape), first, left;
    int64_t most = lk_divide_up(LABELS_AT_ONCE, each);
    int32_t *labels = lk_allocate((size_t)(most * each), sizeof *labels);
    float *mask = lk_allocate((size_t)(most * each), sizeof *mask);
    void *values[LK_MAX_NAMES] = {0};
    float *masks[LK_MAX_NAMES] = {0};
    values[field] = labels;
    masks[field] = mask;
    lk_status status = labels && mask ? LK_OK : LK_OUT_OF_MEMORY;
    lk_comm_split_rows(comm, info->rows[LK_TRAIN], &first, &left);
    for (int64_t rows; status == LK_OK && left > 0; first += rows, left -= rows) {
        rows = lk_min64(most, left);
        status = lk_dataset_read_fields(dataset, LK_TRAIN, 0, first, rows, values, masks);
        for (int64_t i = 0; status == LK_OK && i < rows * each; i++)
            counts[labels[i]] += info->fields[field]->masked ? mask[i] : 1;
        lk_comm_heartbeat(comm);
    }
    free(labels);
    free(mask);
    return status;
}

/* Every class that occurs gets the same weight in all, and a label has 1 on average. */
static void weigh_counts(const double *counts, lk_loss_options *options) {
    double all = 0, occurring = 0;
    for (int64_t c = 0; c < options->classes; c++) {
        all += counts[c];
        occurring += counts[c] > 0;
    }
    for (int64_t c = 0; c < options->classes; c++)
        options->class_weights[c] = counts[c] > 0 ? (float)(all / (occurring * counts[c])) : 1;
}

static lk_status balance(lk_comm *comm, lk_dataset *dataset, lk_loss_options *options) {
    const lk_dataset_info *info = dataset ? lk_dataset_describe(dataset) : &(lk_dataset_info){0};
    int field = 0, found = 0;
    for (int i = 0; i < info->field_count; i++)
        if (info->fields[i]->is_target && info->fields[i]->classes > 0) {
            field = i;
            found++;
        }
    if (found != 1)
        return lk_fail(LK_BAD_INPUT,
                       "--class-weights balanced needs a dataset with one field of labels");
    options->classes = info->fields[field]->classes;
    options->class_weights = lk_allocate((size_t)options->classes, sizeof(float));
    double *counts = lk_allocate((size_t)options->classes, sizeof *counts);
    bool has_memory = counts && options->class_weights;
    lk_status status = lk_comm_agree(comm, has_memory ? count_labels(comm, dataset, field, counts)
                                                      : LK_OUT_OF_MEMORY);
    if (status == LK_OK)
        status = lk_comm_sum(comm, "counting the classes", counts, options->classes);
    if (status == LK_OK && has_memory)
        weigh_counts(counts, options);
    free(counts);
    return status;
}

lk_status lk_choose_class_weights(lk_loss_options *options, const char *text, lk_comm *comm,
                                  lk_dataset *dataset) {
    return strcmp(text, "balanced") == 0 ? balance(comm, dataset, options)
                                         : parse_list(text, options);
}
