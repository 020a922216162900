#include "src/io/plain_file.h"

#include "src/core/error.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

FILE *lk_input_open(const char *path, int64_t *length) {
    struct stat facts;
    bool found = stat(path, &facts) == 0; /* first, since opening a pipe could wait for ever */
    if (found && !S_ISREG(facts.st_mode))
        return LK_FAIL_NULL(LK_BAD_INPUT, "cannot read %s: it is not a regular file", path);
    FILE *file = found ? fopen(path, "rbe") : NULL;
    if (!file)
        return LK_FAIL_NULL(LK_BAD_INPUT, "cannot read %s: %s", path, strerror(errno));
    *length = facts.st_size;
    return file;
}

lk_status lk_input_read(FILE *file, const char *path, void *data, size_t bytes) {
    if (bytes == 0 || fread(data, 1, bytes, file) == bytes)
        return LK_OK;
    if (ferror(file))
        return lk_fail(LK_FAILED, "cannot read %s: %s", path, strerror(errno));
    return lk_fail(LK_BAD_INPUT, "%s is cut short at byte %lld", path, (long long)ftello(file));
}

char *lk_input_text(const char *path, int most_mib) {
    int64_t length;
    FILE *file = lk_input_open(path, &length);
    if (!file)
        return NULL;
    bool fits = length <= (int64_t)most_mib << 20;
    char *text = fits ? calloc((size_t)length + 1, 1) : NULL;
    lk_status status = text   ? lk_input_read(file, path, text, (size_t)length)
                       : fits ? lk_fail(LK_OUT_OF_MEMORY, "out of host memory for %s", path)
                              : lk_fail(LK_BAD_INPUT, "%s is larger than %d MiB", path, most_mib);
    fclose(file);
    if (text && status == LK_OK && strlen(text) != (size_t)length)
        status = lk_fail(LK_BAD_INPUT, "%s has a zero byte: it must be text in UTF-8", path);
    if (status == LK_OK)
        return text;
    free(text);
    return NULL;
}

json_t *lk_input_json(const char *path) {
    int64_t length;
    FILE *file = lk_input_open(path, &length);
    if (!file)
        return NULL;
    char mark[3] = "";
    if (fread(mark, 1, sizeof mark, file) != sizeof mark || memcmp(mark, "\xef\xbb\xbf", 3) != 0)
        rewind(file);
    json_error_t error;
    long start = ftell(file);
    json_t *json = json_loadf(file, 0, &error);
    /* transformers writes 10^30 in full, as the length of a tokenizer that has no limit. */
    if (!json && json_error_code(&error) == json_error_numeric_overflow &&
        fseek(file, start, SEEK_SET) == 0)
        json = json_loadf(file, JSON_DECODE_INT_AS_REAL, &error);
    fclose(file);
    if (!json)
        return LK_FAIL_NULL(LK_BAD_INPUT, "%s, line %d: not JSON in UTF-8: %s", path, error.line,
                            error.text);
    if (json_is_object(json))
        return json;
    json_decref(json);
    return LK_FAIL_NULL(LK_BAD_INPUT, "%s does not hold a JSON object", path);
}

FILE *lk_output_begin(lk_replacement *replacement, const char *path) {
    if (lk_replacement_begin(replacement, path) != LK_OK)
        return NULL;
    FILE *file = fopen(replacement->temporary, "wbe");
    if (!file)
        lk_replacement_end(replacement,
                           lk_fail(LK_FAILED, "cannot write %s: %s", path, strerror(errno)));
    return file;
}

lk_status lk_output_end(lk_replacement *replacement, FILE *file, lk_status status) {
    bool failed = ferror(file);
    if ((fclose(file) != 0 || failed) && status == LK_OK)
        status = lk_fail(LK_FAILED, "cannot write %s: %s", replacement->path, strerror(errno));
    return lk_replacement_end(replacement, status);
}

lk_status lk_output_json(const char *path, const json_t *json, size_t form) {
    if (!json)
        return lk_fail(LK_OUT_OF_MEMORY, "out of host memory for %s", path);
    lk_replacement replacement;
    FILE *file = lk_output_begin(&replacement, path);
    if (!file)
        return lk_error_status();
    json_dumpf(json, file, form);
    if (form & JSON_MAX_INDENT)
        fputc('\n', file);
    return lk_output_end(&replacement, file, LK_OK);
}

lk_path lk_path_in(const char *folder, const char *name) {
    lk_path path;
    snprintf(path.text, sizeof path.text, "%s%s%s", folder, lk_ends_with(folder, "/") ? "" : "/",
             name);
    return path;
}

bool lk_ends_with(const char *text, const char *ending) {
    size_t length = strlen(text), tail = strlen(ending);
    return length >= tail && strcasecmp(text + length - tail, ending) == 0;
}
