/* Named weights in an HDF5 file, a safetensors file, a run's or a Hugging Face folder, behind one
 * interface. Adapters are merged into their weights, and not listed. The caller silences HDF5. */
#ifndef LK_IO_WEIGHT_FILE_H
#define LK_IO_WEIGHT_FILE_H

#include "lockstep/comm.h"
#include "lockstep/nn.h"
#include "src/io/h5.h"
#include "src/io/run_folder.h"
#include "src/io/safetensors.h"

#include <jansson.h>

typedef struct {
    const char *path;
    /* Maps each name to [is it a float?], and for safetensors to [that, shard, entry]. */
    json_t *names;
    json_t *merged; /* the same for adapters, while they are merged */
    double lora_alpha;
    hid_t group; /* /model, or negative */
    lk_safetensors *shard;
    size_t shard_count, shard_capacity;
    bool is_gpt2;   /* a folder whose config.json says so */
    lk_path chosen; /* holds `path` */
} lk_weight_file;

/* Fails, with advice, if the folder holds one. */
lk_status lk_refuse_peft_adapter(const char *folder);

/* Call lk_weight_file_close even if it fails. */
lk_status lk_weight_file_open(lk_weight_file *file, const char *path);
/* From now on reads the moving average, if it is a checkpoint that has one. */
void lk_weight_file_prefer_average(lk_weight_file *file);
/* From now on lists adapters as weights of their own, and merges none. */
void lk_weight_file_keep_adapters(lk_weight_file *file);
void lk_weight_file_close(lk_weight_file *file);

/* Whether all its matrices are bfloat16. */
bool lk_weight_file_is_narrow(const lk_weight_file *file);
bool lk_weight_file_has(const lk_weight_file *file, const char *name);
/* These three take a name that it has. Counters and masks are not floats. */
bool lk_weight_file_is_float(const lk_weight_file *file, const char *name);
lk_status lk_weight_file_shape(const lk_weight_file *file, const char *name, lk_shape *shape);
/* On the CPU, as float32 unless it is stored as `kept`, float64 or bfloat16; fails unless every
 * value is finite. Call it inside a scope. */
lk_tensor *lk_weight_file_read(const lk_weight_file *file, const char *name, lk_dtype kept);

/* weights.c. Whether the file has the model's adapters and no others, so that loading keeps them.
 */
bool lk_weight_file_fits_adapters(const lk_weight_file *file, const lk_model *model);
/* lk_model_load, while telling the other ranks of `waiting` that this one gets on. */
lk_status lk_model_load_for(lk_model *model, const char *path, lk_comm *waiting);

#endif
