/* From files to parts. */
#include "src/data/channels.h"
#include "src/data/decode.h"
#include "src/data/layout.h"
#include "src/data/series.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_PARTS = 1 << 20 };

/* Each array is by column, and for the part being made. */
typedef struct {
    lk_catalog *catalog;
    const lk_dataset_options *options;
    size_t files;    /* of all splits */
    size_t capacity; /* for parts */
    const lk_data_file **file;
    lk_source *source; /* open only for the first column in each file */
    lk_hole *hole;
    lk_axes *axes, *first_axes; /* and those of the first part */
} surveyor;

static const lk_source *source_of(const surveyor *s, int column) {
    int first = 0;
    while (s->file[first] != s->file[column])
        first++;
    return &s->source[first];
}

static void close_sources(surveyor *s) {
    for (int column = 0; column < s->catalog->columns; column++)
        lk_source_close(&s->source[column]);
}

/* A place whose fill value means "missing" needs no word: it is treated like any other gap. */
static lk_status judge_hole(surveyor *s, const lk_part *part, int column) {
    const lk_hole *hole = &s->hole[column];
    const lk_array *array = &part->array[column];
    if (!hole->text[0] ||
        (!hole->garbage && hole->has_fill && lk_is_missing(&array->encoding, hole->value)))
        return LK_OK;
    lk_array_name name = lk_name_in_part(s->catalog, part, column);
    bool accepted = s->options->fill_missing || hole->has_fill || !hole->whole_rows;
    if (hole->garbage || !accepted)
        return lk_fail(LK_BAD_INPUT, "%s: %s: %s; write them, or cut them off%s", array->file->path,
                       name.text, hole->text,
                       hole->garbage ? "" : ", or give --fill-missing 0 if they stand for zeros");
    lk_warnings_add(&s->catalog->warnings, "%s: %s: %s, and are read as %g", array->file->path,
                    name.text, hole->text, hole->value);
    return LK_OK;
}

/* The first part stands for all, in a model file and against one. */
static lk_status note_coordinates(lk_catalog *catalog, int column, const lk_axes *axes) {
    const char *name = catalog->column[column].name;
    name += *name == '/';
    int rows = catalog->part->array[column].axis;
    json_t *summary = lk_axes_summarize(axes, rows);
    if (summary && !catalog->coordinates)
        catalog->coordinates = json_object();
    json_object_set_new(catalog->coordinates, name, summary);
    const json_t *trained = json_object_get(catalog->model_schema, "coordinates");
    return lk_axes_compare_with_training(axes, rows, json_object_get(trained, name),
                                         &catalog->warnings);
}

static lk_status compare_axes(surveyor *s, const lk_part *part) {
    lk_catalog *catalog = s->catalog;
    bool apart = false;
    for (int column = 0; column < catalog->columns; column++)
        apart |= s->file[column] != s->file[0];
    /* The rows' own coordinates matter within a part alone. In the first part each column has all
     * of its own, since a model may be given that one without the others. */
    for (int column = 0; column < catalog->columns; column++)
        lk_axes_read_values(&s->axes[column], source_of(s, column),
                            apart ? LK_NO_AXIS : part->array[column].axis,
                            &s->axes[part == catalog->part ? column : catalog->leader]);
    for (int column = 0; column < catalog->columns && s->files > 1; column++)
        if (column == catalog->leader || s->file[column] != part->file)
            lk_axes_read_maps(&s->axes[column], source_of(s, column));
    for (int column = 0; column < catalog->columns; column++)
        if (column != catalog->leader)
            LK_TRY(lk_axes_compare(&s->axes[catalog->leader], &s->axes[column], false,
                                   &catalog->warnings));
    for (int column = 0; column < catalog->columns; column++) {
        lk_axes *own = &s->axes[column], *first = &s->first_axes[column];
        if (part->array[column].axis != LK_NO_AXIS) {
            free(own->axis[part->array[column].axis].values);
            own->axis[part->array[column].axis].values = NULL;
        }
        if (part != catalog->part) {
            LK_TRY(lk_axes_compare(first, own, true, &catalog->warnings));
            continue;
        }
        LK_TRY(note_coordinates(catalog, column, own));
        lk_axes_free(first);
        *first = *own;
        own->shape.ndim = 0;
    }
    return LK_OK;
}

