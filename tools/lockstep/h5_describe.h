/* What `lockstep inspect` says about one HDF5 object. */
#ifndef LK_TOOLS_H5_DESCRIBE_H
#define LK_TOOLS_H5_DESCRIBE_H

#include "src/data/source.h"
#include "tools/lockstep/command.h"

/* In NumPy's words where it has them: "float32", "big-endian int16", "bool", "text". */
lk_text h5_type_text(hid_t type);
/* Such as ", chunks [64, 28], deflate"; empty for plain storage. */
lk_text h5_storage_text(hid_t dataset);
/* One indented line for each. */
lk_status h5_print_attributes(hid_t object);

enum { H5_COUNTED_VALUES = 32 };

typedef struct {
    int64_t finite, not_finite;
    double lowest, highest;
    long double sum;
    int64_t occurrences[H5_COUNTED_VALUES]; /* of the integers from 0 */
    bool has_checksum;
    bool mostly_unwritten; /* so it was not read */
} h5_contents;

/* Reads every element, in bounded memory, and compares the checksum that import stores. */
lk_status h5_scan(const lk_source *source, hid_t dataset, lk_shape shape, h5_contents *contents);

#endif
