#ifndef LK_DATA_DATASET_H
#define LK_DATA_DATASET_H

#include "src/data/moments.h"
#include "src/data/stream.h"

struct lk_dataset {
    lk_comm *comm;
    lk_dataset_options options; /* its texts are the caller's, and valid only while opening */
    lk_dataset_info info;
    lk_catalog catalog;
    lk_blocks blocks;
    lk_cache cache;
    lk_stream_order stream; /* zero unless streamed */
    lk_block_reader reader;
    float *image; /* a row before it is augmented */
};

/* skipping.c. Collective: takes the rows that have gaps out of the splits. */
lk_status lk_dataset_skip_gaps(lk_dataset *dataset);
/* scan.c. Collective: one pass over the data, shared between the ranks, that checks every value
 * and fills in the rest of `info`. The result does not depend on the number of ranks. */
lk_status lk_dataset_scan(lk_dataset *dataset);
/* Collective. Fails unless all nodes read the same values. Streamed data is only sampled. */
lk_status lk_dataset_compare_nodes(lk_dataset *dataset);

/* statistics.c. Returns how many moments the scan measures, and says where each lies. */
int64_t lk_statistics_place(lk_catalog *catalog);
/* Fills gaps and standardizes with them. */
lk_status lk_statistics_publish(lk_dataset *dataset, const lk_moments *total);
/* From now on field `index` is read standardized with copies of these, or if they are
 * NULL as it is. Pointers to its earlier statistics stay valid. */
lk_status lk_dataset_set_statistics(lk_dataset *dataset, int index, const double *mean,
                                    const double *deviation);

/* augment.c. */
lk_status lk_augment_check(const lk_dataset_info *info, const char *flag);
/* Shifts or crops the dataset's `image`, and perhaps mirrors it, as the 64 random bits say. */
void lk_augment(const lk_dataset *dataset, float *to, uint64_t random);

#endif
