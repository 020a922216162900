/* Filling in missing inputs. The `lockstep` command compiles this too. */
#ifndef LK_DATA_GAPS_H
#define LK_DATA_GAPS_H

#include "src/core/error.h"

/* The value of --fill-missing: a number, or NAN for "mean". */
lk_status lk_parse_fill(const char *text, double *fill);

/* Element i of a row belongs to channel i / step % channels. */
typedef struct {
    int64_t channels, step;
} lk_channel_layout;

/* An element that is missing in every row, as land is in a map of the sea, has no mean of its own.
 * It gets that of its channel's other elements, or 0. */
void lk_fill_unseen(double *mean, const double *count, int64_t size, lk_channel_layout layout);

/* A row followed by its marks, which are 1 where a value was filled in. They are further channels;
 * if the row is one number or one plane, they are a second. */
lk_shape lk_marked_shape(lk_shape row, bool has_channels);

#endif
