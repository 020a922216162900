/* How stored elements become values, by a dataset's type and the attributes of NetCDF and CF. */
#ifndef LK_DATA_ENCODING_H
#define LK_DATA_ENCODING_H

#include "src/core/error.h"
#include "src/io/h5.h"

#include <stddef.h>

enum { LK_MAX_FILLS = 4 };

typedef struct {
    lk_dtype dtype; /* in memory */
    int fills;
    double fill[LK_MAX_FILLS]; /* stored numbers that mean "missing"; may be NaN */
    double scale, offset;

    bool has_limits; /* the next three, in stored numbers, mean "missing" too */
    double default_fill, valid_min, valid_max;
    bool nan_is_missing;
    bool has_unusable_limits; /* an attribute for them is text, or leaves no range */
    uint8_t doubtful_byte;    /* NetCDF's default fill for bytes, which counts as a value; or 0 */
} lk_encoding;

/* The bytes that go into a dataset's identity, which checkpoints hold. They have no padding. */
#define LK_ENCODING_HASHED_BYTES offsetof(lk_encoding, has_limits)

static inline bool lk_encoding_has_gaps(const lk_encoding *encoding) {
    return encoding->fills > 0 || encoding->has_limits || encoding->nan_is_missing;
}

/* Or says why the dataset holds no plain numbers. */
lk_status lk_encoding_read(lk_encoding *encoding, hid_t dataset);

#endif
