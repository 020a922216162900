/* An open data file. One that is not HDF5 is described by an HDF5 file in memory, with its datasets
 * and attributes but no values; those come from a module of formats/. */
#ifndef LK_DATA_SOURCE_H
#define LK_DATA_SOURCE_H

#include "src/core/error.h"
#include "src/io/h5.h"

/* Attributes of such datasets: what one holds if not numbers; that it is read as a whole; and,
 * with an axis's number after it, that axis's name. */
#define LK_CONTENTS_ATTRIBUTE "lockstep_contents"
#define LK_WHOLE_ATTRIBUTE "lockstep_whole"
#define LK_AXIS_ATTRIBUTE "lockstep_axis"

/* A zeroed one is closed. */
typedef struct {
    const char *path;
    hid_t file;
    struct lk_foreign_file *foreign; /* NULL for HDF5 */
} lk_source;

lk_status lk_source_open(lk_source *source, const char *path);
void lk_source_close(lk_source *source);
#define LK_SCOPED_SOURCE __attribute__((cleanup(lk_source_close))) lk_source

/* A box of a dataset, in this machine's byte order. */
lk_status lk_source_read(const lk_source *source, hid_t dataset, int ndim, const hsize_t *start,
                         const hsize_t *size, void *values);

/* What lk_source_read gives for a stored type; the caller closes it. */
hid_t lk_memory_type(hid_t stored);
lk_dtype lk_float_dtype(hid_t stored);

#endif
