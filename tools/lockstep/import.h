/* `lockstep import`: its flags, and one importer for each kind of input. */
#ifndef LK_TOOLS_IMPORT_H
#define LK_TOOLS_IMPORT_H

#include "tools/lockstep/dataset_writer.h"
#include "tools/lockstep/input.h"

/* Whole numbers from 0 that stay below this are taken for classes, unless --task says otherwise. */
enum { IMPORT_LIKELY_CLASSES = 1024, IMPORT_MAX_CLASSES = 1 << 20 };

typedef struct {
    path_list inputs; /* files; for images, one folder */
    bool from_folder; /* so the order of the files is not the user's */
    const char *output;
    double holdout;
    int64_t seed;
    lk_targets task;
    double scale; /* 0 if not given */
} import_job;

/* A layout with the job's output, holdout and seed, and nothing else. */
dataset_layout import_layout(const import_job *job);

lk_status import_arrays(const import_job *job);

#endif
