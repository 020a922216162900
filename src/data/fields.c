/* From the names that the user gave to fields, and from fields to what a program sees. */
#include "src/data/channels.h"
#include "src/data/layout.h"

#include <ctype.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_NAME = 1024 };

static bool same_dataset(const char *a, const char *b) {
    return strcmp(a + (*a == '/'), b + (*b == '/')) == 0;
}

/* It becomes a part of the newest named field. */
static lk_status add_field(lk_catalog *catalog, const char *name, size_t length, lk_field field) {
    if (length == 0 || length > MAX_NAME)
        return lk_fail(LK_BAD_INPUT, "the name of a dataset must have 1 to %d bytes", MAX_NAME);
    if (catalog->fields == LK_MAX_FIELDS)
        return lk_fail(LK_BAD_INPUT, "x and y name more than %d datasets", LK_MAX_FIELDS);
    lk_column *column = catalog->column, *end = column + catalog->columns;
    while (column < end && (strncmp(column->name, name, length) != 0 || column->name[length] ||
                            column->is_spread != field.is_spread))
        column++;
    if (column == end) {
        *column =
            (lk_column){strndup(name, length), .start = field.start, .is_spread = field.is_spread};
        if (!column->name)
            return lk_fail(LK_OUT_OF_MEMORY, "out of host memory");
        while (!same_dataset(catalog->column[column->variable].name, column->name))
            column->variable++;
        if (!catalog->wildcard && lk_wildcard_in(column->name).length)
            catalog->wildcard = column->name;
        catalog->columns++;
    }
    column->start = lk_min64(column->start, field.start);
    column->end = lk_max64(column->end, field.start + field.length);
    catalog->reach = lk_max64(catalog->reach, column->end);
    field.column = (int)(column - catalog->column);
    field.named = catalog->names - 1;
    field.is_target = catalog->named[field.named].info.is_target;
    column->is_target |= field.is_target;
    column->has_range |= field.length > 1;
    catalog->field[catalog->fields++] = field;
    return LK_OK;
}

static lk_column *newest_column(const lk_catalog *catalog) {
    return &catalog->column[catalog->field[catalog->fields - 1].column];
}

/* NAME, NAME@STEP or NAME@FIRST:END, and perhaps @grid. */
static lk_status parse_window(lk_catalog *catalog, const char *text, size_t length) {
    lk_field field = {.length = 1};
    const size_t mark = strlen("@grid");
    field.is_spread = length > mark && memcmp(text + length - mark, "@grid", mark) == 0;
    if (field.is_spread && catalog->named[catalog->names - 1].info.is_target)
        return lk_fail(LK_BAD_INPUT, "'%.*s': @grid is for inputs", (int)length, text);
    length -= field.is_spread ? mark : 0;
    const char *at = memrchr(text, '@', length);
    if (!at || !isdigit((unsigned char)at[1]))
        return add_field(catalog, text, length, field);
    char *end;
    field.start = strtoll(at + 1, &end, 10);
    if ((field.has_step_axis = *end == ':'))
        field.length = lk_max64(strtoll(end + 1, &end, 10), 0) - field.start;
    if (end != text + length || field.length < 1 || field.length > LK_MAX_ROW_VALUES ||
        field.start > LK_MAX_ROW_VALUES)
        return lk_fail(LK_BAD_INPUT, "'%.*s' is no window: write u@4 for one step, or u@0:4",
                       (int)length, text);
    LK_TRY(add_field(catalog, text, (size_t)(at - text), field));
    catalog->has_windows = newest_column(catalog)->has_window = true;
    return LK_OK;
}

/* Likewise, and perhaps @axes:LETTERS at the end. */
static lk_status parse_field(lk_catalog *catalog, const char *text, size_t length) {
    for (; length > 0 && text[0] == ' '; length--)
        text++;
    while (length > 0 && text[length - 1] == ' ')
        length--;
    const char *mark = memmem(text, length, "@axes:", strlen("@axes:"));
    LK_TRY(parse_window(catalog, text, mark ? (size_t)(mark - text) : length));
    if (!mark)
        return LK_OK;
    const char *roles = mark + strlen("@axes:");
    size_t count = (size_t)(text + length - roles);
    bool valid = count > 0 && count <= LK_MAX_AXES && strspn(roles, "stxyzc") >= count;
    for (size_t i = 0; valid && i < count; i++)
        valid = roles[i] == 'c' || !memchr(roles, roles[i], i);
    if (!valid)
        return lk_fail(LK_BAD_INPUT,
                       "'%.*s': @axes: takes a letter for each axis: s, t, x, y and z at most "
                       "once each, and c",
                       (int)length, text);
    snprintf(newest_column(catalog)->roles, LK_MAX_AXES + 1, "%.*s", (int)count, roles);
    return LK_OK;
}