static lk_status survey_time(surveyor *s, lk_part *part) {
    lk_catalog *catalog = s->catalog;
    const lk_dataset_options *options = s->options;
    if (options->join_files && (part->match || part->entries > 1))
        return lk_fail(LK_BAD_INPUT, "%s has several trajectories, which --join-files cannot join",
                       part->file->path);
    if (catalog->has_windows || catalog->has_roles || options->join_files) {
        lk_series_read_times(catalog, part, &s->axes[catalog->leader]);
        LK_TRY(lk_series_check_axis(catalog, part, &s->axes[catalog->leader]));
    }
    if (part == catalog->part && catalog->has_windows && catalog->reach > 1 &&
        !options->has_time_axis && !catalog->wildcard && !catalog->model_schema)
        lk_series_doubt(catalog, part, &s->axes[catalog->leader]);
    /* Each file has trajectories of its own, so their coordinates are not compared. */
    for (int column = 0; column < catalog->columns; column++) {
        const char *roles = catalog->column[column].roles, *at = strchr(roles, 's');
        if (at)
            s->axes[column].axis[at - roles].name = (lk_text){""};
    }
    return LK_OK;
}

static lk_status survey_columns(surveyor *s, lk_part *part) {
    lk_catalog *catalog = s->catalog;
    for (int column = 0; column < catalog->columns; column++) {
        lk_array *array = &part->array[column];
        lk_array_name name = lk_name_in_part(catalog, part, column);
        s->hole[column] = (lk_hole){.axis = catalog->sample_axis};
        LK_TRY(lk_array_survey(array, source_of(s, column), name.text, &s->hole[column]));
        array->file = s->file[column];
        LK_TRY(s->options->context > 0 ? lk_packing_plan(array, source_of(s, column), name.text,
                                                         catalog->examples, &catalog->warnings)
                                       : LK_OK);
        if (array->encoding.has_unusable_limits)
            lk_warnings_add(&catalog->warnings,
                            "%s: %s: its valid_range, valid_min or valid_max is no range of "
                            "numbers, and marks nothing as missing",
                            array->file->path, name.text);
        lk_axes_free(&s->axes[column]);
        lk_axes_read(&s->axes[column], source_of(s, column), name.text, array->shape,
                     part == catalog->part && column > 0 ? &s->axes[column - 1]
                                                         : &s->first_axes[column]);
    }
    LK_TRY(lk_layout_part(catalog, s->options, part, s->axes));
    part->file = s->file[catalog->leader];
    for (int column = 0; column < catalog->columns; column++)
        LK_TRY(judge_hole(s, part, column));
    LK_TRY(survey_time(s, part));
    if (part == catalog->part)
        lk_channels_survey(catalog, s->axes);
    return compare_axes(s, part);
}

/* A part too short for one row is left out. */
static lk_status add_part(surveyor *s, lk_part draft) {
    lk_catalog *catalog = s->catalog;
    if (catalog->parts == MAX_PARTS)
        return lk_fail(LK_BAD_INPUT, "the data has more than the limit of %d groups", MAX_PARTS);
    LK_TRY(lk_reserve(&catalog->part, &s->capacity, (size_t)catalog->parts + 1, sizeof draft));
    if (!(draft.array = lk_allocate((size_t)catalog->columns, sizeof(lk_array))))
        return lk_error_status();
    lk_part *part = &catalog->part[catalog->parts++];
    *part = draft;
    part->entries = 1;
    if (draft.match && !(part->match = strdup(draft.match)))
        return lk_fail(LK_OUT_OF_MEMORY, "out of host memory");
    LK_TRY(survey_columns(s, part));
    int64_t steps = lk_array_steps(&part->array[catalog->leader]);
    if (part->entries > 0 && steps >= (s->options->join_files ? 1 : catalog->reach))
        return lk_targets_sample(catalog, s->options, part,
                                 source_of(s, catalog->field[catalog->fields - 1].column),
                                 s->files);
    if (catalog->reach > 1)
        lk_warnings_add(&catalog->warnings,
                        "%s: %s gives no %s row: it has %" PRId64 " %s, and a row needs %" PRId64,
                        part->file->path, lk_name_in_part(catalog, part, catalog->leader).text,
                        lk_split_name(part->split), steps, s->options->context ? "tokens" : "steps",
                        catalog->reach);
    lk_part_free(&catalog->part[--catalog->parts]);
    return LK_OK;
}

typedef struct {
    surveyor *s;
    lk_part draft;
    const char *pattern;
    int64_t found;
    lk_status status;
} group_search;

