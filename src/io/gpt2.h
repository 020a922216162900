/* How Hugging Face's GPT-2 folders differ from our names and layouts. */
#ifndef LK_IO_GPT2_H
#define LK_IO_GPT2_H

#include "lockstep/weights.h"

/* Before the names of a model that has a language-model head. */
#define LK_GPT2_PREFIX "transformer."

/* Whether the folder has a config.json for GPT-2. Fails for one that we do not implement. */
lk_status lk_gpt2_recognise(const char *folder, bool *is_gpt2);

/* All but `heads`. Fails unless the model has exactly GPT-2's tensors. */
lk_status lk_gpt2_measure(const lk_model *model, lk_gpt2_sizes *sizes);

/* Whether a weight is stored there as [inputs, outputs]. */
bool lk_gpt2_is_transposed(const char *name, lk_shape shape);
/* A view of a matrix with its axes swapped. */
lk_tensor *lk_gpt2_transpose(const lk_tensor *matrix);

#endif