/* `source` may be NULL. */
static lk_status add_named(lk_catalog *catalog, const char *name, const char *source,
                           bool is_target) {
    for (int i = 0; i < catalog->names; i++)
        if (strcmp(catalog->named[i].info.name, name) == 0)
            return lk_fail(LK_BAD_INPUT, "two fields have the name %s", name);
    if (catalog->names == LK_MAX_NAMES)
        return lk_fail(LK_BAD_INPUT, "there are more than %d named fields", LK_MAX_NAMES);
    lk_named_field *named = &catalog->named[catalog->names];
    *named = (lk_named_field){.info = {.name = strdup(name),
                                       .source = source ? strdup(source) : NULL,
                                       .dtype = LK_F32,
                                       .is_target = is_target},
                              .may_have_gaps = is_target,
                              .range = catalog->names};
    catalog->named_info[catalog->names++] = &named->info;
    if (!named->info.name || (source && !named->info.source))
        return lk_fail(LK_OUT_OF_MEMORY, "out of host memory");
    return LK_OK;
}

static lk_status add_joined(lk_catalog *catalog, const char *name, const char *list,
                            bool is_target) {
    LK_TRY(add_named(catalog, name, list, is_target));
    for (const char *item = list ? list : name;; item++) {
        size_t length = strcspn(item, ",");
        LK_TRY(parse_field(catalog, item, length));
        item += length;
        if (!*item)
            return LK_OK;
    }
}

/* Up to a + that another name follows. */
static size_t first_term(const char *text, size_t length) {
    size_t at = 0;
    while (at < length && !(text[at] == '+' && at + 1 < length && !strchr("@+", text[at + 1])))
        at++;
    return at;
}

static lk_status add_terms(lk_catalog *catalog, const lk_declared_field *f) {
    size_t done = 0;
    do {
        size_t length = first_term(f->source + done, f->source_length - done);
        LK_TRY(parse_field(catalog, f->source + done, length));
        if (newest_column(catalog)->is_spread)
            return lk_fail(LK_BAD_INPUT, "@grid has no meaning here: the program takes %s apart",
                           f->name);
        if (f->is_index && done > 0)
            return lk_fail(LK_BAD_INPUT, "%s holds indices, which must be one dataset", f->name);
        newest_column(catalog)->is_index |= f->is_index;
        catalog->field[catalog->fields - 1].is_index = f->is_index;
        catalog->field[catalog->fields - 1].is_auto = f->is_auto && length == f->source_length;
        done += length + 1;
    } while (done < f->source_length);
    return LK_OK;
}

static lk_status add_declared(lk_catalog *catalog, const char *declared, const char *given,
                              bool is_target) {
    lk_declared_fields fields;
    LK_TRY(lk_declare_fields(&fields, declared));
    LK_TRY(lk_bind_fields(&fields, given, is_target ? "--y" : "--x"));
    for (const lk_declared_field *f = fields.field; f < fields.field + fields.count; f++) {
        char source[MAX_NAME + 64];
        snprintf(source, sizeof source, "%.*s", (int)f->source_length, f->source);
        LK_TRY(add_named(catalog, f->name, source, is_target));
        LK_TRY(add_terms(catalog, f));
        catalog->named[catalog->names - 1].may_have_gaps |= f->masked;
        catalog->named[catalog->names - 1].info.masked = f->masked;
    }
    return LK_OK;
}

/* The targets are the inputs, one token later; or, of examples, what packing.h puts behind them. */
static lk_status add_text_fields(lk_catalog *catalog, const lk_dataset_options *options) {
    const char *misfit = options->y                              ? "--y"
                         : options->targets == LK_TARGETS_VALUES ? "--task regression"
                         : options->standardize                  ? "--standardize"
                         : options->augment                      ? "--augment"
                         : options->least_crop > 0               ? "--resized-crops"
                         : options->input_fields                 ? "a list of named fields"
                                                                 : NULL;
    if (misfit)
        return lk_fail(LK_BAD_INPUT, "%s has no meaning for text; leave it out", misfit);
    const char *name = options->x ? options->x : "tokens";
    lk_field field = {.length = options->context, .has_step_axis = true, .is_index = true};
    bool has_targets = options->targets != LK_TARGETS_NONE, has_marks;
    LK_TRY(lk_first_file_has_marks(options->path, options->x, &has_marks));
    if (has_marks)
        catalog->examples = (lk_row_form){options->context, options->pack, has_targets};
    catalog->stride = has_marks ? lk_row_values(catalog->examples) : options->context;
    LK_TRY(add_named(catalog, "x", options->x, false));
    LK_TRY(add_field(catalog, name, strlen(name), field));
    if (catalog->examples.has_documents) {
        field.start = options->context;
        LK_TRY(add_named(catalog, LK_DOCUMENTS_FIELD, NULL, false));
        LK_TRY(add_field(catalog, name, strlen(name), field));
    }
    if (!has_targets)
        return LK_OK;
    field.start += has_marks ? options->context : 1;
    catalog->named->range = catalog->names;
    LK_TRY(add_named(catalog, "y", NULL, true));
    return add_field(catalog, name, strlen(name), field);
}

