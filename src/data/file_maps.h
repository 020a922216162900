/* Arrays mapped from data files, which someone may overwrite during the run. Touching a page that a
 * file has lost raises SIGBUS. For these maps that is caught, and they read as zeros from then on;
 * any other SIGBUS goes to the handler that was there before. */
#ifndef LK_DATA_FILE_MAPS_H
#define LK_DATA_FILE_MAPS_H

#include "src/data/files.h"

/* Zero it first, and do not move it. */
typedef struct lk_file_maps {
    struct lk_file_map *map;
    size_t count, capacity, next_checked;
    double checked_at;
    const lk_data_file *volatile cut; /* one that has lost pages */
    struct lk_file_maps *next;
} lk_file_maps;

/* `descriptor` is that of `file`. NULL, without an error, if it cannot be mapped. */
const char *lk_file_maps_add(lk_file_maps *maps, const lk_data_file *file, int descriptor,
                             int64_t offset, size_t bytes);
void lk_file_maps_free(lk_file_maps *maps);
/* Call after reading. Fails if a file has been cut short, or is seen to have been rewritten. */
lk_status lk_file_maps_check(lk_file_maps *maps);

#endif
