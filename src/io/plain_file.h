/* stdio streams with our errors, and paths. */
#ifndef LK_IO_PLAIN_FILE_H
#define LK_IO_PLAIN_FILE_H

#include "src/io/replace.h"

#include <jansson.h>
#include <stdio.h>

/* Opens a regular file and gives its length in bytes. */
FILE *lk_input_open(const char *path, int64_t *length);
/* Reads exactly `bytes` bytes. */
lk_status lk_input_read(FILE *file, const char *path, void *data, size_t bytes);
/* A whole file of text, from malloc. */
char *lk_input_text(const char *path, int most_mib);
/* A file that holds one JSON object. */
json_t *lk_input_json(const char *path);

/* Begins a replacement of `path`. Writes to the stream need no checks of their own. */
FILE *lk_output_begin(lk_replacement *replacement, const char *path);
/* Closes the stream. It takes the file's place if `status` is LK_OK and every write succeeded. */
lk_status lk_output_end(lk_replacement *replacement, FILE *file, lk_status status);
/* A whole file, in json_dumpf's `form`; an indented one ends with a newline. A NULL `json` is taken
 * for a lack of memory. */
lk_status lk_output_json(const char *path, const json_t *json, size_t form);

/* Returned by value, like lk_text. A path that does not fit is cut to one too long to open. */
typedef struct {
    char text[PATH_MAX + 1];
} lk_path;
lk_path lk_path_in(const char *folder, const char *name);
/* Whether `text` ends with `ending`, in any case. */
bool lk_ends_with(const char *text, const char *ending);

#endif
