/* A model's description: its fields and its task as JSON, which a checkpoint holds as the uint8
 * dataset /description beside the weights. describe.c has the format. */
#ifndef LK_PREDICT_MODEL_FILE_H
#define LK_PREDICT_MODEL_FILE_H

#include "lockstep/nn.h"
#include "src/io/h5.h"
#include "src/task/batch.h"

#include <jansson.h>

#define LK_DESCRIPTION_DATASET "description"
enum {
    LK_DESCRIPTION_FORMAT = 2,
    LK_MAX_DESCRIPTION_BYTES = 1 << 28,
    LK_MAX_DESCRIBED_NODES = 1 << 18,
    LK_MAX_CONSTANT_VALUES = 1 << 22,
    LK_MAX_FREE_AXES = 3,
};

/* describe.c. Records the task in evaluation mode, on the current device, without running it. The
 * text is from malloc, and stays true as the weights change, so once per run is enough. NULL if the
 * outputs cannot be described, as with custom ops or calls that depend on values; lk_error() then
 * says why. Of `info` it needs the fields and the schema. */
char *lk_describe_model(const lk_model *model, const lk_task *task, lk_loss_options loss_options,
                        const lk_dataset_info *info);

/* load.c. The description in an open checkpoint, in the present format whatever the file's. */
json_t *lk_parse_description(hid_t file, const char *path);

#endif
