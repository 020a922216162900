/* Examples of text, laid out in rows when the data is opened, so that one file serves any context.
 *
 * Beside `tokens`, `marks` says of each token whether it begins an example and whether it is
 * learnt. The rest of src/data sees one made-up int32 array, in which each row's fields follow each
 * other: x, perhaps documents, and perhaps y. */
#ifndef LK_DATA_PACKING_H
#define LK_DATA_PACKING_H

#include "src/data/array.h"
#include "src/data/warnings.h"

#define LK_MARKS_ARRAY "marks"
enum { LK_MARK_GIVEN = 0, LK_MARK_LEARNT = 1, LK_MARK_FIRST = 2 };

typedef struct {
    int64_t context;
    bool has_documents; /* without them, each example has a row to itself */
    bool has_targets;
} lk_row_form;

static inline int64_t lk_row_values(lk_row_form form) {
    return form.context * (1 + form.has_documents + form.has_targets);
}

/* `path` is as in lk_dataset_options. `tokens` is NULL for those of the splits' groups. */
lk_status lk_first_file_has_marks(const char *path, const char *tokens, bool *has_marks);

/* Turns the surveyed array of tokens into the made-up one. If `form` is zero, for plain text, it
 * only checks that there are no marks. */
lk_status lk_packing_plan(lk_array *array, const lk_source *source, const char *name,
                          lk_row_form form, lk_warnings *warnings);
/* As lk_array_read, for whole rows. */
lk_status lk_packing_read(const lk_array *array, const lk_source *source, hid_t tokens,
                          int64_t first, int64_t count, char *steps);

#endif
