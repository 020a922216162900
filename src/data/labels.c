#include "src/data/labels.h"

#include <math.h>
#include <stdio.h>

enum { DIGITS = 10, FEW_CLASSES = 20, MOST_TAGS = 255 };

static void widen(lk_label_survey *survey, double lowest, double highest) {
    survey->lowest = survey->rows && survey->lowest < lowest ? survey->lowest : lowest;
    survey->highest = survey->rows && survey->highest > highest ? survey->highest : highest;
}

void lk_labels_add(lk_label_survey *survey, const double *values, int64_t rows, int64_t width) {
    survey->width = width;
    for (int64_t row = 0; row < rows; row++, survey->rows++, values += width) {
        double sum = 0, lowest = values[0], highest = values[0];
        for (int64_t i = 0; i < width; i++) {
            double value = values[i];
            sum += value;
            lowest = value < lowest ? value : lowest;
            highest = value > highest ? value : highest;
            int64_t whole = fabs(value) < 0x1p62 ? (int64_t)value : 0;
            uint64_t bit = (uint64_t)whole % LK_LABEL_BITS;
            survey->has_fractions |= (double)whole != value;
            survey->occurs[bit / 64] |= UINT64_C(1) << bit % 64;
        }
        survey->has_uneven_rows |= sum != 1;
        widen(survey, lowest, highest);
    }
}

void lk_labels_merge(lk_label_survey *total, const lk_label_survey *part) {
    if (part->rows == 0)
        return;
    widen(total, part->lowest, part->highest);
    total->rows += part->rows;
    total->width = part->width;
    total->has_fractions |= part->has_fractions;
    total->has_uneven_rows |= part->has_uneven_rows;
    for (size_t i = 0; i < LK_LENGTH(total->occurs); i++)
        total->occurs[i] |= part->occurs[i];
}

lk_label_kind lk_labels_judge(const lk_label_survey *survey) {
    double lowest = survey->lowest, highest = survey->highest, distinct = 0;
    if (survey->has_fractions || survey->rows == 0)
        return LK_LABELS_VALUES;
    if (survey->width > 1)
        return lowest != 0 || highest != 1 ? LK_LABELS_VALUES
               : survey->has_uneven_rows   ? LK_LABELS_MULTI_HOT
                                           : LK_LABELS_ONE_HOT;
    for (size_t i = 0; i < LK_LENGTH(survey->occurs); i++)
        distinct += __builtin_popcountll(survey->occurs[i]);
    if (lowest == -1 && highest == 1 && distinct == 2)
        return LK_LABELS_SIGNS;
    if (lowest >= 0 && highest < LK_LIKELY_CLASSES &&
        (highest < DIGITS || (lowest <= 1 && distinct >= highest)))
        return LK_LABELS_CLASSES;
    bool scattered =
        lowest < -1 || lowest >= DIGITS || 4 * distinct <= fmin(highest, LK_LABEL_BITS);
    return distinct > FEW_CLASSES && scattered ? LK_LABELS_COUNTS : LK_LABELS_UNCLEAR;
}

bool lk_labels_are_coded(const lk_label_survey *survey) {
    lk_label_kind kind = lk_labels_judge(survey);
    return kind == LK_LABELS_MULTI_HOT ? survey->width <= MOST_TAGS : kind > LK_LABELS_CLASSES;
}

lk_class_code lk_labels_as_classes(const lk_label_survey *survey) {
    lk_label_kind kind = lk_labels_judge(survey);
    if (kind == LK_LABELS_ONE_HOT)
        return (lk_class_code){survey->width, true, 0, 1};
    if (kind == LK_LABELS_SIGNS)
        return (lk_class_code){2, false, -1, 2};
    double first = survey->lowest == -1 && survey->highest == 1 && survey->width == 1 ? -1 : 0;
    bool possible =
        !survey->has_fractions && survey->lowest >= first && survey->highest < INT32_MAX;
    return (lk_class_code){possible ? (int64_t)(survey->highest - first) + 1 : 0, false, first, 1};
}

json_t *lk_class_names(const lk_class_code *code) {
    json_t *names = json_array();
    for (int64_t i = 0; i < code->count; i++)
        json_array_append_new(names, json_sprintf("%.0f", code->first + (double)i * code->step));
    return names;
}

bool lk_classes_are_numbers(const json_t *names) {
    lk_class_code plain = {.count = (int64_t)json_array_size(names), .step = 1};
    json_auto_t *numbers = lk_class_names(&plain);
    return json_equal(names, numbers);
}

int32_t lk_class_of(const lk_class_code *code, const double *values) {
    if (!code->one_hot)
        return (int32_t)((values[0] - code->first) / code->step);
    int32_t place = 0;
    while (place < code->count - 1 && values[place] == 0)
        place++;
    return place;
}

lk_text lk_labels_text(const lk_label_survey *survey) {
    lk_text text;
    lk_label_kind kind = lk_labels_judge(survey);
    if (kind > LK_LABELS_CLASSES)
        snprintf(text.text, sizeof text.text, "%s",
                 kind == LK_LABELS_SIGNS     ? "-1 and 1"
                 : kind == LK_LABELS_ONE_HOT ? "one-hot rows"
                                             : "rows of 0 and 1");
    else
        snprintf(text.text, sizeof text.text, "%snumbers from %.15g to %.15g",
                 survey->has_fractions ? "" : "whole ", survey->lowest, survey->highest);
    return text;
}
