/* What is doubtful about a dataset, but no reason to refuse it. */
#ifndef LK_DATA_WARNINGS_H
#define LK_DATA_WARNINGS_H

#include "src/core/error.h"

typedef struct {
    char text[8000]; /* lines */
    const char *kinds[16];
} lk_warnings;

/* Only the first warning with each format is kept, since every file may give it. */
void lk_warnings_add(lk_warnings *warnings, const char *format, ...) LK_PRINTF(2);

#endif
