/* Networks from fields to fields: [rows, inputs, grid...] to [rows, outputs, grid...], on a grid of
 * one to three axes. Neither depends on the grid's size, so a trained one runs on any other. */
#ifndef MODELS_FIELD_H
#define MODELS_FIELD_H

#include <lockstep/lockstep.h>

enum { MOST_FIELD_LAYERS = 64, MOST_UNET_LEVELS = 12 };

typedef struct {
    int64_t inputs, outputs, width, layers;
    int axes;
    bool periodic[3];
    double dropout;
    lk_shape modes; /* these two are the FNO's */
    double padding; /* of the axes that are not periodic */
} field_config;

typedef struct {
    field_config config;
    lk_layer *lift, *spectral[MOST_FIELD_LAYERS], *pointwise[MOST_FIELD_LAYERS], *project, *head;
} fno;

fno fno_new(lk_model *model, field_config config);
lk_tensor *fno_forward(const fno *net, lk_tensor *x);

typedef struct {
    lk_layer *convolution[2], *norm[2];
} unet_block;

typedef struct {
    field_config config;
    unet_block down[MOST_UNET_LEVELS], up[MOST_UNET_LEVELS];
    lk_layer *enlarge[MOST_UNET_LEVELS], *head;
} unet;

unet unet_new(lk_model *model, field_config config);
lk_tensor *unet_forward(const unet *net, lk_tensor *x);

/* A linear layer acts on the last axis. These views move the channels there, and back. */
static inline lk_tensor *channels_last(lk_tensor *x) {
    static const int orders[3][5] = {{0, 2, 1}, {0, 2, 3, 1}, {0, 2, 3, 4, 1}};
    return x ? lk_permute(x, orders[lk_ndim(x) - 3]) : NULL;
}

static inline lk_tensor *channels_first(lk_tensor *x) {
    static const int orders[3][5] = {{0, 2, 1}, {0, 3, 1, 2}, {0, 4, 1, 2, 3}};
    return x ? lk_permute(x, orders[lk_ndim(x) - 3]) : NULL;
}

#endif
