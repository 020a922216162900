/* Reads a whole HDF5 dataset of any type, block by block. */
#include "tools/lockstep/dataset_writer.h"
#include "tools/lockstep/h5_describe.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { BLOCK_BYTES = 4 << 20, MOST_UNWRITTEN_VALUES = 1 << 28 };

typedef struct {
    const lk_source *source;
    hid_t dataset, type;
    lk_shape shape, block;
    size_t element_bytes; /* room for one as it is stored, and as a double */
    void *values;
    XXH3_state_t *hash;
    h5_contents *contents;
} scan;

/* All 1 if there are no chunks. */
static lk_shape chunk_shape(hid_t dataset, int ndim) {
    LK_H5_SCOPED creation = H5Dget_create_plist(dataset);
    hsize_t sizes[LK_MAX_AXES];
    bool chunked = H5Pget_chunk(creation, LK_MAX_AXES, sizes) == ndim;
    lk_shape chunk = {.ndim = ndim};
    for (int axis = 0; axis < ndim; axis++)
        chunk.size[axis] = chunked ? lk_max64((int64_t)sizes[axis], 1) : 1;
    return chunk;
}

/* Whole chunks, so that each is inflated once; but a checksum needs the elements in order. */
static lk_shape block_shape(const scan *s) {
    lk_shape block =
        chunk_shape(s->contents->has_checksum ? H5I_INVALID_HID : s->dataset, s->shape.ndim);
    for (int axis = 0; axis < block.ndim; axis++)
        block.size[axis] = lk_min64(block.size[axis], s->shape.size[axis]);
    for (int axis = block.ndim - 1; axis >= 0; axis--) {
        int64_t room = BLOCK_BYTES / (int64_t)s->element_bytes / lk_shape_count(block);
        block.size[axis] = lk_min64(block.size[axis] * lk_max64(room, 1), s->shape.size[axis]);
        if (block.size[axis] < s->shape.size[axis])
            break;
    }
    return block;
}

/* A small file can claim petabytes, which HDF5 would make up from the fill value. */
static bool is_mostly_unwritten(hid_t dataset, lk_shape shape) {
    LK_H5_SCOPED creation = H5Dget_create_plist(dataset);
    LK_H5_SCOPED space = H5Dget_space(dataset);
    if (H5Pget_layout(creation) == H5D_CONTIGUOUS)
        return H5Pget_external_count(creation) == 0 && H5Dget_storage_size(dataset) == 0;
    hsize_t chunks;
    if (H5Pget_layout(creation) != H5D_CHUNKED || H5Dget_num_chunks(dataset, space, &chunks) < 0)
        return false;
    double written = (double)chunks * (double)lk_shape_count(chunk_shape(dataset, shape.ndim));
    return chunks == 0 || (double)lk_shape_count(shape) > 2 * written + MOST_UNWRITTEN_VALUES;
}

static void tally(h5_contents *contents, const double *values, size_t count, bool integers) {
    double sum = 0, lowest = contents->lowest, highest = contents->highest;
    size_t finite = 0;
    for (const double *value = values; value < values + count; value++) {
        if (!isfinite(*value))
            continue;
        finite++;
        sum += *value;
        lowest = *value < lowest ? *value : lowest;
        highest = *value > highest ? *value : highest;
    }
    for (size_t i = 0; integers && lowest >= 0 && highest < H5_COUNTED_VALUES && i < count; i++)
        contents->occurrences[(int)values[i]]++;
    contents->finite += (int64_t)finite;
    contents->not_finite += (int64_t)(count - finite);
    contents->sum += sum;
    contents->lowest = lowest;
    contents->highest = highest;
}

