/* How the columns of one part lie: the axis of their rows, which are static, and the shape in which
 * each is read. The first part decides, and the others must agree. */
#ifndef LK_DATA_LAYOUT_H
#define LK_DATA_LAYOUT_H

#include "src/data/axes.h"
#include "src/data/catalog.h"

/* The part's arrays have been surveyed. `axes` is by column. */
lk_status lk_layout_part(lk_catalog *catalog, const lk_dataset_options *options, lk_part *part,
                         const lk_axes *axes);

bool lk_shape_ends_with(lk_shape shape, lk_shape ending);
/* The last axes that both have. */
lk_shape lk_common_ending(lk_shape a, lk_shape b);

#endif
