/* The names of splits and of fields, and how a user's --x and --y are bound to a program's. */
#ifndef LK_DATA_NAMES_H
#define LK_DATA_NAMES_H

#include "lockstep/data.h"

#define LK_SPLITS (LK_VALIDATION + 1)
#define LK_DOCUMENTS_FIELD "documents" /* of packed text */
enum { LK_MAX_NAMES = 64, LK_NAME_BYTES = 64 };

const char *lk_split_name(lk_split split);
/* 0 for a number that is no split. */
int64_t lk_split_rows(const lk_dataset_info *info, lk_split split);

/* The rule for the names of fields, outputs, loss terms and metrics; `what` is one of those. */
lk_status lk_check_name(const char *what, const char *name);
/* Names between commas, for a message. */
void lk_append_name(lk_text *list, const char *name);
lk_text lk_field_names(const lk_field_info *const *fields, int count);

/* `row` has fewer than LK_MAX_AXES axes. */
lk_shape lk_with_rows(int64_t rows, lk_shape row);
/* Whether rows of `given` can stand for rows of `row`. */
bool lk_row_fits(lk_shape given, lk_shape row);

/* Sets the fields of `info`, and all that it says of x and y. */
void lk_set_fields(lk_dataset_info *info, const lk_field_info *const *fields, int count);
/* Its index among the fields, or -1. */
int lk_first_target(const lk_dataset_info *info);

typedef struct {
    char name[LK_NAME_BYTES];
    bool is_index, is_auto, masked;
    const char *source; /* after binding: within what the user gave, or `name` */
    size_t source_length;
} lk_declared_field;

typedef struct {
    lk_declared_field field[LK_MAX_NAMES];
    int count;
} lk_declared_fields;

/* Reads a list as in lk_dataset_options.input_fields. NULL is an empty one. */
lk_status lk_declare_fields(lk_declared_fields *fields, const char *list);
/* An item of `given` (which may be NULL) goes to the field that NAME=DATASET names, or whose name
 * its dataset has. Other items fill all the remaining fields, in order. */
lk_status lk_bind_fields(lk_declared_fields *fields, const char *given, const char *flag);

#endif