static lk_status add_value_fields(lk_catalog *catalog, const lk_dataset_options *options) {
    catalog->stride = lk_max64(options->window_stride, 1);
    bool has_targets = options->targets != LK_TARGETS_NONE;
    if (options->input_fields) {
        if (has_targets && options->targets != LK_TARGETS_AUTO)
            return lk_fail(LK_BAD_INPUT, "--task has no meaning here: the program says which of "
                                         "its fields hold classes");
        LK_TRY(add_declared(catalog, options->input_fields, options->x, false));
        if (catalog->names == 0)
            return lk_fail(LK_BAD_INPUT, "the list of input fields is empty");
        return has_targets ? add_declared(catalog, options->target_fields, options->y, true)
                           : LK_OK;
    }
    if (options->target_fields)
        return lk_fail(LK_BAD_INPUT, "named target fields need named input fields");
    if (has_targets && !options->x != !options->y)
        return lk_fail(LK_BAD_INPUT, "give both --x and --y, or neither for /train/x and /train/y");
    LK_TRY(add_joined(catalog, "x", options->x, false));
    return has_targets ? add_joined(catalog, "y", options->y, true) : LK_OK;
}

/* That of the first target whose variable is an input too. */
static int64_t find_advance(const lk_catalog *catalog) {
    const lk_field *end = catalog->field + catalog->fields;
    for (const lk_field *target = catalog->field; target < end; target++) {
        int64_t last[2] = {0}; /* the ends of its inputs and of its targets */
        for (const lk_field *f = catalog->field; target->is_target && f < end; f++)
            if (catalog->column[f->column].variable == catalog->column[target->column].variable)
                last[f->is_target] = lk_max64(last[f->is_target], f->start + f->length);
        if (last[0] > 0 && last[1] > last[0])
            return last[1] - last[0];
    }
    return 0;
}

static lk_status plan_ahead(lk_catalog *catalog, const lk_dataset_options *options) {
    catalog->advance = find_advance(catalog);
    catalog->unroll = lk_max64(options->unroll, 1);
    if (catalog->unroll > 1 && catalog->advance == 0)
        return lk_fail(LK_BAD_INPUT, "--unroll needs a variable that is an input and, at a later "
                                     "step, a target, as in --x u@0 --y u@1");
    if (catalog->unroll > LK_MAX_NAMES / catalog->names)
        return lk_fail(LK_BAD_INPUT, "--unroll is at most %d here", LK_MAX_NAMES / catalog->names);
    catalog->ahead = options->ahead + (catalog->unroll - 1) * catalog->advance;
    catalog->reach += catalog->ahead;
    return LK_OK;
}

lk_status lk_fields_parse(lk_catalog *catalog, const lk_dataset_options *options) {
    if (!(catalog->column = lk_allocate(LK_MAX_FIELDS, sizeof(lk_column))) ||
        !(catalog->field = lk_allocate(LK_MAX_FIELDS, sizeof(lk_field))) ||
        !(catalog->named = lk_allocate(LK_MAX_NAMES, sizeof(lk_named_field))) ||
        !(catalog->unrolled = lk_allocate(LK_MAX_NAMES, sizeof *catalog->unrolled)) ||
        !(catalog->named_info = lk_allocate(LK_MAX_NAMES, sizeof(lk_field_info *))))
        return lk_error_status();
    catalog->is_text = options->context > 0;
    catalog->skips_gaps = options->skip_gaps;
    catalog->by_channel =
        options->standardize_channels || (options->on_grid && !options->standardize);
    LK_TRY(catalog->is_text ? add_text_fields(catalog, options)
                            : add_value_fields(catalog, options));
    return plan_ahead(catalog, options);
}

