#include "tools/lockstep/h5_describe.h"

#include "tools/lockstep/name_set.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SHOWN_NUMBERS = 8, SHOWN_BYTES = 2000, LINE_WIDTH = 84 };

static void append(lk_text *text, const char *first, const char *second) {
    size_t length = strlen(text->text);
    snprintf(text->text + length, sizeof text->text - length, "%.20s%.100s", first, second);
}

lk_text h5_type_text(hid_t type) {
    static const char *const others[H5T_NCLASSES] = {
        [H5T_STRING] = "text",       [H5T_BITFIELD] = "bits",        [H5T_OPAQUE] = "opaque",
        [H5T_COMPOUND] = "compound", [H5T_REFERENCE] = "references", [H5T_ENUM] = "enum",
        [H5T_VLEN] = "sequences",    [H5T_ARRAY] = "arrays"};
    lk_text text = {""};
    H5T_class_t kind = H5Tget_class(type);
    if (kind == H5T_INTEGER || kind == H5T_FLOAT)
        snprintf(text.text, sizeof text.text, "%s%s%zu",
                 H5Tget_order(type) == H5T_ORDER_BE && H5Tget_size(type) > 1 ? "big-endian " : "",
                 kind == H5T_FLOAT                   ? "float"
                 : H5Tget_sign(type) == H5T_SGN_NONE ? "uint"
                                                     : "int",
                 8 * H5Tget_size(type));
    else if (kind == H5T_ENUM && H5Tget_nmembers(type) == 2 &&
             H5Tget_member_index(type, "TRUE") >= 0)
        append(&text, "bool", "");
    else
        append(&text, kind >= 0 && others[kind] ? others[kind] : "unknown", "");
    return text;
}

lk_text h5_storage_text(hid_t dataset) {
    lk_text text = {""};
    LK_H5_SCOPED creation = H5Dget_create_plist(dataset);
    if (H5Pget_layout(creation) == H5D_VIRTUAL)
        append(&text, ", virtual", "");
    int filters = H5Pget_nfilters(creation);
    lk_text names = {""};
    for (int i = 0; i < filters; i++) {
        char name[32] = "";
        H5Z_filter_t id = H5Pget_filter2(creation, i, NULL, NULL, NULL, sizeof name, name, NULL);
        if (id != H5Z_FILTER_FLETCHER32)
            append(&names, ", ", id == H5Z_FILTER_DEFLATE ? "gzip" : command_printable(name).text);
    }
    hsize_t sizes[LK_MAX_AXES];
    lk_shape chunk = {.ndim = H5Pget_chunk(creation, LK_MAX_AXES, sizes)};
    if (chunk.ndim < 1 || chunk.ndim > LK_MAX_AXES || (filters > 0 && !names.text[0]))
        return text; /* a checkpoint's chunks only serve its sums */
    for (int axis = 0; axis < chunk.ndim; axis++)
        chunk.size[axis] = (int64_t)sizes[axis];
    append(&text, ", chunks ", lk_shape_text(chunk).text);
    append(&text, "", names.text);
    return text;
}

static void print_columns(const char *title, const json_t *columns) {
    json_t *names = json_array();
    for (size_t i = 0; i < json_array_size(columns); i++) {
        json_t *column = json_array_get(columns, i);
        json_array_append(names, json_is_object(column) ? json_object_get(column, "name") : column);
    }
    if (json_array_size(names) > 0)
        printf("\n      %s (%zu): %s", title, json_array_size(names), names_text(names).text);
    json_decref(names);
}

/* Short lines, such as a checkpoint's settings, share a line of the output. */
static void print_lines(char *text) {
    size_t column = 0, shown = 0;
    for (char *line; shown < SHOWN_BYTES && (line = strsep(&text, "\n"));) {
        lk_text printable = command_printable(line);
        size_t length = strlen(printable.text) + 1;
        if (shown > 0 && column + length > LINE_WIDTH) {
            fputs("\n     ", stdout);
            column = 0;
        }
        printf("%s%s", *line ? " " : "", printable.text);
        column += length;
        shown += length;
    }
    fputs(text ? " ..." : "", stdout);
}

static void print_text(const char *name, char *text) {
    json_t *schema = strcmp(name, "schema") == 0 ? json_loads(text, 0, NULL) : NULL;
    if (json_object_get(schema, "inputs") || json_object_get(schema, "classes")) {
        print_columns("inputs", json_object_get(schema, "inputs"));
        print_columns("targets", json_object_get(schema, "targets"));
        print_columns("classes", json_object_get(schema, "classes"));
    } else if (json_object_get(schema, "chat")) {
        printf(" %s, for %s", json_object_get(schema, "tokenizer") ? "a tokenizer" : "bytes",
               json_is_true(json_object_get(schema, "chat")) ? "chats" : "plain text");
    } else {
        print_lines(text);
    }
    json_decref(schema);
}

static herr_t print_attribute(hid_t object, const char *name, const H5A_info_t *info,
                              void *unused) {
    (void)info, (void)unused;
    if (!strcmp(name, "_Netcdf3") || !strcmp(name, LK_WHOLE_ATTRIBUTE) ||
        !strcmp(name, LK_CONTENTS_ATTRIBUTE) ||
        !strncmp(name, LK_AXIS_ATTRIBUTE, strlen(LK_AXIS_ATTRIBUTE)))
        return 0; /* they are not in the file */
    LK_H5_SCOPED attribute = H5Aopen(object, name, H5P_DEFAULT);
    if (attribute < 0)
        return -1;
    LK_H5_SCOPED type = H5Aget_type(attribute);
    LK_H5_SCOPED space = H5Aget_space(attribute);
    hssize_t count = H5Sget_simple_extent_npoints(space);
    printf("    %s:", command_printable(name).text);
    char *text = lk_h5_get_text(object, name);
    double numbers[SHOWN_NUMBERS];
    int64_t integer;
    if (text)
        print_text(name, text);
    else if (H5Tget_class(type) == H5T_INTEGER && lk_h5_get_integer(object, name, &integer))
        printf(" %" PRId64, integer);
    else if (count > 0 && count <= SHOWN_NUMBERS &&
             H5Aread(attribute, H5T_NATIVE_DOUBLE, numbers) >= 0)
        for (hssize_t i = 0; i < count; i++)
            printf("%s %.*g", i ? "," : "", H5Tget_size(type) < 8 ? 7 : 10, numbers[i]);
    else
        printf(" %s [%lld]", h5_type_text(type).text, (long long)count);
    putchar('\n');
    free(text);
    return 0;
}

lk_status h5_print_attributes(hid_t object) {
    if (H5Aiterate2(object, H5_INDEX_NAME, H5_ITER_INC, NULL, print_attribute, NULL) < 0)
        return lk_h5_fail(LK_BAD_INPUT, "its attributes cannot be read");
    return LK_OK;
}
