/* What a dataset's rows are standardized with. */
#include "src/data/dataset.h"

#include <math.h>

/* A constant input is divided by infinity, so that a model never sees it vary: its weights have not
 * been trained. A constant target, and every deviation of lk_dataset_info, has 1 instead. */
lk_status lk_dataset_set_statistics(lk_dataset *dataset, int index, const double *mean,
                                    const double *deviation) {
    lk_catalog *catalog = &dataset->catalog;
    lk_named_field *named = &catalog->named[index];
    int64_t count = lk_shape_count(named->info.shape);
    if (mean && !named->statistics &&
        !(named->statistics = lk_allocate(3 * (size_t)count, sizeof(double))))
        return lk_error_status();
    double *own = named->statistics;
    for (int64_t i = 0; mean && i < count; i++) {
        own[i] = mean[i];
        own[2 * count + i] = isinf(deviation[i]) ? 1 : deviation[i];
        own[count + i] = named->info.is_target ? own[2 * count + i] : deviation[i];
    }
    named->info.mean = mean ? own : NULL;
    named->info.deviation = mean ? own + count : NULL;
    lk_set_fields(&dataset->info, catalog->named_info, catalog->names);
    if (dataset->info.x_deviation)
        dataset->info.x_deviation += lk_shape_count(dataset->info.x_shape);
    return LK_OK;
}