void lk_fields_publish(lk_catalog *catalog, lk_dataset_info *info) {
    int count = catalog->names * (int)catalog->unroll;
    for (int i = catalog->names; i < count; i++) {
        struct lk_unrolled_field *field = &catalog->unrolled[i];
        field->info = catalog->named[i % catalog->names].info;
        snprintf(field->name, sizeof field->name, "%s.%d", field->info.name, i / catalog->names);
        field->info.name = field->name;
        field->info.is_target = true;
        field->info.ahead = i / catalog->names;
        catalog->named_info[i] = &field->info;
    }
    lk_set_fields(info, catalog->named_info, count);
}

static lk_shape behind(int64_t size, lk_shape shape) {
    lk_shape longer = {shape.ndim + 1, {size}};
    memcpy(longer.size + 1, shape.size, (size_t)shape.ndim * sizeof shape.size[0]);
    return longer;
}

/* Fields of one shape are stacked, as channels. So are fields on one grid, such as levels and a
 * surface, with all their other axes made one. Others are flattened and joined. */
static lk_status join_fields(lk_catalog *catalog, int named, bool as_channels) {
    lk_shape *row = &catalog->named[named].info.shape;
    int64_t count = 0, values = 0;
    bool alike = true, fills_grid = false, shares_grid = catalog->grid.ndim > 0;
    lk_shape grid = {0};
    for (lk_field *field = catalog->field; field < catalog->field + catalog->fields; field++) {
        if (field->named != named)
            continue;
        lk_shape shape = catalog->part->array[field->column].step;
        lk_shape common = count == 0 ? shape : lk_common_ending(grid, shape);
        fills_grid = common.ndim == shape.ndim || (fills_grid && common.ndim == grid.ndim);
        grid = common;
        shares_grid &= lk_shape_ends_with(shape, catalog->grid);
        shape = field->has_step_axis ? behind(field->length, shape) : shape;
        field->place = values;
        field->values = lk_shape_count(shape);
        if (field->values < 0 || field->values > LK_MAX_ROW_VALUES - values)
            return lk_fail(LK_BAD_INPUT, "a row of %s has more than the limit of %d values",
                           catalog->named[named].info.name, LK_MAX_ROW_VALUES);
        values += field->values;
        alike &= count++ == 0 || lk_shape_equal(shape, *row);
        *row = shape;
    }
    int channels = catalog->channel_axis && !catalog->has_roles && grid.ndim > 1 && alike &&
                   row->ndim == grid.ndim;
    memmove(grid.size, grid.size + channels, (size_t)(grid.ndim -= channels) * sizeof *grid.size);
    bool on_grid =
        lk_shape_count(grid) > 1 && (fills_grid || grid.ndim > 1) && grid.ndim + 1 < LK_MAX_AXES;
    catalog->named[named].has_channels = count > 1 || channels || row->ndim > grid.ndim;
    catalog->named[named].values = values;
    int64_t points = lk_shape_count(catalog->grid);
    if (catalog->has_roles && shares_grid && (as_channels || values > points)) {
        *row = behind(values / points, catalog->grid);
        catalog->named[named].has_channels = true;
    } else if ((!alike || channels) && on_grid)
        *row = behind(values / lk_shape_count(grid), grid);
    else if (row->ndim + (count > 1) >= LK_MAX_AXES || !alike || (count > 0 && values == count))
        *row = LK_SHAPE(values);
    else if (count > 1)
        *row = behind(count, *row);
    if (shares_grid && lk_shape_ends_with(*row, catalog->grid))
        catalog->named[named].info.grid_axes = catalog->grid.ndim;
    return LK_OK;
}

static lk_status find_stated_classes(const lk_catalog *catalog, const lk_field *field,
                                     const lk_dataset_options *options) {
    lk_field_info *info = &catalog->named[field->named].info;
    bool given = options->classes && (field->is_target || options->context > 0);
    info->classes = given ? options->classes : 0;
    for (int64_t i = 0; !given && i < catalog->parts; i++)
        info->classes = lk_max64(info->classes, catalog->part[i].array[field->column].classes);
    if (info->classes > LK_MAX_CLASSES)
        return lk_fail(LK_BAD_INPUT, "%s: %" PRId64 " classes are more than the limit of %d",
                       options->path, info->classes, LK_MAX_CLASSES);
    return LK_OK;
}

