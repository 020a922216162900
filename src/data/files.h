#ifndef LK_DATA_FILES_H
#define LK_DATA_FILES_H

#include "src/core/error.h"

#include <sys/stat.h>

enum { LK_MAX_DATA_FILES = 100000 };

typedef struct {
    char *path;
    struct stat facts; /* when it was listed */
} lk_data_file;

typedef struct {
    lk_data_file *file;
    size_t count, capacity;
} lk_data_files;

/* The files that lk_dataset_options.path names. Those of a folder or a pattern are sorted by name,
 * with run2 before run10. */
lk_status lk_data_files_list(lk_data_files *files, const char *path);
void lk_data_files_free(lk_data_files *files);
/* folder/name, for free(), if that is a folder and `folder` has no data files of its own. */
char *lk_split_folder(const char *folder, const char *name);
/* Whether a folder or pattern in `path` would list a new file `name` in `folder`. */
bool lk_data_files_would_list(const char *path, const char *folder, const char *name);
/* Fails if the file is no longer the one that was listed. */
lk_status lk_data_file_check(const lk_data_file *file);

#endif
