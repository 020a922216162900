/* HDF5 reads zeros where a dataset's storage is missing, and finds a filter missing only when it
 * reads. Both are looked for here, when the data is opened. The command compiles this too. */
#ifndef LK_DATA_ARRAY_STORAGE_H
#define LK_DATA_ARRAY_STORAGE_H

#include "src/core/error.h"
#include "src/io/h5.h"

/* The first place in a dataset that has no values of its own. */
typedef struct {
    int axis;       /* of the rows; set by the caller, and negative from the end */
    char text[700]; /* like "rows 30 to 59 were never written"; empty if there is no such place */
    bool whole_rows;
    bool has_fill; /* the file's author said what to read there */
    double value;  /* what is read there; not defined if `garbage` */
    bool garbage;
} lk_hole;

/* Fails if HDF5 could not read the elements. Sets `chunk`, and `hole` unless it is NULL. */
lk_status lk_array_check_storage(hid_t dataset, int64_t chunk[LK_MAX_AXES], lk_hole *hole);

#endif
