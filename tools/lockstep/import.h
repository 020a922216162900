/* `lockstep import`: its flags, and one importer for each kind of input. */
#ifndef LK_TOOLS_IMPORT_H
#define LK_TOOLS_IMPORT_H

#include "src/data/labels.h"
#include "tools/lockstep/dataset_writer.h"
#include "tools/lockstep/input.h"
#include "tools/lockstep/output.h"
#include "tools/lockstep/table.h"

enum { IMPORT_MAX_CLASSES = 1 << 20 };

typedef struct {
    path_list inputs;                  /* files; for images, folders */
    size_t inputs_end[DATASET_SPLITS]; /* of the operands, --test-data and --validation-data */
    bool from_folder;                  /* so the order of the files is not the user's */
    const char *output;
    bool force;
    double held[DATASET_SPLITS];
    int64_t seed;
    lk_targets task;

    const char *fill_missing; /* as given: a number, or "mean" */
    double fill;              /* NAN for the mean */
    bool mark_missing;

    double scale;         /* 0 if not given */
    int64_t channel_axis; /* likewise */
    const char *x, *y;    /* members of an .npz */

    table_format format;
    const char *label, *drop, *categories; /* names of columns, between commas */
    bool skip_incomplete, keep_case;

    const char *image_size, *background, *tokenizer, *text_field, *prompt_field;
    bool chat;
} import_job;

/* A layout with the job's output, holdout and seed, and nothing else. */
dataset_layout import_layout(const import_job *job);
/* The split that a name like test.csv or x_val.npy suggests, or else LK_TRAIN. */
lk_split import_named_split(const char *path);
/* The split of each input, by its flag or its name; from malloc. Names count only if some input is
 * left for training. */
lk_split *import_splits(const import_job *job);
/* Whether data named "val" is the test split: it is, if nothing else makes one. */
bool import_tests_on_validation(const import_job *job, bool has_test_data);
int64_t import_total_bytes(const import_job *job);

lk_status import_arrays(const import_job *job);
lk_status import_tables(const import_job *job);
lk_status import_images(const import_job *job);
lk_status import_text(const import_job *job);

/* Whether a file of text is taken as JSON records. */
bool import_reads_json(const import_job *job, const char *path);
/* Whether there is an image in the folder, or up to `depth` folders below it. */
bool folder_holds_images(const char *folder, int depth);

#endif
