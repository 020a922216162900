#include "src/io/safetensors.h"

#include "lockstep/device.h"
#include "src/core/tensor.h"
#include "src/io/plain_file.h"
#include "src/nn/model.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { PREFIX_BYTES = 8, MAX_HEADER_BYTES = 100 * 1000 * 1000 };
static const char metadata_key[] = "__metadata__";

/* Returns the size of an element. The format keeps gaining types: one that is not known here has
 * size 0, and is an error only if someone needs its values. */
static int64_t classify_type(lk_safetensors_entry *entry) {
    static const struct {
        const char *type;
        lk_dtype dtype;
    } types[] = {{"F32", LK_F32}, {"F16", LK_F16}, {"BF16", LK_BF16}, {"F64", LK_F64},
                 {"BOOL", LK_U8}, {"I8", LK_I8},   {"U8", LK_U8},     {"I16", LK_I16},
                 {"U16", LK_U16}, {"I32", LK_I32}, {"U32", LK_U32},   {"I64", LK_I64},
                 {"U64", LK_U64}};
    for (size_t i = 0; i < LK_LENGTH(types); i++) {
        if (strcmp(entry->type, types[i].type) != 0)
            continue;
        entry->dtype = types[i].dtype;
        entry->is_float = lk_dtype_is_float(entry->dtype);
        return (int64_t)lk_dtype_size(entry->dtype);
    }
    return 0;
}

static lk_status parse_shape(const json_t *sizes, lk_shape *shape) {
    if (!json_is_array(sizes) || json_array_size(sizes) > LK_MAX_AXES)
        return lk_fail(LK_BAD_INPUT, "its shape is not a list of at most %d sizes", LK_MAX_AXES);
    shape->ndim = (int)json_array_size(sizes);
    for (int axis = 0; axis < shape->ndim; axis++) {
        const json_t *size = json_array_get(sizes, (size_t)axis);
        shape->size[axis] = json_is_integer(size) ? json_integer_value(size) : -1;
    }
    return lk_shape_count(*shape) < 0 ? lk_fail(LK_BAD_INPUT, "its shape is impossible") : LK_OK;
}

/* The tensors lie in bytes [data_start, length) of the file. */
static lk_status parse_entry(json_t *description, int64_t data_start, int64_t length,
                             lk_safetensors_entry *entry) {
    const char *type;
    json_t *sizes;
    json_int_t begin, end;
    json_error_t error;
    if (json_unpack_ex(description, &error, 0, "{s:s, s:o, s:[II!]}", "dtype", &type, "shape",
                       &sizes, "data_offsets", &begin, &end) != 0)
        return lk_fail(LK_BAD_INPUT, "its description is malformed: %s", error.text);
    snprintf(entry->type, sizeof entry->type, "%s", type);
    LK_TRY(parse_shape(sizes, &entry->shape));
    if (begin < 0 || end < begin)
        return lk_fail(LK_BAD_INPUT, "its offsets %lld and %lld are impossible", begin, end);
    if (end > length - data_start)
        return lk_fail(LK_BAD_INPUT,
                       "it ends at byte %lld of the data, but there are %" PRId64
                       "; the file may be cut short",
                       end, length - data_start);
    int64_t size = classify_type(entry), bytes;
    if (size > 0 && (__builtin_mul_overflow(lk_shape_count(entry->shape), size, &bytes) ||
                     bytes != end - begin))
        return lk_fail(LK_BAD_INPUT, "%s %s does not take the %lld bytes that it is given",
                       entry->type, lk_shape_text(entry->shape).text, end - begin);
    entry->begin = data_start + begin;
    entry->end = data_start + end;
    return LK_OK;
}

