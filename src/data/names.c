#include "src/data/names.h"

#include "src/core/error.h"

#include <stdio.h>
#include <string.h>

const char *lk_split_name(lk_split split) {
    return split == LK_TRAIN ? "train" : split == LK_TEST ? "test" : "validation";
}

int64_t lk_split_rows(const lk_dataset_info *info, lk_split split) {
    return split == LK_VALIDATION       ? info->validation_rows
           : (unsigned)split <= LK_TEST ? info->rows[split]
                                        : 0;
}

lk_status lk_check_name(const char *what, const char *name) {
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-";
    size_t length = name ? strlen(name) : 0;
    if (length > 0 && length < LK_NAME_BYTES && strspn(name, allowed) == length)
        return LK_OK;
    return lk_fail(LK_BAD_INPUT,
                   "the name of %s has 1 to %d letters, digits, '_', '.' and '-'; not '%.100s'",
                   what, LK_NAME_BYTES - 1, name ? name : "");
}

void lk_append_name(lk_text *list, const char *name) {
    size_t used = strlen(list->text);
    snprintf(list->text + used, sizeof list->text - used, "%s%s", used ? ", " : "", name);
}

lk_text lk_field_names(const lk_field_info *const *fields, int count) {
    lk_text list = {""};
    for (int i = 0; i < count; i++)
        lk_append_name(&list, fields[i]->name);
    return list;
}

const lk_field_info *lk_dataset_field(const lk_dataset_info *info, const char *name) {
    if (!info || !name)
        return lk_null_argument(), NULL;
    for (int i = 0; i < info->field_count; i++)
        if (strcmp(info->fields[i]->name, name) == 0)
            return info->fields[i];
    return LK_FAIL_NULL(LK_BAD_INPUT, "there is no field '%.100s', only %s", name,
                        lk_field_names(info->fields, info->field_count).text);
}

lk_shape lk_with_rows(int64_t rows, lk_shape row) {
    lk_shape shape = {row.ndim + 1, {rows}};
    memcpy(shape.size + 1, row.size, (size_t)row.ndim * sizeof row.size[0]);
    return shape;
}

/* Unless one side is flat, the axes must agree too: [H, W, C] is not [C, H, W]. */
bool lk_row_fits(lk_shape given, lk_shape row) {
    lk_shape sides[] = {given, row}, long_axes[2] = {0};
    for (int side = 0; side < 2; side++)
        for (int axis = 0; axis < sides[side].ndim; axis++)
            if (sides[side].size[axis] != 1)
                long_axes[side].size[long_axes[side].ndim++] = sides[side].size[axis];
    return lk_shape_count(given) == lk_shape_count(row) &&
           (long_axes[0].ndim < 2 || long_axes[1].ndim < 2 ||
            lk_shape_equal(long_axes[0], long_axes[1]));
}

int lk_first_target(const lk_dataset_info *info) {
    for (int i = 0; i < info->field_count; i++)
        if (info->fields[i]->is_target)
            return i;
    return -1;
}

void lk_set_fields(lk_dataset_info *info, const lk_field_info *const *fields, int count) {
    static const lk_field_info none = {.dtype = LK_F32};
    info->fields = fields;
    info->field_count = count;
    int target = lk_first_target(info);
    const lk_field_info *x = fields[0], *y = target < 0 ? &none : fields[target];
    info->x_shape = x->shape;
    info->x_dtype = x->dtype;
    info->x_mean = x->mean;
    info->x_deviation = x->deviation;
    info->y_shape = y->shape;
    info->y_dtype = y->dtype;
    info->y_mean = y->mean;
    info->y_deviation = y->deviation;
    info->masked = y->masked;
    info->classes = target < 0 ? x->classes : y->classes;
    info->targets = target < 0           ? LK_TARGETS_NONE
                    : y->dtype == LK_I32 ? LK_TARGETS_CLASSES
                                         : LK_TARGETS_VALUES;
}

typedef struct {
    const char *text;
    size_t length;
} piece;

static piece trimmed(const char *text, size_t length) {
    for (; length > 0 && text[0] == ' '; length--)
        text++;
    while (length > 0 && text[length - 1] == ' ')
        length--;
    return (piece){text, length};
}

