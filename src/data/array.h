/* One numeric dataset, seen as a sequence of steps along its sample axis. */
#ifndef LK_DATA_ARRAY_H
#define LK_DATA_ARRAY_H

#include "src/data/array_storage.h"
#include "src/data/encoding.h"
#include "src/data/files.h"
#include "src/data/labels.h"
#include "src/data/source.h"

/* The sample axis of a static array, which is one step that all rows share. */
enum { LK_NO_AXIS = -1 };

typedef struct {
    lk_shape shape;
    lk_encoding encoding;
    int64_t classes;            /* as an attribute states, or 0 */
    int64_t chunk[LK_MAX_AXES]; /* what is inflated at once; all 1 without filters */
    int64_t file_offset;        /* of elements that can be used as they lie, or -1 */
    bool was_imported;
    int matlab_version; /* 5, 7 for 7.3, or 0 */

    const lk_data_file *file;
    int axis;
    /* How reading changes a step. Each is 0 or NULL if it does not. */
    int channel_axis;           /* of the step; it moves to the front */
    int32_t repeat;             /* each value so often, and all again until the step is full */
    const lk_class_code *code;  /* the step becomes one int32 label */
    struct lk_packing *packing; /* owned; the array is then made up, as packing.h says */
    lk_shape step;              /* as it is read */
    size_t step_bytes;
    const char *mapped; /* the first element, if the array is mapped */
} lk_array;

/* Also finds a variable that NetCDF has renamed because a dimension has its name. */
bool lk_array_exists(const lk_source *source, const char *name);
hid_t lk_array_open(const lk_source *source, const char *name, hid_t access);
/* Fills the fields before `file`, or says why the array cannot be read. */
lk_status lk_array_survey(lk_array *array, const lk_source *source, const char *name,
                          lk_hole *hole);
/* Reads `count` steps, each row-major, one after the other. */
lk_status lk_array_read(const lk_array *array, const lk_source *source, hid_t dataset,
                        int64_t first, int64_t count, char *steps);
/* Of what lk_array_read gives. */
static inline const lk_encoding *lk_array_encoding(const lk_array *array) {
    static const lk_encoding labels = {LK_I32, .scale = 1};
    return array->code ? &labels : &array->encoding;
}
/* The index, as h5py would take it, of a value of a step as it is read. */
lk_shape lk_array_index(const lk_array *array, int64_t step, int64_t element);

static inline int64_t lk_array_steps(const lk_array *array) {
    return array->axis == LK_NO_AXIS ? 1 : array->shape.size[array->axis];
}

static inline lk_shape lk_step_of(lk_shape shape, int sample_axis) {
    lk_shape step = {0};
    for (int axis = 0; axis < shape.ndim && axis < LK_MAX_AXES; axis++)
        if (axis != sample_axis)
            step.size[step.ndim++] = shape.size[axis];
    return step;
}

static inline lk_shape lk_array_stored_step(const lk_array *array) {
    return lk_step_of(array->shape, array->axis);
}

static inline void lk_array_set_step(lk_array *array, lk_shape step) {
    array->step = step;
    array->step_bytes =
        (size_t)lk_shape_count(step) * lk_dtype_size(lk_array_encoding(array)->dtype);
}

#endif