static lk_status choose_types(lk_catalog *catalog, const lk_dataset_options *options) {
    int labels = 0;
    for (const lk_field *field = catalog->field; field < catalog->field + catalog->fields;
         field++) {
        lk_field_info *info = &catalog->named[field->named].info;
        double scale = catalog->part->array[field->column].encoding.scale;
        if (field->place == 0 && scale != 1)
            info->scale = scale;
        if (!field->is_index) {
            info->dtype = options->double_values || (options->double_inputs && !field->is_target)
                              ? LK_F64
                              : LK_F32;
            continue;
        }
        info->dtype = LK_I32;
        labels += field->is_target;
        if (field->values == 1 && options->context == 0)
            info->shape = LK_SCALAR;
        LK_TRY(find_stated_classes(catalog, field, options));
    }
    if (options->input_fields && options->classes && labels != 1)
        return lk_fail(LK_BAD_INPUT, "--classes needs one field of labels, and there are %d",
                       labels);
    return LK_OK;
}

/* Tells `lockstep predict` where the inputs lie, and names fields of one value as columns. */
static void write_schema(lk_catalog *catalog, const lk_dataset_options *options) {
    json_t *schema = json_pack("{s:s, s:i}", "x", options->x, "sample_axis", catalog->sample_axis);
    for (int targets = 0; schema && targets < 2; targets++) {
        json_t *columns = json_array();
        bool plain = true;
        for (lk_field *field = catalog->field; field < catalog->field + catalog->fields; field++) {
            if (field->is_target != targets)
                continue;
            const char *name = basename(catalog->column[field->column].name);
            plain &= json_array_append_new(columns, json_pack("{s:s}", "name", name)) == 0 &&
                     field->values == 1 && (targets || catalog->reach == 1);
        }
        if (plain)
            json_object_set(schema, targets ? "targets" : "inputs", columns);
        json_decref(columns);
    }
    catalog->schema = json_dumps(schema, JSON_COMPACT);
    json_decref(schema);
}

static lk_status record_reading(lk_catalog *catalog) {
    const lk_array *y = &catalog->part->array[catalog->field[catalog->fields - 1].column];
    if (y->code && y->code->first != 0)
        LK_TRY(lk_catalog_record(catalog, "classes", lk_class_names(y->code)));
    if (catalog->channel_axis)
        LK_TRY(lk_catalog_record(catalog, "channel_axis", json_integer(catalog->channel_axis)));
    if (catalog->coordinates)
        LK_TRY(lk_catalog_record(catalog, "coordinates", json_incref(catalog->coordinates)));
    return catalog->part->array->matlab_version ? lk_catalog_record(catalog, "matlab", json_true())
                                                : LK_OK;
}

static lk_status scale_inputs(lk_catalog *catalog, double scale) {
    bool scaled[LK_MAX_FIELDS] = {0};
    for (const lk_field *field = catalog->field; field < catalog->field + catalog->fields;
         field++) {
        if (field->named == 0)
            scaled[field->column] = true;
        if (scaled[field->column] && (field->named > 0 || field->is_index))
            return lk_fail(LK_BAD_INPUT, "--scale cannot apply to %s: it is not only input values",
                           catalog->column[field->column].name);
    }
    for (lk_part *part = catalog->part; part < catalog->part + catalog->parts; part++)
        for (int column = 0; column < catalog->columns; column++) {
            part->array[column].encoding.scale *= scaled[column] ? scale : 1;
            part->array[column].encoding.offset *= scaled[column] ? scale : 1;
        }
    return LK_OK;
}

lk_status lk_fields_describe(lk_catalog *catalog, const lk_dataset_options *options,
                             lk_dataset_info *info) {
    LK_TRY(lk_targets_choose(catalog, options));
    if (options->input_scale != 0 && options->input_scale != 1)
        LK_TRY(scale_inputs(catalog, options->input_scale));
    for (int named = 0; named < catalog->names; named++)
        LK_TRY(join_fields(catalog, named, options->on_grid));
    if (options->context > 0 && catalog->named->info.shape.ndim != 1)
        return lk_fail(LK_BAD_INPUT, "%s: tokens must have one axis, not the shape %s",
                       options->path, lk_shape_text(catalog->part->array->shape).text);
    LK_TRY(choose_types(catalog, options));
    if ((info->packed = catalog->examples.has_documents))
        catalog->named[1].info.classes = options->context;
    if (options->input_fields && !catalog->schema) {
        json_auto_t *schema = json_pack("{s:i}", "sample_axis", catalog->sample_axis);
        catalog->schema = json_dumps(schema, JSON_COMPACT);
    } else if (options->x && !options->input_fields) {
        write_schema(catalog, options);
    }
    LK_TRY(record_reading(catalog));
    LK_TRY(lk_filling_plan(catalog, options));
    LK_TRY(lk_channels_describe(catalog, info));
    lk_fields_publish(catalog, info);
    return LK_OK;
}
