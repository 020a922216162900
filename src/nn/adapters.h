/* LoRA. An adapted linear layer computes with weight + alpha / rank * B A, where A [rank, inputs]
 * and B [outputs, rank] are parameters that have PEFT's names. The sum is never formed in
 * training. */
#ifndef LK_NN_ADAPTERS_H
#define LK_NN_ADAPTERS_H

#include "src/nn/model.h"

/* The two lists are shell patterns between commas, or NULL. */
typedef struct {
    int64_t rank;
    double alpha, dropout;
    const char *targets; /* of layers' names, or of their last parts; NULL: all but lm_head */
    const char *full;    /* of parameters that are not to be frozen */
} lk_lora_options;

/* Adds adapters that change nothing yet, and freezes the other parameters. */
lk_status lk_model_adapt(lk_model *model, const lk_lora_options *options);
/* From now on, frozen weights of linear and embedding layers are bfloat16. */
lk_status lk_model_narrow_frozen(lk_model *model);
bool lk_model_is_narrow(const lk_model *model);

/* Of matrix 'A' or 'B' for the weight of that name. */
typedef struct {
    char text[1024];
} lk_adapter_name;
lk_adapter_name lk_adapter_name_for(const char *weight, char matrix);

/* weight + alpha / rank * b a, in float32. Call it inside a scope. */
lk_tensor *lk_merge_adapter(lk_tensor *weight, lk_tensor *a, lk_tensor *b, double alpha);

#endif
