/* Starting an image classifier from weights that were trained on other data. Both calls are
 * collective, and come between lk_trainer_data and lk_trainer_start. */
#ifndef LOCKSTEP_TRANSFER_H
#define LOCKSTEP_TRANSFER_H

#include "lockstep/train.h"

LK_BEGIN_API

/* A weight's shape in what the run will start from: its own checkpoint, or else --init. It has no
 * axes if there is no such weight. */
lk_shape lk_trainer_saved_shape(lk_trainer *trainer, const char *name);

/* Zero is the default of every field. */
typedef struct {
    size_t size;
    const char *architecture; /* weights whose config.json names another are refused */
    const char *head;         /* this layer is not loaded if the classes differ */
    int64_t channels;    /* that the model takes, if not the data's; a grey image is repeated */
    const char *scaling; /* "MEAN,.../DEVIATION,..." or "none", instead of the weights' own */
} lk_transfer_options;

#define LK_TRANSFER_OPTIONS ((lk_transfer_options){.size = sizeof(lk_transfer_options)})

/* Returns the layer that turns images [rows, channels, height, width] into what the weights expect.
 * If it scales them, the model gets input_scaling.mean and input_scaling.deviation. */
lk_layer *lk_trainer_transfer(lk_trainer *trainer, const lk_transfer_options *options);

LK_END_API
#endif
