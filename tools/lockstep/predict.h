/* The two ends of `lockstep predict`. `lockstep evaluate` shares the model and the input. */
#ifndef LK_TOOLS_PREDICT_H
#define LK_TOOLS_PREDICT_H

#include "tools/lockstep/image.h"
#include "tools/lockstep/output.h"
#include "tools/lockstep/table.h"

#include <hdf5.h>

enum { PREDICT_MOST_FIELDS = 64 }; /* and outputs, as in the library */

typedef struct {
    const char *model, *data, *split, *x, *y, *output, *keep, *device, *fill_missing;
    int64_t sample_axis; /* PREDICT_AS_TRAINED unless given */
    int64_t batch, threads;
    int64_t rollout; /* 0 unless given */
    bool keeps_gaps; /* the dataset gives NAN for what the model will fill itself */
    double scale;    /* 0 unless given */
    bool force, with_targets, skip_incomplete, keep_unseen;
    bool is_warned; /* of the data, which is being opened again */
    table_format format;
    lk_comm *comm;
    lk_predictor *predictor;
    const lk_predictor_info *info;
    json_t *schema;                  /* the model's, with --fill-missing as its "fill"; or NULL */
    int64_t time_axis, channel_axis; /* the first is like sample_axis */
    lk_dataset_options reading;      /* the other flags for series; zero is as in training */
} predict_job;

#define PREDICT_AS_TRAINED INT64_MAX
#define PREDICT_JOB                                                                                \
    ((predict_job){.device = "auto",                                                               \
                   .sample_axis = PREDICT_AS_TRAINED,                                              \
                   .time_axis = PREDICT_AS_TRAINED,                                                \
                   .reading = LK_DATASET_OPTIONS})

/* The flags that both commands have, for a list of command_option. */
// clang-format off
#define PREDICT_OPTIONS(job)                                                                       \
    {"x", "NAMES", "the datasets of inputs (the split's x, or those it was trained on)",           \
     .text = &(job)->x},                                                                           \
    {"split", "NAME", "in a file with splits: test, validation or train (the first it has)",       \
     .text = &(job)->split},                                                                       \
    {"sample-axis", "N", "the axis that holds their rows (as in training)",                        \
     .integer = &(job)->sample_axis, .low = -LK_MAX_AXES, .high = LK_MAX_AXES - 1},                \
    {"context", "N", "for a language model, the tokens in a row (as in training)",                 \
     .integer = &(job)->reading.context, .low = 1, .high = 1 << 24},                               \
    {"time-axis", "N", "the axis of time (as in training, like the next six)",                     \
     .integer = &(job)->time_axis, .low = -LK_MAX_AXES, .high = LK_MAX_AXES - 1},                  \
    {"channel-axis", "N", "the axis of a variable's components",                                   \
     .integer = &(job)->channel_axis, .low = -LK_MAX_AXES, .high = LK_MAX_AXES - 1},               \
    {"time-stride", "N", "keep every Nth step", .integer = &(job)->reading.time_stride,            \
     .low = 1, .high = 1 << 20},                                                                   \
    {"space-stride", "N", "keep every Nth point of the grid",                                      \
     .integer = &(job)->reading.space_stride, .low = 1, .high = 1 << 20},                          \
    {"window-stride", "N", "begin a window at every Nth step",                                     \
     .integer = &(job)->reading.window_stride, .low = 1, .high = 1 << 20},                         \
    {"join-files", NULL, "the files continue each other", .on = &(job)->reading.join_files},       \
    {"skip-gaps", NULL, "leave out the rows that have gaps", .on = &(job)->reading.skip_gaps},     \
    {"fill-missing", "VALUE", "what stands for a missing input: a number, or mean (as in training)",\
     .text = &(job)->fill_missing},                                                                \
    {"scale", "F", "multiplies raw inputs, as import's --scale did for training",                  \
     .number = &(job)->scale, .low = 1e-30, .high = 1e30},                                         \
    {"batch", "N", "rows that a rank computes at once (up to 256)", .integer = &(job)->batch,      \
     .low = 1, .high = 1 << 24},                                                                   \
    {"rollout", "N", "calls of the model, each fed the last one's prediction",                     \
     .integer = &(job)->rollout, .low = 1, .high = 1 << 20},                                       \
    {"device", "KIND", "auto, cpu, cuda or opencl (auto)", .text = &(job)->device},                \
    {"threads", "N", "for each rank (all cores, or 1 if there are several ranks)",                 \
     .integer = &(job)->threads, .low = 1, .high = 4096},                                          \
    TABLE_FORMAT_OPTIONS((job)->format)
