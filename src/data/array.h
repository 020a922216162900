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
    bool has_entries; /* several trajectories, along `entry_axis` */
    int entry_axis;
    int32_t skipped[LK_MAX_AXES]; /* by a stride, after each index that is kept */
    int32_t first_kept;           /* along `axis` */
    /* A step's axes in the order in which they are read, and the stored axis that each is.
     * LK_NO_AXIS repeats the values. Other stored axes have the length 1. */
    lk_shape view;
    int16_t view_source[LK_MAX_AXES];
    bool has_channel_axis; /* --channel-axis has moved one to the front */
    /* How reading changes the values; each may be NULL. */
    const lk_class_code *code;   /* the step becomes one int32 label */
    const lk_encoding *unpacked; /* floats, which files of different packing share */
    struct lk_packing *packing;  /* owned; the array is then made up, as packing.h says */
    lk_shape step;               /* as it is read */
    size_t step_bytes;
    const char *mapped; /* the first element, if the array is mapped */
} lk_array;

/* Also finds a variable that NetCDF has renamed because a dimension has its name. */
bool lk_array_exists(const lk_source *source, const char *name);
hid_t lk_array_open(const lk_source *source, const char *name, hid_t access);
/* Fills the fields before `file`, or says why the array cannot be read. */
lk_status lk_array_survey(lk_array *array, const lk_source *source, const char *name,
                          lk_hole *hole);

/* Steps of trajectories, counted after any stride. */
typedef struct {
    int64_t first, count, first_entry, entries;
} lk_array_span;

/* array_read.c. Reads the steps of each trajectory, row-major, one after the other. */
lk_status lk_array_read(const lk_array *array, const lk_source *source, hid_t dataset,
                        lk_array_span span, char *steps);
/* Whether reading all of it would give the stored elements as they lie. */
bool lk_array_lies_as_read(const lk_array *array);
/* The index, as h5py would take it, of a value of a step as it is read. */
lk_shape lk_array_index(const lk_array *array, int64_t entry, int64_t step, int64_t element);
/* What an array's `unpacked` may be. */
const lk_encoding *lk_unpacked_encoding(bool as_doubles);

/* Of what lk_array_read gives. */
static inline const lk_encoding *lk_array_encoding(const lk_array *array) {
    static const lk_encoding labels = {LK_I32, .scale = 1};
    return array->code ? &labels : array->unpacked ? array->unpacked : &array->encoding;
}

static inline int64_t lk_array_stored_steps(const lk_array *array) {
    return array->axis == LK_NO_AXIS ? 1 : array->shape.size[array->axis];
}

static inline int64_t lk_array_stride(const lk_array *array) {
    return array->axis == LK_NO_AXIS ? 1 : array->skipped[array->axis] + 1;
}

static inline int64_t lk_array_steps(const lk_array *array) {
    return lk_divide_up(lk_max64(lk_array_stored_steps(array) - array->first_kept, 0),
                        lk_array_stride(array));
}

static inline void lk_array_add_to_view(lk_array *array, int source, int64_t size) {
    array->view_source[array->view.ndim] = (int16_t)source;
    array->view.size[array->view.ndim++] = size;
}

static inline lk_shape lk_step_of(lk_shape shape, int sample_axis) {
    lk_shape step = {0};
    for (int axis = 0; axis < shape.ndim && axis < LK_MAX_AXES; axis++)
        if (axis != sample_axis)
            step.size[step.ndim++] = shape.size[axis];
    return step;
}

static inline void lk_array_set_step(lk_array *array, lk_shape step) {
    array->step = step;
    array->step_bytes =
        (size_t)lk_shape_count(step) * lk_dtype_size(lk_array_encoding(array)->dtype);
}

#endif
