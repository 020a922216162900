#include "tests/fuzz/fuzz.h"

#include "src/io/safetensors.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const char *path = fuzz_file(data, size);
    lk_safetensors file;
    lk_status status = lk_safetensors_open(&file, path);
    if (status != LK_OK)
        fuzz_check(NULL, path, size);
    for (size_t i = 0; status == LK_OK && i < file.count; i++)
        fuzz_check(lk_safetensors_read(&file, &file.entry[i]), path, size);
    lk_safetensors_close(&file);
    return 0;
}
