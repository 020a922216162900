/* The named axes of a NetCDF variable, or of a dataset with HDF5's dimension scales, and their
 * coordinates. */
#ifndef LK_DATA_AXES_H
#define LK_DATA_AXES_H

#include "src/data/array.h"
#include "src/data/warnings.h"

#include <jansson.h>

enum { LK_MAX_COORDINATE_MAPS = 4 };

typedef struct {
    lk_text name, units, calendar;
    double *values; /* owned; or NULL */
} lk_axis_record;

/* A zeroed one has no names. */
typedef struct {
    const char *path;
    const lk_source *source; /* open only while its part is surveyed */
    lk_text dataset, units;
    lk_shape shape;
    bool named; /* all of its axes */
    struct lk_axis {
        lk_text name;   /* the path of its scale */
        double *values; /* NULL if it has none, or they were not read; times are in seconds */
    } axis[LK_MAX_AXES];
    int maps; /* CF's auxiliary coordinates with two axes or more, as on a curved grid */
    struct lk_coordinate_map {
        lk_text name;
        double corner[4];
    } map[LK_MAX_COORDINATE_MAPS];
} lk_axes;

/* `like` may have the same names, which saves searching the file for them. */
void lk_axes_read(lk_axes *axes, const lk_source *source, const char *name, lk_shape shape,
                  const lk_axes *like);
/* The coordinates of all axes but `skipped`, and but those that `read` has in the same file. */
void lk_axes_read_values(lk_axes *axes, const lk_source *source, int skipped, const lk_axes *read);
/* Those that the attribute "coordinates" names. */
void lk_axes_read_maps(lk_axes *axes, const lk_source *source);
void lk_axes_free(lk_axes *axes);
/* A coordinate of `count` values or more, as its file has it, for free(); NULL if it has no values.
 * One with a row for each trajectory is read whole, and sets `*rows`, unless that is NULL. */
double *lk_coordinates_read(const lk_source *source, const char *name, int64_t count,
                            int64_t *rows);
/* Empty if it is absent. */
lk_text lk_attribute_text(const lk_source *source, const char *dataset, const char *name);
/* What is kept of a coordinate, without its values. `otherwise` names an axis that has none. */
lk_axis_record lk_axis_record_of(const lk_source *source, const char *coordinate,
                                 const char *otherwise);
/* CF's units of time, like "hours since 1900-01-01 06:00", in seconds; `unit` is 0 for others. */
typedef struct {
    double unit, origin;
} lk_time_scale;
lk_time_scale lk_time_scale_of(const char *units, const char *calendar);
/* The axis of `axes` that has the name of `like`, or -1. */
int lk_axes_find(const lk_axes *axes, const struct lk_axis *like);

/* For arrays that are used together. Fails if an axis runs the other way, and warns of other
 * differences. With `same_variable`, also of different units. */
lk_status lk_axes_compare(const lk_axes *first, const lk_axes *other, bool same_variable,
                          lk_warnings *warnings);

/* For a model file: the units, and the name and the ends of each axis but `skipped`. NULL if there
 * is nothing to say. */
json_t *lk_axes_summarize(const lk_axes *axes, int skipped);
/* As lk_axes_compare, with the summary of what a model was trained on. That may be NULL. */
lk_status lk_axes_compare_with_training(const lk_axes *axes, int skipped, const json_t *summary,
                                        lk_warnings *warnings);

#endif
