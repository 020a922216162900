/* Datasets in HDF5 files. */
#ifndef LOCKSTEP_DATA_H
#define LOCKSTEP_DATA_H

#include "lockstep/comm.h"

LK_BEGIN_API

typedef enum { LK_TRAIN, LK_TEST, LK_VALIDATION } lk_split;

typedef enum {
    LK_TARGETS_AUTO,    /* classes if they look like it and are stored as integers */
    LK_TARGETS_CLASSES, /* int32 labels */
    LK_TARGETS_VALUES,  /* float32 */
    LK_TARGETS_NONE,    /* inputs alone, for prediction */
} lk_targets;

/* Zero is the default of every field. */
typedef struct {
    size_t size;
    const char *path;     /* a file, a folder, a shell pattern, or several of them between commas */
    const char *x, *y;    /* dataset names between commas, or u@0:4; NULL for /train and /test */
    double holdout;       /* the share of the rows kept for testing */
    bool holdout_by_file; /* holds out whole files, such as whole simulations */
    int sample_axis;      /* the axis along which rows lie; negative counts from the end */
    lk_targets targets;
    int64_t classes;  /* 0: as the file states, or else one more than its largest training label */
    int64_t context;  /* for text: row i is tokens i * context to (i + 1) * context */
    bool standardize; /* inputs and target values, by the training rows' mean and deviation */
    bool augment;     /* random crops and flips of training images */
    bool no_shuffle;
    uint64_t seed;
    int64_t memory_budget; /* bytes per node; larger data is streamed */
    bool double_inputs;    /* x as float64, for lk_predict, which standardizes it itself */
    /* Files of further splits, named as in `path` and read with the same x and y. */
    const char *validation_path, *test_path;
    /* Names between commas, for fields that are kept apart instead of being joined into one x and
     * one y. NAME:index holds labels or ids, as int32. NAME:masked is an input that may have fill
     * values. Each is the dataset of its name, unless `x` or `y` has NAME=DATASET. */
    const char *input_fields, *target_fields;
    /* What missing inputs, and NaN, read as: a number or "mean". NULL refuses them. */
    const char *fill_missing;
    /* The schema of a model. Inputs are then filled, marked and ordered as they were for it. */
    const char *schema;
    int channel_axis;   /* moves to the front of a row; counted like sample_axis */
    bool mark_missing;  /* doubles the inputs' channels: the second half is 1 where it was filled */
    bool keep_missing;  /* inputs that nothing fills read as NaN instead of being refused */
    double input_scale; /* multiplies the first input's stored values; 0 for none */
    /* With a `schema`, zero in the next six means "as for the model". */
    int64_t time_stride, space_stride; /* keep every Nth step, and every Nth point of the grid */
    int64_t window_stride;             /* the kept steps from one row's start to the next one's */
    bool on_grid;       /* every row is [channels, grid...], with a grid of 1 to 3 axes */
    bool join_files;    /* the files continue each other in time, and windows run across them */
    bool skip_gaps;     /* leaves out the rows that have gaps */
    bool has_time_axis; /* windows then run along it, within each entry of the sample axis */
    int time_axis;      /* counted like sample_axis */
    bool holdout_last;  /* holds out the end of each series */
    bool standardize_channels; /* like `standardize`, with one statistic for each variable */
    int64_t ahead; /* further steps that every row has behind it, for lk_dataset_read_ahead */
    /* Adds the targets NAME.1 to NAME.unroll-1 for each field: the same, moved on by that many
     * times lk_dataset_info.advance. */
    int64_t unroll;
    /* Text that was imported as examples has one in each row. With `pack`, as many as fit, and the
     * field "documents" lies between x and y: see lk_batch_documents. */
    bool pack;
    /* If not 0, a random part of each training image is enlarged to the whole. It has this share of
     * the area at least. `augment` then only adds flips. */
    double least_crop;
    bool double_values; /* every field of floats as float64, for a model that is */
} lk_dataset_options;

#define LK_DATASET_OPTIONS ((lk_dataset_options){.size = sizeof(lk_dataset_options)})

/* An axis of the data, after any stride. */
typedef struct {
    const char *name;             /* the file's; or else x, y, z, time or component */
    const char *units, *calendar; /* or NULL */
    int64_t size;
    const double *values; /* its coordinates; NULL if the file has none */
} lk_axis_info;

/* One step of one component of a variable. */
typedef struct {
    const char *variable;               /* its dataset, as it was named, without a window */
    const char *units;                  /* or NULL */
    const char *file, *dataset;         /* where it first occurs */
    int64_t step;                       /* K of NAME@K */
    int64_t component, components;      /* such as a level, or the direction of a velocity */
    const lk_axis_info *component_axis; /* NULL if the variable has no such axis */
    int64_t place, values;              /* its run within a row */
    bool is_static;                     /* the same at every step of a trajectory */
    bool is_mark;                       /* of `mark_missing` */
} lk_channel;

