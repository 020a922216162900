/* What a module for a dataset format other than HDF5 offers. It exports `lk_format_table`, and is
 * never called by two threads at once. Like a device module, it calls nothing in the library. */
#ifndef LK_FORMAT_H
#define LK_FORMAT_H

#include "kernels/backend.h"
#include "src/io/npy_header.h"

typedef struct {
    const char *name;
    const char *contents; /* such as "strings"; NULL for plain numbers, which have the rest */
    lk_dtype dtype;
    lk_shape shape;
    const char *axis_names[LK_MAX_AXES]; /* or NULL */
    bool only_whole;                     /* no part of it can be read alone */
} lk_format_variable;

/* Attributes belong to the variable that was announced last. */
typedef struct lk_format_host lk_format_host;
struct lk_format_host {
    void (*variable)(lk_format_host *host, const lk_format_variable *variable);
    void (*numbers)(lk_format_host *host, const char *name, lk_dtype dtype, int count,
                    const double *values);
    void (*text)(lk_format_host *host, const char *name, const char *value);
    lk_status (*read_npy_header)(FILE *file, const char *path, lk_npy_header *header);
};

typedef struct {
    /* Announces every variable. `close` follows even after a fault. */
    lk_fault (*open)(const char *path, lk_format_host *host, void **file);
    /* A box of a variable, row-major and in this machine's byte order. */
    lk_fault (*read)(void *file, const char *name, const size_t *start, const size_t *size,
                     void *values);
    void (*close)(void *file); /* accepts NULL */
} lk_format;

#endif