/* A group that has none of the datasets, such as one for the grid, is passed over. */
static herr_t add_group(hid_t parent, const char *name, const H5L_info_t *link, void *context) {
    (void)parent, (void)link;
    group_search *search = context;
    const lk_catalog *catalog = search->s->catalog;
    search->draft.match = (char *)name;
    bool wanted = false;
    for (int i = 0; i < catalog->columns && !wanted && !fnmatch(search->pattern, name, 0); i++)
        wanted =
            lk_wildcard_in(catalog->column[i].name).length &&
            lk_array_exists(search->s->source, lk_name_in_part(catalog, &search->draft, i).text);
    search->found += wanted;
    return wanted && (search->status = add_part(search->s, search->draft)) != LK_OK;
}

/* A part for each group that the wildcard matches. */
static lk_status add_groups(surveyor *s, lk_part draft) {
    const char *name = s->catalog->wildcard;
    lk_wildcard wild = lk_wildcard_in(name);
    lk_array_name parent, pattern;
    snprintf(parent.text, sizeof parent, "/%.*s", wild.start, name);
    snprintf(pattern.text, sizeof pattern, "%.*s", wild.length, name + wild.start);
    group_search search = {s, draft, pattern.text, 0, LK_OK};
    H5Literate_by_name(s->source->file, parent.text, H5_INDEX_NAME, H5_ITER_INC, NULL, add_group,
                       &search, H5P_DEFAULT);
    if (search.found > 0)
        return search.status;
    return add_part(s, draft); /* fails, and says what the file holds */
}

/* Files that were imported apart may number their categories and classes differently. */
static lk_status take_schema(lk_catalog *catalog, const lk_data_file *source, hid_t file,
                             bool is_text) {
    char *schema = lk_h5_get_text(file, "schema");
    if (source == catalog->files[LK_TRAIN].file) {
        catalog->schema = schema;
        return LK_OK;
    }
    bool same = strcmp(schema ? schema : "", catalog->schema ? catalog->schema : "") == 0 ||
                (is_text && !(schema && catalog->schema)); /* it may not name its tokenizer */
    free(schema);
    return same ? LK_OK
                : lk_fail(LK_BAD_INPUT, "%s and %s differ in their %s",
                          catalog->files[LK_TRAIN].file->path, source->path,
                          is_text ? "tokenizers, or only one holds chats"
                                  : "columns, categories or classes");
}

static const char *const groups[LK_SPLITS] = {"/train/", "/test/", "/validation/"};

static bool has_group(hid_t file, lk_split split) {
    char name[16];
    snprintf(name, sizeof name, "/%s", lk_split_name(split));
    return lk_h5_exists(file, name);
}

static const char *path_of(const lk_dataset_options *options, lk_split split) {
    return split == LK_TRAIN  ? options->path
           : split == LK_TEST ? options->test_path
                              : options->validation_path;
}

/* Whether the columns lie in the splits' groups, and not where their names say. */
static bool uses_groups(const lk_catalog *catalog, const lk_dataset_options *options, hid_t file) {
    if (!options->input_fields)
        return !options->x;
    return !lk_h5_exists(file, catalog->column->name) &&
           (has_group(file, LK_TRAIN) || has_group(file, LK_TEST) ||
            has_group(file, LK_VALIDATION));
}

/* A file that is given for a further split has its rows in that split's group, or else in all its
 * groups. It replaces that group of the training files. */
static lk_status survey_file(surveyor *s, const lk_data_file *source, lk_split given_for) {
    lk_catalog *catalog = s->catalog;
    const lk_dataset_options *options = s->options;
    hid_t file = s->source->file;
    if (catalog->wildcard)
        return add_groups(s, (lk_part){source, "", given_for, .rows = 0});
    if (!uses_groups(catalog, options, file))
        return add_part(s, (lk_part){source, "", given_for, .rows = 0});
    LK_TRY(take_schema(catalog, source, file, options->context > 0));
    bool has[LK_SPLITS];
    for (lk_split group = 0; group < LK_SPLITS; group++)
        has[group] = has_group(file, group);
    bool has_none = !has[LK_TRAIN] && !has[LK_TEST] && !has[LK_VALIDATION];
    if (given_for == LK_TRAIN && has[LK_TEST] && options->holdout > 0)
        return lk_fail(LK_BAD_INPUT, "%s has test rows of its own; leave out --holdout",
                       source->path);
    for (lk_split group = 0; group < LK_SPLITS; group++) {
        bool wanted = given_for == LK_TRAIN ? group == LK_TRAIN || !path_of(options, group)
                                            : group == given_for || !has[given_for];
        if (!wanted || !(has[group] || (has_none && group == LK_TRAIN)))
            continue;
        lk_part part = {source, groups[group], given_for == LK_TRAIN ? group : given_for,
                        .rows = 0};
        lk_status status = add_part(s, part);
        if (status != LK_OK && has_none)
            return lk_fail(status, "%s. Name the %s", lk_error(),
                           options->context ? "tokens with --x" : "datasets with --x and --y");
        LK_TRY(status);
    }
    return LK_OK;
}

