/* For the libFuzzer targets, which run.sh builds and runs. */
#ifndef LK_TESTS_FUZZ_H
#define LK_TESTS_FUZZ_H

#include "lockstep/lockstep.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The path of a file in memory that holds the input until the next call. */
static inline const char *fuzz_file(const uint8_t *data, size_t size) {
    static int file;
    static char path[32];
    if (!*path) {
        file = memfd_create("input", 0);
        snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    }
    if (ftruncate(file, 0) != 0 || pwrite(file, data, size, 0) != (ssize_t)size)
        abort();
    return path;
}

/* A refusal blames the file by name. A tensor has no more elements than the file has bytes, and
 * all of them can be read. */
static inline void fuzz_check(lk_tensor *tensor, const char *path, size_t size) {
    if (!tensor) {
        assert(lk_error_status() == LK_BAD_INPUT && strstr(lk_error(), path));
        lk_error_clear();
        return;
    }
    size_t count = (size_t)lk_count(tensor), bytes = count * lk_dtype_size(lk_dtype_of(tensor));
    assert(count <= size);
    void *copy = malloc(bytes + 1);
    memcpy(copy, lk_data(tensor), bytes);
    free(copy);
    lk_free(tensor);
}

/* For files of bare values: the input's first byte chooses the dtype and the shape. */
static inline void fuzz_bare(lk_tensor *(*load)(const char *, lk_shape, lk_dtype),
                             const uint8_t *data, size_t size) {
    const lk_shape shapes[] = {LK_SHAPE(-1), LK_SHAPE(2, -1), LK_SHAPE(-1, 1, 2), LK_SHAPE(2, 3),
                               LK_SCALAR,    LK_SHAPE(3, 0),  LK_SHAPE(-1, -1)};
    if (size == 0)
        return;
    int dtypes = LK_F16 + 1, shape = data[0] / dtypes % (load == lk_load_csv ? 7 : 6);
    const char *path = fuzz_file(data + 1, size - 1);
    fuzz_check(load(path, shapes[shape], (lk_dtype)(data[0] % dtypes)), path, size);
}

#endif
