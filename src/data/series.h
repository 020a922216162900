/* Time: the parts' coordinates of it, which parts continue each other, and where rows begin. */
#ifndef LK_DATA_SERIES_H
#define LK_DATA_SERIES_H

#include "src/data/axes.h"
#include "src/data/catalog.h"

/* While a part is surveyed, after its layout. `axes` are those of the leading column. */
void lk_series_read_times(lk_catalog *catalog, lk_part *part, const lk_axes *axes);
/* Then fails if what was time in the first part, or in training, is another axis in this one. */
lk_status lk_series_check_axis(const lk_catalog *catalog, const lk_part *part, const lk_axes *axes);
/* Warns if the part's rows look like trajectories, though windows take them for steps. */
void lk_series_doubt(lk_catalog *catalog, const lk_part *part, const lk_axes *axes);

/* Once the parts are sorted: joins them if `join`, and counts their rows. */
void lk_series_link(lk_catalog *catalog, bool join);

/* Then notes the name and the step of time in the schema, and warns of parts with another step than
 * the first has, or than training had. */
lk_status lk_series_note_time(lk_catalog *catalog);

/* Again, after the catalog's reach or stride has changed. */
void lk_series_recount(lk_catalog *catalog);

/* A step of a trajectory. */
typedef struct {
    const lk_part *part;
    int64_t entry, step;
} lk_series_place;

lk_series_place lk_row_start(const lk_catalog *catalog, int64_t row);
/* `steps` later, perhaps in a part that continues this one. */
lk_series_place lk_series_later(const lk_catalog *catalog, lk_series_place place, int64_t steps);
/* Whether time jumps between that step and the next. */
bool lk_series_jumps_after(const lk_catalog *catalog, lk_series_place place);

#endif
