#include "src/data/gaps.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

lk_status lk_parse_fill(const char *text, double *fill) {
    char *end;
    bool mean = strcmp(text, "mean") == 0;
    double number = strtod(text, &end);
    if (!mean && (end == text || *end || !islessequal(fabs(number), FLT_MAX)))
        return lk_fail(LK_BAD_INPUT, "--fill-missing takes a number or mean, not '%.100s'", text);
    *fill = mean ? NAN : number;
    return LK_OK;
}

void lk_fill_unseen(double *mean, const double *count, int64_t size, lk_channel_layout layout) {
    int64_t period = layout.channels * layout.step;
    for (int64_t channel = 0; channel < layout.channels; channel++) {
        double common = 0, seen = 0;
        for (int64_t run = channel * layout.step; run < size; run += period)
            for (int64_t i = run; i < run + layout.step; i++)
                if (count[i] > 0)
                    common += (mean[i] - common) * count[i] / (seen += count[i]);
        for (int64_t run = channel * layout.step; run < size; run += period)
            for (int64_t i = run; i < run + layout.step; i++)
                mean[i] = count[i] > 0 ? mean[i] : common;
    }
}

lk_shape lk_marked_shape(lk_shape row, bool has_channels) {
    if (row.ndim == 0)
        return LK_SHAPE(2);
    if (row.ndim == 2 && !has_channels)
        return LK_SHAPE(2, row.size[0], row.size[1]);
    row.size[0] *= 2;
    return row;
}