static lk_status scan_block(const scan *s, const hsize_t *start, size_t *elements) {
    hsize_t sizes[LK_MAX_AXES];
    for (int axis = 0; axis < s->shape.ndim; axis++)
        sizes[axis] =
            (hsize_t)lk_min64(s->block.size[axis], s->shape.size[axis] - (int64_t)start[axis]);
    LK_H5_SCOPED in_memory = H5Screate_simple(s->shape.ndim, sizes, NULL);
    LK_H5_SCOPED in_file = H5Dget_space(s->dataset);
    if (s->shape.ndim > 0)
        H5Sselect_hyperslab(in_file, H5S_SELECT_SET, start, NULL, sizes, NULL);
    if (s->source->foreign)
        LK_TRY(lk_source_read(s->source, s->dataset, s->shape.ndim, start, sizes, s->values));
    else if (H5Dread(s->dataset, s->type, in_memory, in_file, H5P_DEFAULT, s->values) < 0)
        return lk_h5_fail(LK_BAD_INPUT, "it cannot be read");
    *elements = (size_t)H5Sget_simple_extent_npoints(in_memory);
    XXH3_64bits_update(s->hash, s->values, *elements * H5Tget_size(s->type));

    H5T_class_t kind = H5Tget_class(s->type);
    if (kind != H5T_INTEGER && kind != H5T_FLOAT && kind != H5T_ENUM)
        H5Dvlen_reclaim(s->type, in_memory, H5P_DEFAULT, s->values);
    else if (H5Tconvert(s->type, H5T_NATIVE_DOUBLE, *elements, s->values, NULL, H5P_DEFAULT) >= 0)
        tally(s->contents, s->values, *elements, kind != H5T_FLOAT);
    return LK_OK;
}

static lk_status scan_blocks(const scan *s, command_progress *progress) {
    hsize_t start[LK_MAX_AXES] = {0};
    for (int64_t done = 0; done < progress->total;) {
        size_t elements = 0;
        LK_TRY(scan_block(s, start, &elements));
        done += (int64_t)elements;
        command_progress_update(progress, done);
        for (int axis = s->shape.ndim - 1; axis >= 0; axis--) {
            start[axis] += (hsize_t)s->block.size[axis];
            if (start[axis] < (hsize_t)s->shape.size[axis])
                break;
            start[axis] = 0;
        }
    }
    return LK_OK;
}

lk_status h5_scan(const lk_source *source, hid_t dataset, lk_shape shape, h5_contents *contents) {
    *contents = (h5_contents){.lowest = INFINITY, .highest = -INFINITY};
    if (lk_shape_count(shape) == 0)
        return LK_OK;
    contents->mostly_unwritten = !source->foreign && is_mostly_unwritten(dataset, shape);
    if (contents->mostly_unwritten)
        return LK_OK;
    char *checksum = lk_h5_get_text(dataset, DATASET_CHECKSUM);
    contents->has_checksum = checksum != NULL;
    uint64_t expected = checksum ? strtoull(checksum, NULL, 16) : 0;
    free(checksum);

    LK_H5_SCOPED type = H5Dget_type(dataset);
    scan s = {source, dataset, type, shape, .hash = XXH3_createState(), .contents = contents};
    if (XXH3_64bits_reset(s.hash) != XXH_OK)
        return lk_fail(LK_OUT_OF_MEMORY, "out of memory");
    s.element_bytes = (size_t)lk_max64((int64_t)H5Tget_size(type), sizeof(double));
    s.block = block_shape(&s);
    s.values = command_allocate((size_t)lk_shape_count(s.block), s.element_bytes);
    command_progress progress = command_progress_begin("reading", lk_shape_count(shape));
    lk_status status = scan_blocks(&s, &progress);
    command_progress_end(&progress);
    if (status == LK_OK && contents->has_checksum && XXH3_64bits_digest(s.hash) != expected)
        status = lk_fail(LK_BAD_INPUT, "it is damaged or was edited: it does not match the "
                                       "checksum in its attribute " DATASET_CHECKSUM);
    XXH3_freeState(s.hash);
    free(s.values);
    return status;
}
