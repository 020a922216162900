/* convert_tensor IN OUT [DTYPE SIZE...]: loads a tensor and saves it, in the program's locale. The
 * names' endings choose the formats. */
#include "lockstep/lockstep.h"
#include "src/io/plain_file.h"

#include <locale.h>
#include <stdlib.h>

static lk_tensor *load(const char *path, lk_shape shape, lk_dtype dtype) {
    return lk_ends_with(path, ".npy")         ? lk_load_npy(path)
           : lk_ends_with(path, ".typed.csv") ? lk_load_typed_csv(path)
           : lk_ends_with(path, ".bin")       ? lk_load_binary(path, shape, dtype)
           : lk_ends_with(path, ".hex")       ? lk_load_hex(path, shape, dtype)
                                              : lk_load_csv(path, shape, dtype);
}

static lk_status save(lk_tensor *tensor, const char *path) {
    return lk_ends_with(path, ".npy")         ? lk_save_npy(tensor, path)
           : lk_ends_with(path, ".typed.csv") ? lk_save_typed_csv(tensor, path)
           : lk_ends_with(path, ".bin")       ? lk_save_binary(tensor, path)
           : lk_ends_with(path, ".hex")       ? lk_save_hex(tensor, path)
                                              : lk_save_csv(tensor, path);
}

int main(int argc, char **argv) {
    if (argc < 3 || argc > 4 + LK_MAX_AXES)
        return 1;
    setlocale(LC_ALL, "");
    lk_shape shape = LK_SCALAR;
    for (int i = 4; i < argc; i++)
        shape.size[shape.ndim++] = atoll(argv[i]);
    lk_status status = save(load(argv[1], shape, argc > 3 ? atoi(argv[3]) : LK_F32), argv[2]);
    if (status != LK_OK)
        fprintf(stderr, "%s\n", lk_error());
    else
        printf("one half is %.1f\n", 0.5);
    return status;
}
