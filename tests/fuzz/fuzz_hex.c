#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_bare(lk_load_hex, data, size);
    fuzz_bare(lk_load_binary, data, size);
    return 0;
}
