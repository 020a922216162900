/* A model's description: its forward pass as JSON, which a checkpoint holds as the uint8 dataset
 * /description beside the weights. docs/predict.md has the format. */
#ifndef LK_IO_MODEL_FILE_H
#define LK_IO_MODEL_FILE_H

#include "lockstep/data.h"
#include "lockstep/nn.h"

#define LK_DESCRIPTION_DATASET "description"
enum {
    LK_DESCRIPTION_FORMAT = 1,
    LK_MAX_DESCRIPTION_BYTES = 1 << 28,
    LK_MAX_DESCRIBED_NODES = 1 << 18,
    LK_MAX_CONSTANT_VALUES = 1 << 22,
};

/* Records `forward` in evaluation mode, on the current device, without running it. The text is from
 * malloc, and stays true as the weights change, so once per run is enough. NULL if the model cannot
 * be described, as with custom ops or calls that depend on values; lk_error() then says why.
 *
 * Of `info` it needs x_shape, x_dtype, y_shape and targets; the rest may be zero. */
char *lk_describe_model(const lk_model *model, lk_tensor *(*forward)(void *context, lk_tensor *x),
                        void *context, const lk_dataset_info *info);

#endif
