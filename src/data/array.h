/* One numeric HDF5 dataset, seen as a sequence of steps along its sample axis. */
#ifndef LK_DATA_ARRAY_H
#define LK_DATA_ARRAY_H

#include "src/core/error.h"
#include "src/io/h5.h"

enum { LK_MAX_FILLS = 4 };

/* How stored elements become values. It has no padding, since its bytes are hashed. */
typedef struct {
    lk_dtype dtype; /* in memory */
    int fills;
    double fill[LK_MAX_FILLS]; /* stored numbers that mean "missing"; may be NaN */
    double scale, offset;
} lk_encoding;

typedef struct {
    lk_shape shape;
    lk_encoding encoding;
    int64_t classes;            /* as an attribute states, or 0 */
    int64_t chunk[LK_MAX_AXES]; /* what is inflated at once; all 1 without filters */
    int64_t file_offset;        /* of elements that can be used as they lie, or -1 */

    int axis;
    size_t step_bytes;
    const char *mapped; /* the first element, if the array is mapped */
} lk_array;

/* Fills the first five fields, or says why the array cannot be read. */
lk_status lk_array_survey(lk_array *array, hid_t file, const char *path, const char *name);
/* Fails if HDF5 could not read the elements, or would make some up. Sets `chunk`. */
lk_status lk_array_check_storage(hid_t dataset, int64_t chunk[LK_MAX_AXES]);
/* Reads `count` steps, each row-major, one after the other. */
lk_status lk_array_read(const lk_array *array, hid_t dataset, int64_t first, int64_t count,
                        char *steps);

static inline int64_t lk_array_steps(const lk_array *array) {
    return array->shape.size[array->axis];
}

static inline lk_shape lk_array_step_shape(const lk_array *array) {
    lk_shape step = {0};
    for (int axis = 0; axis < array->shape.ndim; axis++)
        if (axis != array->axis)
            step.size[step.ndim++] = array->shape.size[axis];
    return step;
}

#endif
