/* What a program learns about the axes of the data, and about the channels of its fields. */
#ifndef LK_DATA_CHANNELS_H
#define LK_DATA_CHANNELS_H

#include "src/data/axes.h"
#include "src/data/catalog.h"

/* From the first part, while it is surveyed. `axes` is by column. */
void lk_channels_survey(lk_catalog *catalog, const lk_axes *axes);
/* Once the shapes of the named fields are final. */
lk_status lk_channels_describe(lk_catalog *catalog, lk_dataset_info *info);

#endif