/* Takes the next item off a list between commas, which is NULL after the last. */
static piece next_item(const char **list) {
    const char *text = *list;
    size_t length = strcspn(text, ",");
    *list = text[length] ? text + length + 1 : NULL;
    return trimmed(text, length);
}

static bool reads(piece p, const char *word) {
    return strlen(word) == p.length && memcmp(p.text, word, p.length) == 0;
}

static piece before(piece p, char mark) {
    const char *at = memchr(p.text, mark, p.length);
    return at ? (piece){p.text, (size_t)(at - p.text)} : p;
}

/* Empty if there is no such mark. */
static piece after(piece p, char mark) {
    size_t skipped = before(p, mark).length;
    skipped += skipped < p.length;
    return (piece){p.text + skipped, p.length - skipped};
}

lk_status lk_declare_fields(lk_declared_fields *fields, const char *list) {
    fields->count = 0;
    for (const char *rest = list && *list ? list : NULL; rest;) {
        if (fields->count == LK_MAX_NAMES)
            return lk_fail(LK_BAD_INPUT, "there are more than %d named fields", LK_MAX_NAMES);
        piece item = next_item(&rest), name = before(item, ':');
        lk_text text;
        snprintf(text.text, sizeof text.text, "%.*s", (int)name.length, name.text);
        LK_TRY(lk_check_name("a field", text.text));
        lk_declared_field *field = &fields->field[fields->count++];
        *field = (lk_declared_field){0};
        memcpy(field->name, name.text, name.length);
        for (piece words = after(item, ':'); words.length > 0; words = after(words, ':')) {
            piece word = before(words, ':');
            if (!reads(word, "index") && !reads(word, "auto") && !reads(word, "masked"))
                return lk_fail(LK_BAD_INPUT,
                               "the field %s may be :index, :auto or :masked, not :%.*s",
                               field->name, (int)word.length, word.text);
            field->is_index |= reads(word, "index");
            field->is_auto |= reads(word, "auto");
            field->masked |= reads(word, "masked");
        }
    }
    return LK_OK;
}

static lk_declared_field *named(lk_declared_fields *fields, piece name) {
    for (int i = 0; i < fields->count; i++)
        if (reads(name, fields->field[i].name))
            return &fields->field[i];
    return NULL;
}

/* "u" of "/run/u@0:4". */
static piece dataset_name(piece item) {
    item = before(item, '@');
    while (memchr(item.text, '/', item.length))
        item = after(item, '/');
    return item;
}

static void bind(lk_declared_field *field, piece source) {
    field->source = source.text;
    field->source_length = source.length;
}

static lk_status misfit(const lk_declared_fields *fields, const char *given, const char *flag) {
    lk_text list = {""};
    for (int i = 0; i < fields->count; i++)
        lk_append_name(&list, fields->field[i].name);
    return lk_fail(
        LK_BAD_INPUT,
        "%s %.300s does not fit the fields (%s): give each at most once, as NAME=DATASET", flag,
        given, fields->count ? list.text : "there are none");
}

lk_status lk_bind_fields(lk_declared_fields *fields, const char *given, const char *flag) {
    piece loose[LK_MAX_NAMES];
    int count = 0, taken = 0, left = 0;
    for (const char *rest = given; rest;) {
        piece item = next_item(&rest), name = before(item, '=');
        bool has_name = name.length < item.length;
        lk_declared_field *field = has_name ? named(fields, trimmed(name.text, name.length)) : NULL;
        if (has_name ? !field || field->source : count == LK_MAX_NAMES)
            return misfit(fields, given, flag);
        if (has_name)
            bind(field, after(item, '='));
        else
            loose[count++] = item;
    }
    for (int i = 0; i < count; i++) {
        lk_declared_field *field = named(fields, dataset_name(loose[i]));
        if (field && !field->source)
            bind(field, loose[i]);
        else
            loose[left++] = loose[i];
    }
    for (lk_declared_field *field = fields->field; field < fields->field + fields->count; field++) {
        if (field->source)
            continue;
        if (left > 0 && taken == left)
            return misfit(fields, given, flag);
        bind(field, left > 0 ? loose[taken++] : (piece){field->name, strlen(field->name)});
    }
    return taken == left ? LK_OK : misfit(fields, given, flag);
}
