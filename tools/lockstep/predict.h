/* The two ends of `lockstep predict`. */
#ifndef LK_TOOLS_PREDICT_H
#define LK_TOOLS_PREDICT_H

#include "tools/lockstep/table.h"

typedef struct {
    const char *model, *data, *x, *output, *keep;
    int64_t sample_axis; /* PREDICT_AS_TRAINED unless given */
    bool force;
    table_format format;
    lk_comm *comm;
    const lk_predictor_info *info;
    json_t *schema; /* the model's, or NULL */
} predict_job;

#define PREDICT_AS_TRAINED INT64_MAX

/* predict_input.c */
typedef struct {
    int64_t rows;
    lk_shape row;
    lk_dtype dtype;
    lk_dataset *dataset; /* or: */
    table_file *table;
    table_encoder *encoder;
    int64_t next_row; /* of the table */
} predict_input;

/* Collective. */
lk_status predict_input_open(predict_input *input, const predict_job *job);
/* Each call starts at or after the end of the last. */
lk_status predict_input_read(predict_input *input, int64_t first, int64_t count, void *x);
void predict_input_close(predict_input *input);

/* Moves to a table's next row, which was counted earlier. */
static inline lk_status predict_next_row(table_file *table) {
    bool found;
    LK_TRY(table_next(table, &found));
    return found ? LK_OK : lk_fail(LK_BAD_INPUT, "the table changed while it was being read");
}

/* predict_hdf5.c and predict_table.c, which rank 0 alone uses. */
typedef struct predict_output predict_output;
struct predict_output {
    /* The next rows, each of the model's y_shape. */
    lk_status (*write)(predict_output *output, const double *y, int64_t rows);
    /* Puts the file in place if `status` is LK_OK, and frees the output. */
    lk_status (*close)(predict_output *output, lk_status status);
};

predict_output *predict_hdf5_open(const predict_job *job, int64_t rows);
predict_output *predict_table_open(const predict_job *job);

/* 0 unless the model scores classes. A single score is the logit of the second of two. */
static inline int64_t predict_scores(const lk_predictor_info *info) {
    return info->targets == LK_TARGETS_CLASSES ? info->y_shape.size[info->y_shape.ndim - 1] : 0;
}

static inline int64_t predict_best(const double *scores, int64_t count) {
    int64_t best = 0;
    for (int64_t i = 1; i < count; i++)
        best = scores[i] > scores[best] ? i : best;
    return count == 1 ? scores[0] > 0 : best;
}

#endif