/* What import has done to the first file need not be done again. */
static lk_status read_own_schema(surveyor *s) {
    lk_catalog *catalog = s->catalog;
    char *text = lk_h5_get_text(s->source->file, "schema");
    catalog->own_schema = text ? json_loads(text, 0, NULL) : NULL;
    free(text);
    catalog->channel_axis = s->options->channel_axis;
    if (catalog->channel_axis && json_object_get(catalog->own_schema, "channel_axis"))
        return lk_fail(LK_BAD_INPUT, "%s was imported with --channel-axis; leave it out here",
                       s->source->path);
    if (!catalog->channel_axis)
        catalog->channel_axis =
            (int)json_integer_value(lk_catalog_inherited(catalog, "channel_axis"));
    return LK_OK;
}

/* Which files hold which columns, where each holds only some. */
typedef struct {
    const lk_data_files *files;
    int columns;
    uint8_t *axes;   /* by file and column: one more than the array's axes, or 0 */
    size_t *holders; /* by column */
    size_t *next;    /* by column: the file from which its next holder is sought */
    bool usable;     /* no file has all columns, and each column is somewhere */
} spread;

static uint8_t *axes_in(const spread *found, size_t file, int column) {
    return &found->axes[file * (size_t)found->columns + (size_t)column];
}

static lk_status find_holders(const surveyor *s, spread *found) {
    for (size_t i = 0; i < found->files->count; i++) {
        LK_SCOPED_SOURCE source = {0};
        LK_TRY(lk_source_open(&source, found->files->file[i].path));
        int held = 0;
        for (int column = 0; column < found->columns; column++) {
            LK_H5_SCOPED dataset =
                lk_array_open(&source, s->catalog->column[column].name, H5P_DEFAULT);
            LK_H5_SCOPED space = H5Dget_space(dataset);
            *axes_in(found, i, column) =
                dataset < 0 ? 0 : (uint8_t)(1 + H5Sget_simple_extent_ndims(space));
            found->holders[column] += dataset >= 0;
            held += dataset >= 0;
        }
        if (held == found->columns)
            return LK_OK;
    }
    found->usable = true;
    for (int column = 0; column < found->columns; column++)
        found->usable &= found->holders[column] > 0;
    return LK_OK;
}

/* The next file with that column. The last one stays. */
static size_t next_holder(spread *found, int column) {
    size_t *next = &found->next[column];
    while (!*axes_in(found, *next, column))
        ++*next;
    return found->holders[column] > 1 ? (*next)++ : *next;
}

/* A column comes from the pacing column's file if it is there, and else from its own next one. */
static lk_status add_spread_part(surveyor *s, spread *found, int pacer, lk_split split) {
    lk_catalog *catalog = s->catalog;
    size_t own = next_holder(found, pacer), parts = found->holders[pacer];
    for (int column = 0; column < catalog->columns; column++) {
        size_t holders = found->holders[column];
        bool beside = *axes_in(found, own, column) && holders != parts;
        bool fits = beside || holders == parts || holders == 1;
        if (fits)
            s->file[column] =
                &found->files->file[beside || column == pacer ? own : next_holder(found, column)];
        if (!fits)
            return lk_fail(LK_BAD_INPUT,
                           "%s is in %zu of the files, but %s is in %zu, so they cannot be paired",
                           catalog->column[pacer].name, parts, catalog->column[column].name,
                           holders);
        if (source_of(s, column) == &s->source[column])
            LK_TRY(lk_source_open(&s->source[column], s->file[column]->path));
    }
    LK_TRY(add_part(s, (lk_part){s->file[pacer], "", split, .rows = 0}));
    for (int column = 0; column < catalog->columns; column++)
        if (found->holders[column] == 1 && parts > 1 && !catalog->column[column].is_static)
            return lk_fail(LK_BAD_INPUT,
                           "%s is in %zu of the files, but %s only in %s, so they cannot be paired",
                           catalog->column[pacer].name, parts, catalog->column[column].name,
                           s->file[column]->path);
    return LK_OK;
}

