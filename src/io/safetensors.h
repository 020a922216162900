/* A safetensors file is a header's length in 8 bytes, the header in JSON, then the tensors. */
#ifndef LK_IO_SAFETENSORS_H
#define LK_IO_SAFETENSORS_H

#include "lockstep/tensor.h"

typedef struct {
    char *name;
    char type[16];  /* as the file spells it */
    bool is_float;  /* and one that we read */
    lk_dtype dtype; /* if so */
    lk_shape shape;
    int64_t begin, end; /* bytes from the start of the file */
} lk_safetensors_entry;

typedef struct {
    char *path;
    lk_safetensors_entry *entry; /* in the file's order */
    size_t count;
} lk_safetensors;

/* Reads the header, and checks that its tensors tile the rest of the file exactly. Call
 * lk_safetensors_close even if it fails. */
lk_status lk_safetensors_open(lk_safetensors *file, const char *path);
void lk_safetensors_close(lk_safetensors *file);
/* On the CPU, in the stored type, which must be a float. */
lk_tensor *lk_safetensors_read(const lk_safetensors *file, const lk_safetensors_entry *entry);

/* Stores named tensors, with any strides and on any device, as float32. */
lk_status lk_safetensors_write(const char *path, lk_tensor *const *tensors, int count);

#endif
