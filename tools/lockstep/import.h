/* `lockstep import`: its flags, and one importer for each kind of input. */
#ifndef LK_TOOLS_IMPORT_H
#define LK_TOOLS_IMPORT_H

#include "tools/lockstep/dataset_writer.h"
#include "tools/lockstep/input.h"
#include "tools/lockstep/output.h"
#include "tools/lockstep/table.h"

/* Only whole numbers from 0 that stay below the first are taken for classes without --task. */
enum { IMPORT_LIKELY_CLASSES = 1024, IMPORT_MAX_CLASSES = 1 << 20 };

typedef struct {
    path_list inputs;        /* files; for images, one folder */
    bool from_folder;        /* so the order of the files is not the user's */
    bool has_training_input; /* one whose name is not like test.csv */
    const char *output;
    bool force;
    double holdout;
    int64_t seed;
    lk_targets task;
    double scale; /* 0 if not given */

    table_format format;
    const char *label, *drop, *categories; /* names of columns, between commas */
    bool skip_incomplete, keep_case;

    const char *image_size, *tokenizer;
} import_job;

/* A layout with the job's output, holdout and seed, and nothing else. */
dataset_layout import_layout(const import_job *job);
/* Whether a file or folder has a name like test.csv. */
bool import_names_test_data(const char *path);
/* LK_TEST for an input with such a name, unless all have one. */
lk_split import_split(const import_job *job, size_t input);
int64_t import_total_bytes(const import_job *job);

lk_status import_arrays(const import_job *job);
lk_status import_tables(const import_job *job);
lk_status import_images(const import_job *job);
lk_status import_text(const import_job *job);

/* Whether there is an image in the folder, or up to `depth` folders below it. */
bool folder_holds_images(const char *folder, int depth);

#endif
