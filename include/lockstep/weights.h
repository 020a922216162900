/* A model's weights in files. None of these calls is collective. */
#ifndef LOCKSTEP_WEIGHTS_H
#define LOCKSTEP_WEIGHTS_H

#include "lockstep/nn.h"

LK_BEGIN_API

/* Sets every tensor of the model from the one of the same name in `path`: an HDF5 file with
 * /model/NAME, such as a checkpoint; a safetensors file; or a Hugging Face folder. Others in the
 * file are ignored. If one is missing, misshapen or not finite, or a checkpoint is damaged,
 * the model is left as it was. */
lk_status lk_model_load(lk_model *model, const char *path);
/* For inference: also freezes the model, and takes a checkpoint's moving average. If the file's
 * matrices are bfloat16, so become those of linear and embedding layers. */
lk_status lk_model_load_frozen(lk_model *model, const char *path);
/* A new model with no layers, holding every float tensor of such a file under its stored name. */
lk_model *lk_model_from_file(const char *path);
/* The same, with choices that matter for a checkpoint: its moving average if it has one, and its
 * LoRA adapters as tensors of their own. Otherwise those are merged into their layers' weights. */
enum { LK_READ_AVERAGE = 1, LK_READ_ADAPTERS = 2 };
lk_model *lk_model_read(const char *path, unsigned choices);
/* Writes safetensors or HDF5, as `path` ends in .safetensors or in .h5 or .hdf5, with adapters
 * merged. An existing file is replaced only by a whole new one. */
lk_status lk_model_save(const lk_model *model, const char *path);

typedef struct {
    int64_t vocab_size, context, layers, width, heads;
} lk_gpt2_sizes;

/* From the config.json of a Hugging Face GPT-2 folder. Refuses one that changes GPT-2's maths.
 * lk_model_load fills a model of these sizes, or of a shorter context, from the same folder. */
lk_status lk_gpt2_read_sizes(const char *folder, lk_gpt2_sizes *sizes);
/* Writes a model with GPT-2's names (wte.weight, h.0.attn.c_attn.weight, ...) as a folder that
 * transformers loads. The tokenizer files of `tokenizer_folder`, unless NULL, are copied too. */
lk_status lk_gpt2_save(const lk_model *model, int64_t heads, const char *tokenizer_folder,
                       const char *folder);

LK_END_API
#endif
