/* What numeric targets mean, judged from their values alone, so that a table, an array and an HDF5
 * dataset agree. The `lockstep` command compiles this too. */
#ifndef LK_DATA_LABELS_H
#define LK_DATA_LABELS_H

#include "src/core/error.h"

#include <jansson.h>

/* Only whole numbers below the first can be plain classes. Numbers are told apart up to the second.
 */
enum { LK_LIKELY_CLASSES = 1024, LK_LABEL_BITS = 1 << 16 };

/* A zeroed one is empty. */
typedef struct {
    int64_t rows, width;
    double lowest, highest;
    bool has_fractions;
    bool has_uneven_rows;                /* whose sum is not 1 */
    uint64_t occurs[LK_LABEL_BITS / 64]; /* by value, modulo LK_LABEL_BITS */
} lk_label_survey;

typedef enum {
    LK_LABELS_VALUES,    /* fractions, or rows of several numbers */
    LK_LABELS_COUNTS,    /* many different whole numbers, as ages are */
    LK_LABELS_UNCLEAR,   /* whole numbers that may be either */
    LK_LABELS_CLASSES,   /* in 0 to 9, or 0 or 1 and on with at most one gap */
    LK_LABELS_SIGNS,     /* -1 and 1 */
    LK_LABELS_ONE_HOT,   /* rows of zeros with one 1 */
    LK_LABELS_MULTI_HOT, /* other rows of 0 and 1 */
} lk_label_kind;

void lk_labels_add(lk_label_survey *survey, const double *values, int64_t rows, int64_t width);
void lk_labels_merge(lk_label_survey *total, const lk_label_survey *part);
lk_label_kind lk_labels_judge(const lk_label_survey *survey);
/* Whether they are classes even as floats: -1 and 1, or rows of 0 and 1 too short for a picture. */
bool lk_labels_are_coded(const lk_label_survey *survey);

/* How targets become the numbers of classes: the place of a one-hot row's 1, or else
 * (value - first) / step. */
typedef struct {
    int64_t count; /* 0 if the values cannot be classes */
    bool one_hot;
    double first, step;
} lk_class_code;

/* Classes keep their own numbers, but for -1 and 1, and -1, 0 and 1. */
lk_class_code lk_labels_as_classes(const lk_label_survey *survey);
/* A new array of the classes' values, as text. */
json_t *lk_class_names(const lk_class_code *code);
/* Whether each of these names is its class's number, as in ["0", "1"]. */
bool lk_classes_are_numbers(const json_t *names);
/* Reads `count` values of a one-hot row, and otherwise one. */
int32_t lk_class_of(const lk_class_code *code, const double *values);

/* Like "whole numbers from 25 to 346". */
lk_text lk_labels_text(const lk_label_survey *survey);

#endif