/* Owned by the dataset. Later versions may add fields at the end. */
typedef struct {
    const char *name;
    const char *source; /* its datasets, as --x or --y would name them; NULL if none was named */
    lk_shape shape;     /* of one row */
    lk_dtype dtype;     /* LK_F32; LK_I32 for indices; see double_inputs */
    bool is_target;
    bool masked;     /* it has a mask: values are missing, or it was declared :masked */
    int64_t classes; /* of indices; 0 for values */
    /* What `standardize` subtracts and divides by, per element of a row; otherwise NULL. An input
     * that is constant in training has an infinite deviation, and so always reads as 0. */
    const double *mean, *deviation;
    double scale;  /* the scale_factor of its first dataset, which reading applies; 0 if none */
    int grid_axes; /* the last axes of `shape`; 0 if its datasets were flattened */
    int64_t channel_count; /* 0 for indices */
    const lk_channel *channels;
    int64_t ahead; /* K of a field NAME.K that `unroll` has added; otherwise 0 */
} lk_field_info;

/* Owned by the dataset. Later versions may add fields at the end. With named fields, x and y are
 * the first input and the first target. */
typedef struct {
    int64_t rows[2];           /* LK_TRAIN and LK_TEST */
    lk_shape x_shape, y_shape; /* of one row */
    lk_dtype x_dtype, y_dtype; /* LK_F32; LK_I32 for tokens and labels; see double_inputs */
    lk_targets targets;        /* never LK_TARGETS_AUTO */
    int64_t classes;           /* or the vocabulary's size; 0 for values */
    bool masked;               /* some targets are fill values, so lk_dataset_read gives weights */
    uint64_t identity;         /* changes with the data and its order, not with its path */
    /* What `standardize` subtracted and divided by, per element of a row; otherwise NULL. */
    const double *x_mean, *x_deviation, *y_mean, *y_deviation;
    /* JSON for the model file: column names, categories and class names; or NULL. */
    const char *schema;
    const char *warning; /* what may be wrong with the data, a line for each thing; or NULL */
    int64_t validation_rows;
    /* The inputs, then the targets. Unless they were given names, they are "x" and "y". */
    int field_count;
    const lk_field_info *const *fields;
    int grid_axes; /* of the first file, if it has at most three */
    lk_axis_info grid[3];
    lk_axis_info time; /* its name, and what lk_dataset_window's times are in; no size or values */
    /* How many steps a variable's last target lies after its last input; 0 if none is both. */
    int64_t advance;
    bool packed; /* `pack` has found examples, so there is a field "documents" */
} lk_dataset_info;

/* NULL, with an error, if there is none of that name. */
const lk_field_info *lk_dataset_field(const lk_dataset_info *info, const char *name);

typedef struct lk_dataset lk_dataset;

/* Collective. Checks the data; a fault fails on all ranks with its file, place and cause. */
lk_dataset *lk_dataset_open(lk_comm *comm, const lk_dataset_options *options);
/* Collective. */
void lk_dataset_close(lk_dataset *dataset);
const lk_dataset_info *lk_dataset_describe(const lk_dataset *dataset);

/* Fills host memory with the rows at places first to first + count - 1 of an epoch (from 0). The
 * order of training rows depends on the seed and the epoch alone; test rows keep theirs. `weights`
 * has one float per target, 1 or 0, and is written only for masked data. Not collective. */
lk_status lk_dataset_read(lk_dataset *dataset, lk_split split, int64_t epoch, int64_t first,
                          int64_t count, void *x, void *y, float *weights);
/* Likewise, with a place in `values` and in `masks` for each of info->fields. NULL, for a place or
 * for `masks`, leaves that out. A mask is written only for a masked field. */
lk_status lk_dataset_read_fields(lk_dataset *dataset, lk_split split, int64_t epoch, int64_t first,
                                 int64_t count, void *const *values, float *const *masks);
/* Likewise for the same rows `steps` steps later, up to the options' `ahead`. */
lk_status lk_dataset_read_ahead(lk_dataset *dataset, lk_split split, int64_t epoch, int64_t first,
                                int64_t count, int64_t steps, void *const *values,
                                float *const *masks);

/* Where a row begins. The texts are the dataset's. */
typedef struct {
    const char *file;
    const char *group;  /* what a * in the datasets' names stands for; or NULL */
    int64_t trajectory; /* counted through all files that were given for its split */
    int64_t step;       /* the index along the file's axis of time, or of rows */
    bool has_times;     /* the file has a coordinate for that axis */
} lk_time_window;

/* Row `index` of a split, in the files' order. times[K] becomes the time of the row's step K, for
 * K below `steps`; past the end of the data they go on evenly. Without a coordinate they are
 * indices. */
lk_status lk_dataset_window(const lk_dataset *dataset, lk_split split, int64_t index,
                            lk_time_window *window, int64_t steps, double *times);

LK_END_API
#endif