static int compare_places(const void *first, const void *second) {
    const lk_safetensors_entry *a = first, *b = second;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

static lk_status check_tiling(lk_safetensors *file, int64_t data_start, int64_t length) {
    qsort(file->entry, file->count, sizeof *file->entry, compare_places);
    int64_t reached = data_start;
    for (size_t i = 0; i < file->count; i++) {
        const lk_safetensors_entry *entry = &file->entry[i];
        if (entry->begin != reached)
            return lk_fail(LK_BAD_INPUT, "%s: %.200s %s", file->path, entry->name,
                           entry->begin < reached ? "overlaps another tensor" : "follows a gap");
        reached = entry->end;
    }
    if (reached != length)
        return lk_fail(LK_BAD_INPUT, "%s: the last %" PRId64 " bytes belong to no tensor",
                       file->path, length - reached);
    return LK_OK;
}

static lk_status parse_header(lk_safetensors *file, json_t *header, int64_t data_start,
                              int64_t length) {
    json_object_del(header, metadata_key);
    file->entry = lk_allocate(json_object_size(header), sizeof *file->entry);
    if (!file->entry)
        return LK_OUT_OF_MEMORY;
    const char *name;
    json_t *description;
    json_object_foreach(header, name, description) {
        lk_safetensors_entry *entry = &file->entry[file->count++];
        if (!(entry->name = strdup(name)))
            return lk_fail(LK_OUT_OF_MEMORY, "out of host memory for %s", file->path);
        if (parse_entry(description, data_start, length, entry) != LK_OK)
            return lk_fail(LK_BAD_INPUT, "%s: %.200s: %s", file->path, name, lk_error());
    }
    return check_tiling(file, data_start, length);
}

static lk_status read_header(lk_safetensors *file, FILE *stream, int64_t length) {
    uint64_t bytes;
    LK_TRY(lk_input_read(stream, file->path, &bytes, sizeof bytes));
    if (memcmp(&bytes, "version ", sizeof bytes) == 0)
        return lk_fail(LK_BAD_INPUT, "%s is a Git LFS pointer; fetch the weights with git lfs pull",
                       file->path);
    if (bytes > MAX_HEADER_BYTES || (int64_t)bytes > length - PREFIX_BYTES)
        return lk_fail(LK_BAD_INPUT,
                       "%s is cut short or is not safetensors: it has %" PRId64
                       " bytes, and claims a header of %" PRIu64 " (the limit is %d)",
                       file->path, length, bytes, MAX_HEADER_BYTES);
    char *text = lk_allocate(bytes, 1);
    lk_status status = text ? lk_input_read(stream, file->path, text, bytes) : LK_OUT_OF_MEMORY;
    json_error_t error;
    json_t *header = status ? NULL : json_loadb(text, bytes, JSON_REJECT_DUPLICATES, &error);
    free(text);
    LK_TRY(status);
    if (json_is_object(header))
        status = parse_header(file, header, PREFIX_BYTES + (int64_t)bytes, length);
    else
        status = lk_fail(LK_BAD_INPUT, "%s, byte %d: the safetensors header is malformed: %s",
                         file->path, PREFIX_BYTES + error.position, header ? "a list" : error.text);
    json_decref(header);
    return status;
}

lk_status lk_safetensors_open(lk_safetensors *file, const char *path) {
    *file = (lk_safetensors){.path = strdup(path)};
    if (!file->path)
        return lk_fail(LK_OUT_OF_MEMORY, "out of host memory for %s", path);
    int64_t length;
    FILE *stream = lk_input_open(path, &length);
    if (!stream)
        return lk_error_status();
    lk_status status = read_header(file, stream, length);
    fclose(stream);
    return status;
}

void lk_safetensors_close(lk_safetensors *file) {
    for (size_t i = 0; i < file->count; i++)
        free(file->entry[i].name);
    free(file->entry);
    free(file->path);
}

lk_tensor *lk_safetensors_read(const lk_safetensors *file, const lk_safetensors_entry *entry) {
    if (!entry->is_float)
        return LK_FAIL_NULL(LK_BAD_INPUT, "%s: %s is %s; weights must be F32, F16, BF16 or F64",
                            file->path, entry->name, entry->type);
    int64_t length;
    lk_tensor *tensor = lk_new(lk_cpu(), entry->shape, entry->dtype);
    void *data = lk_data(tensor);
    FILE *stream = data ? lk_input_open(file->path, &length) : NULL;
    if (!stream)
        return NULL;
    fseeko(stream, entry->begin, SEEK_SET);
    lk_status status = lk_input_read(stream, file->path, data, (size_t)(entry->end - entry->begin));
    fclose(stream);
    return status == LK_OK ? tensor : NULL;
}

static json_t *describe(const lk_tensor *tensor, json_int_t begin, json_int_t end) {
    json_t *sizes = json_array();
    for (int axis = 0; axis < tensor->shape.ndim; axis++)
        json_array_append_new(sizes, json_integer(tensor->shape.size[axis]));
    return json_pack("{s:s, s:o, s:[II]}", "dtype", tensor->dtype == LK_F64 ? "F64" : "F32",
                     "shape", sizes, "data_offsets", begin, end);
}

static lk_status write_header(FILE *stream, lk_tensor *const *tensors, int count) {
    /* transformers asks which framework's conventions a file follows. By the producer,
     * `lockstep export` knows a file that it may replace. */
    json_auto_t *header =
        json_pack("{s:{s:s, s:s}}", metadata_key, "format", "pt", "producer", "lockstep");
    json_int_t begin = 0;
    for (int i = 0; i < count; i++) {
        json_int_t end =
            begin + lk_count(tensors[i]) * (json_int_t)lk_dtype_size(lk_stored_dtype(tensors[i]));
        const char *name = tensors[i]->name;
        if (json_object_get(header, name) ||
            json_object_set_new(header, name, describe(tensors[i], begin, end)) != 0)
            return lk_fail(LK_BAD_INPUT, "safetensors cannot hold a tensor named '%s'", name);
        begin = end;
    }
    char *text = json_dumps(header, JSON_COMPACT);
    if (!text)
        return lk_fail(LK_OUT_OF_MEMORY, "out of host memory for a safetensors header");
    /* Spaces at the end align the tensors, for readers that map the file. */
    int64_t padded = lk_round_up((int64_t)strlen(text), 8);
    fwrite(&padded, sizeof padded, 1, stream);
    fprintf(stream, "%-*s", (int)padded, text);
    free(text);
    return LK_OK;
}

static lk_status write_values(FILE *stream, lk_tensor *tensor) {
    size_t count = (size_t)lk_count(tensor);
    lk_dtype dtype = lk_stored_dtype(tensor);
    void *values = lk_allocate(count, lk_dtype_size(dtype));
    lk_status status = values ? lk_read(tensor, dtype, values) : LK_OUT_OF_MEMORY;
    if (status == LK_OK)
        fwrite(values, lk_dtype_size(dtype), count, stream);
    free(values);
    return status;
}

lk_status lk_safetensors_write(const char *path, lk_tensor *const *tensors, int count) {
    lk_replacement replacement;
    FILE *stream = lk_output_begin(&replacement, path);
    if (!stream)
        return lk_error_status();
    lk_status status = write_header(stream, tensors, count);
    for (int i = 0; i < count && status == LK_OK && !ferror(stream); i++)
        status = write_values(stream, tensors[i]);
    return lk_output_end(&replacement, stream, status);
}
