/* A text file, read as UTF-8 and without its byte-order mark. */
#ifndef LK_TOOLS_TEXT_INPUT_H
#define LK_TOOLS_TEXT_INPUT_H

#include "tools/lockstep/input.h"

#include <iconv.h>

enum { TEXT_INPUT_BLOCK = 1 << 16 };

typedef struct {
    input_file file;
    const char *encoding;
    iconv_t converter;
    char *raw, *next; /* bytes read but not yet converted */
    size_t left;
    char *text;
} text_input;

/* With a NULL `encoding` the file is UTF-8, or UTF-16 if its byte-order mark says so. */
lk_status text_input_open(text_input *input, const char *path, const char *encoding);
/* The next piece, which is empty only at the end. All good text comes before the failure for a bad
 * byte, so `line`, the caller's count, is the place to name. */
lk_status text_input_read(text_input *input, int64_t line, const char **text, size_t *length);
/* Accepts a zeroed or closed input. */
void text_input_close(text_input *input);

#endif
