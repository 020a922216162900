/* Residual networks, with the names that torchvision and timm give their weights. */
#ifndef MODELS_RESNET_H
#define MODELS_RESNET_H

#include <lockstep/lockstep.h>

typedef struct {
    const char *name;
    int blocks[4];     /* in each stage; 0 if there is no such stage */
    bool bottleneck;   /* a block works at a quarter of its width, between two 1x1 convolutions */
    bool large_images; /* start by shrinking them to a quarter of their height and width */
} resnet_kind;

/* Those with more blocks in their third stage come first. Ends with a NULL name. */
extern const resnet_kind resnet_kinds[];

typedef struct resnet resnet;

/* Adds the weights to `model`. The result is for free(), and is NULL on failure. */
resnet *resnet_new(lk_model *model, const resnet_kind *kind, int64_t channels, int64_t classes,
                   double dropout);
/* From images [rows, channels, height, width] to their logits. */
lk_tensor *resnet_forward(const resnet *net, lk_tensor *images);

#endif
