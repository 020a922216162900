/* The documents of a file with one JSON object on each line. */
#ifndef LK_TOOLS_JSON_LINES_H
#define LK_TOOLS_JSON_LINES_H

#include "tools/lockstep/text_input.h"

typedef lk_status document_visitor(void *context, const char *text, size_t length);

/* A document is the strings under `keys`, which stand between commas, with a line feed between
 * them. Without `keys` it is that under "text", or else all of a record's text. Says which it took
 * if `report`. */
lk_status json_lines_read(text_input *input, const char *keys, bool report, document_visitor *visit,
                          void *context);

#endif