// clang-format on

/* predict.c. Joins the ranks, reads the flags and loads the model. */
lk_status predict_job_begin(predict_job *job, const command_syntax *syntax, int argc, char **argv);
void predict_job_end(predict_job *job);
/* Before the work begins, on one rank. */
lk_status predict_check_output(const predict_job *job, output_kind kind);
/* Whether rows with gaps reach the command, to get no prediction. */
static inline bool predict_skips_rows(const predict_job *job) {
    return job->skip_incomplete && !json_object_get(job->schema, "fill");
}
lk_tensor *predict_batch_of(int64_t rows, lk_shape row, lk_dtype dtype);
/* Of all inputs and outputs. */
int64_t predict_row_values(const lk_predictor_info *info);

/* predict_dataset.c. Whether the model has one x and one y, which --x and --y may join from several
 * datasets, rather than named fields. */
bool predict_is_joined(const lk_predictor_info *info);
/* Collective. Its rows are all LK_TRAIN. `*split` is the files' group that they are from, or NULL.
 */
lk_dataset *predict_dataset_open(const predict_job *job, const char **split);

/* The names in /SPLIT/file, if the data is one file of imported images that has `rows` of them. */
path_list predict_dataset_names(const predict_job *job, const char *split, int64_t rows);

/* predict_input.c */
typedef struct {
    const lk_field_info *wanted;
    lk_shape row; /* as it is read */
    lk_dtype dtype;
    bool masked;
    table_encoder *encoder;
} predict_field;

typedef struct {
    int64_t rows;
    int fields;
    predict_field field[PREDICT_MOST_FIELDS]; /* the inputs, and of a table any targets */
    const char *split;
    lk_dataset *dataset; /* or: */
    table_file *table;
    int64_t next_row;   /* of the table */
    bool keep_gaps;     /* missing inputs are read as NAN */
    image_format image; /* or, if it has channels, `names` are images */
    double scale;       /* of its pixels, or of the first `scaled_values` of a table's row */
    int64_t scaled_values;
    path_list names; /* of each row's file; or none */
} predict_input;

bool predict_is_table(const char *path);
bool predict_is_netcdf(const char *path);

/* predict_images.c. An image, or a folder that has images and no datasets. */
bool predict_is_images(const char *path);
lk_status predict_images_open(predict_input *input, const predict_job *job);
lk_status predict_images_read(const predict_input *input, int64_t first, int64_t count,
                              double *values);

/* Collective. */
lk_status predict_input_open(predict_input *input, const predict_job *job);
/* By field. Each call starts at or after the end of the last. */
lk_status predict_input_read(predict_input *input, int64_t first, int64_t count,
                             void *const *values, float *const *masks);
void predict_input_close(predict_input *input);
/* predict.c. Checks that the model takes the input's rows, gives it their sizes, and chooses the
 * batch. */
lk_status predict_job_fit(predict_job *job, const predict_input *input);
/* For inputs that have no scale of their own. */
void predict_warn_of_scale(const predict_job *job);

/* Moves to a table's next row, which was counted earlier. */
static inline lk_status predict_next_row(table_file *table) {
    bool found;
    LK_TRY(table_next(table, &found));
    return found ? LK_OK : lk_fail(LK_BAD_INPUT, "the table changed while it was being read");
}

typedef struct {
    int64_t first, rows, call; /* of a rollout, from 0 */
} predict_span;

/* predict_hdf5.c, predict_netcdf.c and predict_table.c, which rank 0 alone uses. */
typedef struct predict_output predict_output;
struct predict_output {
    /* The next rows of each of the model's outputs. Those that were skipped are NAN. */
    lk_status (*write)(predict_output *output, const double *const *y, predict_span span);
    /* Puts the file in place if `status` is LK_OK, and frees the output. */
    lk_status (*close)(predict_output *output, lk_status status);
};

predict_output *predict_hdf5_open(const predict_job *job, const predict_input *input);
predict_output *predict_table_open(const predict_job *job, const predict_input *input);

/* Negative on failure. It makes the groups on the way. */
hid_t predict_create_array(hid_t file, const char *name, hid_t type, int64_t rows, lk_shape row);
lk_status predict_write_rows(hid_t dataset, hid_t type, int64_t first, int64_t rows,
                             const void *data);

/* A single score is the logit of the second of two classes. */
static inline int64_t predict_best(const double *scores, int64_t count) {
    int64_t best = 0;
    for (int64_t i = 1; i < count; i++)
        best = scores[i] > scores[best] ? i : best;
    return count == 1 ? scores[0] > 0 : best;
}

#endif
