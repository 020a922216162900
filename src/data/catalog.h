/* What a dataset is made of, from the files' metadata alone.
 *
 * A column is a named array that every part has. A part is the columns of one file, of one of its
 * groups, or of files that hold a variable each. It has one or more entries, which are trajectories
 * of equal length. A field is a run of steps of a column: row i of an entry takes the steps from
 * i * stride + start. So a plain row, a time window and a line of text are one thing. A row belongs
 * to the part in which it begins, and reaches into the next ones only where files are joined. What
 * a program sees are named fields, each made of one or more of those. Rows are numbered through the
 * entries of the parts, which are in the order of lk_split. */
#ifndef LK_DATA_CATALOG_H
#define LK_DATA_CATALOG_H

#include "src/data/axes.h"
#include "src/data/order.h"
#include "src/data/packing.h"
#include "src/data/warnings.h"

#include <jansson.h>

#define LK_MAX_ROWS (INT64_C(1) << 40)
enum { LK_MAX_STRIDE = 1 << 20 };
enum { LK_MAX_FIELDS = 1024, LK_MAX_ROW_VALUES = 1 << 26, LK_MAX_CLASSES = 1 << 24 };

typedef struct {
    char *name;
    int64_t start, end; /* the steps that its fields span */
    bool is_static;     /* one step, which every row of a part has */
    bool is_spread;     /* NAME@grid; the same dataset without that is another column */
    bool has_window, has_range, is_target, is_index; /* in any of its fields */
    char roles[LK_MAX_AXES + 1];                     /* see roles.h */
    int variable;                                    /* the first column of the same dataset */
    int64_t statistics_place; /* of its components among those of all variables */

    /* In the first part. */
    const lk_data_file *file;
    lk_text dataset, units;
    int64_t components;
    lk_axis_record component_axis;
    lk_axis_info component_info;
} lk_column;

typedef struct {
    int column;
    int64_t start, length;
    bool has_step_axis; /* it was given as a range, so its steps are an axis of the row */
    bool is_spread;
    bool is_target;
    bool is_index;         /* labels or tokens */
    bool is_auto;          /* it becomes so if it is stored as plain integers */
    int named;             /* the named field that it is a part of */
    int64_t place, values; /* within a row of that */
} lk_field;

typedef struct {
    lk_field_info info; /* owns its name, source and channels */
    bool may_have_gaps;
    int64_t values; /* of a row, without its marks */
    bool has_channels;
    double *fill; /* for each of `values`; NULL unless gaps are filled */
    bool fills_with_mean, marks_gaps;
    int range;                /* the named field whose classes its indices count among */
    int64_t statistics_place; /* of its first value among all that are standardized */
    double *statistics;       /* what `info` points into */
} lk_named_field;

typedef struct {
    const lk_data_file *file; /* of its leading column */
    const char *group;        /* such as "/train/", or "" */
    lk_split split;
    int64_t first_row, rows;
    char *match; /* owned: what the wildcard stands for; or NULL */
    int64_t entries, entry_rows;
    int64_t first_step;     /* of an entry's first row */
    int64_t trajectory;     /* the number of its first entry */
    bool is_continued;      /* by the next part */
    int64_t series_row;     /* the first row of the parts that it continues, or its own */
    double *times, spacing; /* owned: of its stored steps, in the first part's units; or NULL */
    bool has_times_by_entry, measures_time;
    lk_array *array;                 /* by column */
    int64_t first_block, block_rows; /* a block has whole entries, or lies within one */
} lk_part;

typedef struct {
    lk_data_files files[LK_SPLITS];
    lk_column *column;
    lk_field *field; /* the inputs, then the targets */
    lk_named_field *named;
    const lk_field_info **named_info; /* for lk_dataset_info */
    int columns, fields, names;
    int64_t unroll; /* 1 at least; `named_info` has the named fields so often */
    struct lk_unrolled_field {
        lk_field_info info;
        char name[LK_NAME_BYTES + 4];
    } * unrolled;
    lk_part *part;
    int64_t parts;
    int64_t stride, reach;  /* steps between rows, and the steps that a row spans */
    int64_t rows;           /* of all splits */
    int64_t ahead, advance; /* as in lockstep/data.h; `reach` includes the first */
    lk_holdout holdout;
    bool is_text, has_windows, has_roles, inherits_roles, skips_gaps, has_jumps;
    bool by_channel;          /* means and deviations are those of variables, not of elements */
    const char *wildcard;     /* the first column's name that has one; or NULL */
    char *folders[LK_SPLITS]; /* of the splits, if the data is a folder of those */
    lk_shape grid;            /* what the steps of the inputs end with */
    char grid_roles[4];
    lk_axis_record grid_axis[3], time;
    int leader; /* the first column that is not static */
    int sample_axis, channel_axis;
    lk_row_form examples;   /* its context is 0 unless the data is text with marks */
    lk_label_survey labels; /* a sample of the targets, where their meaning is open */
    lk_class_code code;
    char *schema;
    char *former_schema; /* before lk_filling_adopt; a program may still point to it */
    json_t *own_schema, *model_schema; /* the first file's, and that of the options; or NULL */
    json_t *coordinates;               /* the first part's, by column; or NULL */
    lk_warnings warnings;
} lk_catalog;

