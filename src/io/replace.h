/* Replaces a file so that a reader, or a restart after a crash, sees the old one or the whole new
 * one. Uses only the public API, so that the `lockstep` command can compile it too. */
#ifndef LK_IO_REPLACE_H
#define LK_IO_REPLACE_H

#include "lockstep/base.h"

#include <limits.h>

typedef struct {
    char path[PATH_MAX];
    char temporary[PATH_MAX]; /* write this: a hidden file beside `path`, ending in ".partial" */
} lk_replacement;

/* LK_BAD_INPUT if the file cannot be made there. */
lk_status lk_replacement_begin(lk_replacement *file, const char *path);
/* Call once the temporary file is closed. If `status` is LK_OK, syncs it and renames it;
 * otherwise removes it and returns `status`. */
lk_status lk_replacement_end(lk_replacement *file, lk_status status);

#endif
