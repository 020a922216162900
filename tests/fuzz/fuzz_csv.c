#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_bare(lk_load_csv, data, size);
    const char *path = fuzz_file(data, size);
    fuzz_check(lk_load_typed_csv(path), path, size);
    return 0;
}