/* The array with the most axes is a series, and each of its files begins a part. */
static lk_status add_spread_parts(surveyor *s, spread *found, lk_split split) {
    int pacer = 0, most = 0;
    for (int column = 0; column < found->columns; column++)
        for (size_t i = 0; i < found->files->count; i++) {
            int axes = *axes_in(found, i, column);
            if (axes > most || (axes == most && found->holders[column] > found->holders[pacer])) {
                most = axes;
                pacer = column;
            }
        }
    for (size_t i = 0; i < found->holders[pacer]; i++) {
        close_sources(s);
        LK_TRY(add_spread_part(s, found, pacer, split));
    }
    return LK_OK;
}

static lk_status survey_spread(surveyor *s, lk_split split, bool *done) {
    const lk_data_files *files = &s->catalog->files[split];
    size_t columns = (size_t)s->catalog->columns;
    spread found = {files,
                    (int)columns,
                    lk_allocate(files->count, columns),
                    lk_allocate(columns, sizeof(size_t)),
                    lk_allocate(columns, sizeof(size_t)),
                    false};
    lk_status status =
        found.axes && found.holders && found.next ? find_holders(s, &found) : lk_error_status();
    if ((*done = status == LK_OK && found.usable))
        status = add_spread_parts(s, &found, split);
    free(found.axes);
    free(found.holders);
    free(found.next);
    return status;
}

static bool lacks_a_column(const surveyor *s) {
    for (int column = 0; column < s->catalog->columns && !s->catalog->wildcard; column++)
        if (!lk_array_exists(s->source, s->catalog->column[column].name))
            return !uses_groups(s->catalog, s->options, s->source->file);
    return false;
}

static lk_status survey_split(surveyor *s, lk_split split) {
    const lk_data_files *files = &s->catalog->files[split];
    for (size_t i = 0; i < files->count; i++) {
        close_sources(s);
        LK_TRY(lk_source_open(s->source, files->file[i].path));
        LK_TRY(i == 0 && split == LK_TRAIN ? read_own_schema(s) : LK_OK);
        bool done = false;
        LK_TRY(i == 0 && files->count > 1 && lacks_a_column(s) ? survey_spread(s, split, &done)
                                                               : LK_OK);
        if (done)
            break;
        for (int column = 0; column < s->catalog->columns; column++)
            s->file[column] = &files->file[i];
        LK_TRY(survey_file(s, &files->file[i], split));
    }
    return LK_OK;
}

static lk_status survey_splits(surveyor *s) {
    lk_catalog *catalog = s->catalog;
    for (lk_split split = 0; split < LK_SPLITS; split++) {
        if (path_of(s->options, split))
            LK_TRY(lk_data_files_list(&catalog->files[split], path_of(s->options, split)));
        s->files += catalog->files[split].count;
    }
    for (lk_split split = 0; split < LK_SPLITS; split++) {
        int64_t before = catalog->parts;
        LK_TRY(survey_split(s, split));
        if (split != LK_TRAIN && path_of(s->options, split) && catalog->parts == before)
            return lk_fail(LK_BAD_INPUT, "%s has no rows", path_of(s->options, split));
    }
    return LK_OK;
}

lk_status lk_catalog_survey(lk_catalog *catalog, const lk_dataset_options *options) {
    size_t columns = (size_t)catalog->columns;
    catalog->sample_axis = options->sample_axis;
    surveyor s = {catalog,
                  options,
                  .file = lk_allocate(columns, sizeof *s.file),
                  .source = lk_allocate(columns, sizeof *s.source),
                  .hole = lk_allocate(columns, sizeof *s.hole),
                  .axes = lk_allocate(2 * columns, sizeof *s.axes)};
    lk_status status = LK_OUT_OF_MEMORY;
    if (s.file && s.source && s.hole && s.axes) {
        s.first_axes = s.axes + columns;
        status = survey_splits(&s);
        close_sources(&s);
        for (size_t i = 0; i < 2 * columns; i++)
            lk_axes_free(&s.axes[i]);
    }
    free(s.file);
    free(s.source);
    free(s.hole);
    free(s.axes);
    return status;
}
