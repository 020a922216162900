/* Memory, text and file helpers for the subcommands. */
#include "tools/lockstep/command.h"

#include "src/io/h5.h"
#include "src/io/plain_file.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static void *or_exit(void *memory) {
    if (!memory)
        command_exit(lk_fail(LK_OUT_OF_MEMORY, "out of memory"));
    return memory;
}

void *command_allocate(size_t count, size_t size) {
    return or_exit(calloc(count ? count : 1, size ? size : 1));
}

void *command_resize(void *memory, size_t count, size_t size) {
    return or_exit(reallocarray(memory, count ? count : 1, size ? size : 1));
}

char *command_format(const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return or_exit(length < 0 ? NULL : text);
}

lk_text command_printable(const char *text) {
    lk_text shown = {""};
    size_t length = strnlen(text, 101);
    bool cut = length > 100;
    /* Not in the middle of a UTF-8 character. */
    while (cut && length > 0 && (text[length] & 0xC0) == 0x80)
        length--;
    for (size_t i = 0; i < length; i++)
        shown.text[i] = (unsigned char)text[i] < ' ' || text[i] == 127 ? '?' : text[i];
    if (cut && text[length])
        memcpy(shown.text + length, "...", 4);
    return shown;
}

lk_status command_spare_input(const char *output, const char *input) {
    struct stat a, b;
    if (stat(output, &a) == 0 && stat(input, &b) == 0 && a.st_dev == b.st_dev &&
        a.st_ino == b.st_ino)
        return lk_fail(LK_BAD_INPUT, "the output %s is also an input; choose another name", output);
    return LK_OK;
}

static const char *other_kind(hid_t file, const char *own) {
    if (lk_h5_exists(file, "model") && H5Aexists(file, "checksum") > 0)
        return "a checkpoint";
    if (lk_h5_exists(file, own))
        return NULL;
    return lk_h5_exists(file, "model")   ? "a model"
           : lk_h5_exists(file, "train") ? "a dataset"
                                         : NULL;
}

lk_status command_spare_other_kinds(const char *output, const char *own) {
    LK_H5_QUIET;
    LK_H5_SCOPED old = lk_h5_open(output);
    lk_error_clear();
    const char *kind = old >= 0 ? other_kind(old, own) : NULL;
    if (kind)
        return lk_fail(LK_BAD_INPUT, "the output %s holds %s; choose another name, or remove it",
                       output, kind);
    return LK_OK;
}

lk_status command_check_hdf5_name(const char *output) {
    static const char *const others[] = {".csv", ".tsv",  ".txt", ".xlsx",    ".npy",
                                         ".npz", ".json", ".gz",  ".parquet", ".safetensors"};
    for (size_t i = 0; i < LK_LENGTH(others); i++)
        if (lk_ends_with(output, others[i]))
            return lk_fail(LK_BAD_INPUT, "the output would be HDF5, so %s is the wrong name for it",
                           output);
    return LK_OK;
}
