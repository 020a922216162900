/* What the formats of `lockstep export` share. */
#ifndef LK_TOOLS_EXPORT_H
#define LK_TOOLS_EXPORT_H

#include "tools/lockstep/output.h"

typedef struct {
    const char *input, *output, *tokenizer;
    int64_t heads;
    bool force, no_ema, adapter, float64, external_data;
    char *settings; /* the trainer's lines of name=value; NULL in any other file */
} export_request;

/* From malloc; empty if there is no such line. */
char *export_setting(const export_request *request, const char *name);

/* `whole` has the adapters as tensors of their own. Returns what was written, for the caller to
 * free. */
lk_model *export_adapter(const export_request *request, const lk_model *whole);

#endif