/* Also fills the rows, shapes, types and schema of `info`, and its classes if they are stated.
 * Completes `options` with what a model's schema says. */
lk_status lk_catalog_build(lk_catalog *catalog, lk_dataset_options *options, lk_dataset_info *info);
void lk_catalog_free(lk_catalog *catalog);
void lk_part_free(lk_part *part);

/* Sets a key of the schema, and takes over `value`. */
lk_status lk_catalog_record(lk_catalog *catalog, const char *key, json_t *value);
/* What the model's schema has under `key`, unless import has done that to the file already. */
const json_t *lk_catalog_inherited(const lk_catalog *catalog, const char *key);

/* survey.c: lists the files, and makes the parts. */
lk_status lk_catalog_survey(lk_catalog *catalog, const lk_dataset_options *options);

/* splits.c. Puts the parts in their order; holds rows out and numbers them; counts them. */
void lk_splits_sort(lk_catalog *catalog);
lk_status lk_splits_choose(lk_catalog *catalog, const lk_dataset_options *options,
                           lk_dataset_info *info);
void lk_splits_describe(lk_catalog *catalog, lk_dataset_info *info);

/* held_out.c. Notes a run's holdout in the schema. The other two stand before the survey and after
 * lk_splits_choose, and leave that run's test rows alone, as LK_TRAIN. */
lk_status lk_held_out_record(lk_catalog *catalog, const lk_dataset_options *options,
                             const lk_dataset_info *info);
lk_status lk_held_out_begin(lk_catalog *catalog, lk_dataset_options *options, const char *split);
lk_status lk_held_out_keep(lk_catalog *catalog, const char *path, int64_t reach, int64_t stride,
                           lk_dataset_info *info);

/* targets.c. Adds a part's targets to `labels`, if their meaning is open. `source` is theirs. */
lk_status lk_targets_sample(lk_catalog *catalog, const lk_dataset_options *options,
                            const lk_part *part, const lk_source *source, size_t parts);
/* Decides whether a joined y holds classes, and how they are numbered. */
lk_status lk_targets_choose(lk_catalog *catalog, const lk_dataset_options *options);

/* filling.c. Before the scan, and after it with the means of the values that are there. */
lk_status lk_filling_plan(lk_catalog *catalog, const lk_dataset_options *options);
lk_status lk_filling_finish(lk_catalog *catalog, const double *mean, const double *count);
/* Replaces the means by those that `means` has under a field's name, where they fit its rows. */
lk_status lk_filling_adopt(lk_catalog *catalog, const json_t *means, bool *adopted);

/* fields.c: the first step of lk_catalog_build, and the last. */
lk_status lk_fields_parse(lk_catalog *catalog, const lk_dataset_options *options);
lk_status lk_fields_describe(lk_catalog *catalog, const lk_dataset_options *options,
                             lk_dataset_info *info);

/* Gives `info` the named fields as they are now. */
void lk_fields_publish(lk_catalog *catalog, lk_dataset_info *info);

const lk_part *lk_part_holding(const lk_catalog *catalog, int64_t row);

/* Its steps, and those that may be read ahead of them. */
static inline int64_t lk_field_reach(const lk_catalog *catalog, const lk_field *field) {
    return field->length + (catalog->column[field->column].is_static ? 0 : catalog->ahead);
}

/* The part of a dataset's name, between slashes, that has a *; its length is 0 if none has. */
typedef struct {
    int start, length;
} lk_wildcard;
lk_wildcard lk_wildcard_in(const char *name);

/* A column's name in a part's file. */
typedef struct {
    char text[1100];
} lk_array_name;
lk_array_name lk_name_in_part(const lk_catalog *catalog, const lk_part *part, int column);

#endif
