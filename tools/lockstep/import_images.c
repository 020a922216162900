/* Imports a folder with a folder of images for each class, or with train/, val/ and test/ of that
 * kind. The folders are walked twice, so that only one's listing is in memory at a time. */
#include "tools/lockstep/image.h"
#include "tools/lockstep/import.h"
#include "tools/lockstep/name_set.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const import_job *job;
    path_list folders[DATASET_SPLITS]; /* of the classes, by lk_split */
    name_set classes;
    image_format format;
    char *first_image;
    int64_t images[DATASET_SPLITS], other_files;
    size_t name_bytes;
    lk_split split; /* these two are of the folder being walked */
    int32_t label;
    dataset_writer *writer; /* NULL in the first walk */
    void *planes;
} image_import;

bool folder_holds_images(const char *folder, int depth) {
    path_list entries = {0};
    bool found = false;
    if (path_is_folder(folder) && path_list_add_folder(&entries, folder) == LK_OK)
        for (size_t i = 0; i < entries.count && !found; i++)
            found = image_recognize(entries.items[i]) ||
                    (depth > 0 && folder_holds_images(entries.items[i], depth - 1));
    path_list_free(&entries);
    return found;
}

static lk_status survey_image(image_import *import, const char *path) {
    image_format format = import->format, *common = &import->format;
    LK_TRY(command_spare_input(import->job->output, path));
    LK_TRY(image_describe(path, &format));
    import->name_bytes = (size_t)lk_max64((int64_t)import->name_bytes, (int64_t)strlen(path));
    common->deep |= format.deep;
    common->channels = (int)lk_max64(common->channels, format.channels);
    if (import->job->image_size)
        return LK_OK;
    if (!import->first_image) {
        import->first_image = command_format("%s", path);
        *common = format;
    }
    if (format.height != common->height || format.width != common->width)
        return lk_fail(LK_BAD_INPUT, "%s is %dx%d pixels, but %s is %dx%d; give --size", path,
                       format.height, format.width, import->first_image, common->height,
                       common->width);
    return LK_OK;
}

static lk_status visit_file(void *context, const char *path) {
    image_import *import = context;
    if (!image_recognize(path)) {
        import->other_files++;
        return LK_OK;
    }
    import->images[import->split]++;
    if (!import->writer)
        return survey_image(import, path);
    LK_TRY(image_read(path, import->format, import->planes));
    dataset_writer_name(import->writer, path);
    return dataset_writer_add(import->writer, import->split, 1, import->planes, &import->label);
}

static lk_status walk_classes(image_import *import) {
    for (lk_split split = LK_TRAIN; split <= LK_VALIDATION; split++) {
        for (size_t i = 0; i < import->folders[split].count; i++) {
            const char *folder = import->folders[split].items[i];
            int64_t label = name_set_find(&import->classes, path_name(folder));
            int64_t before = import->images[split];
            if (label < 0 && name_set_count(&import->classes) > 0)
                return lk_fail(LK_BAD_INPUT, "%s is not one of the training classes: %s", folder,
                               names_text(import->classes.names).text);
            import->split = split;
            import->label = (int32_t)label;
            LK_TRY(image_walk(folder, visit_file, import));
            if (split == LK_TRAIN && import->images[split] == before)
                return lk_fail(LK_BAD_INPUT, "%s holds no images", folder);
        }
    }
    return LK_OK;
}

static lk_status list_folders(image_import *import, const char *parent, path_list *folders) {
    path_list entries = {0};
    lk_status status = path_list_add_folder(&entries, parent);
    const char *loose_image = NULL;
    for (size_t i = 0; i < entries.count; i++) {
        if (path_is_folder(entries.items[i]))
            path_list_add(folders, command_format("%s", entries.items[i]));
        else if (image_recognize(entries.items[i]))
            loose_image = entries.items[i];
        else
            import->other_files++;
    }
    if (loose_image && folders->count > 0)
        status = lk_fail(LK_BAD_INPUT, "%s is in no class's folder", loose_image);
    path_list_free(&entries);
    return status;
}

static bool is_one_of(const char *path, const char *name, const char *other_name) {
    return strcasecmp(path_name(path), name) == 0 || strcasecmp(path_name(path), other_name) == 0;
}

/* The folders of the splits, if `top` has train/ among them. */
static void find_splits(const import_job *job, const path_list *top, const char **parents) {
    for (size_t i = 0; i < top->count; i++) {
        const char *path = top->items[i];
        if (is_one_of(path, "train", "training") && !folder_holds_images(path, 0))
            parents[LK_TRAIN] = path;
        if (is_one_of(path, "val", "validation") || is_one_of(path, "valid", ""))
            parents[LK_VALIDATION] = path;
        if (is_one_of(path, "test", "testing"))
            parents[LK_TEST] = path;
    }
    /* A competition's test images have no classes. */
    if (parents[LK_VALIDATION] && parents[LK_TEST] && folder_holds_images(parents[LK_TEST], 0))
        parents[LK_TEST] = NULL;
    if (import_tests_on_validation(job, parents[LK_TEST] != NULL)) {
        parents[LK_TEST] = parents[LK_VALIDATION];
        parents[LK_VALIDATION] = NULL;
    }
}

static lk_status add_split(image_import *import, const char *parent, lk_split split) {
    printf("%s images: %s\n", split == LK_TRAIN ? "training" : dataset_split_names[split], parent);
    size_t before = import->folders[split].count;
    LK_TRY(list_folders(import, parent, &import->folders[split]));
    if (import->folders[split].count == before)
        return lk_fail(LK_BAD_INPUT, "%s has no folders of classes", parent);
    return LK_OK;
}

static lk_status find_class_folders(image_import *import, const char *root) {
    const import_job *job = import->job;
    path_list top = {0};
    lk_status status = list_folders(import, root, &top);
    const char *parents[DATASET_SPLITS] = {0};
    find_splits(job, &top, parents);
    for (size_t i = 0; i < top.count && status == LK_OK; i++) {
        int split = 0;
        while (split < DATASET_SPLITS && parents[split] != top.items[i])
            split++;
        if (!parents[LK_TRAIN])
            path_list_add(&import->folders[LK_TRAIN], command_format("%s", top.items[i]));
        else if (split < DATASET_SPLITS)
            status = add_split(import, top.items[i], (lk_split)split);
        else
            printf("left out: %s\n", top.items[i]);
    }
    path_list_free(&top);
    for (size_t i = 1; i < job->inputs.count && status == LK_OK; i++)
        status = add_split(import, job->inputs.items[i],
                           i < job->inputs_end[LK_TEST] ? LK_TEST : LK_VALIDATION);
    return status;
}

static lk_status find_classes(image_import *import) {
    const char *root = import->job->inputs.items[0];
    LK_TRY(find_class_folders(import, root));
    path_list *folders = &import->folders[LK_TRAIN];
    name_set names = {0};
    lk_status status = LK_OK;
    for (size_t i = 0; i < folders->count && status == LK_OK; i++) {
        json_t *name = json_string(path_name(folders->items[i]));
        if (name)
            name_set_add(&names, json_string_value(name));
        else
            status = lk_fail(LK_BAD_INPUT, "the name of %s is not UTF-8", folders->items[i]);
        json_decref(name);
    }
    json_t *sorted = name_set_sorted(&names);
    name_set_add_all(&import->classes, sorted);
    json_decref(sorted);
    char **in_class_order = command_allocate(folders->count, sizeof *in_class_order);
    for (size_t i = 0; i < folders->count && status == LK_OK; i++) {
        const char *name = name_set_name(&import->classes, (int64_t)i);
        in_class_order[i] = folders->items[name_set_find_exactly(&names, name)];
    }
    if (status == LK_OK && folders->count > 0)
        memcpy(folders->items, in_class_order, folders->count * sizeof *in_class_order);
    free(in_class_order);
    name_set_free(&names);
    if (folders->count == 0) /* images without labels */
        path_list_add(folders, command_format("%s", root));
    return status;
}

static lk_status parse_size(const char *text, image_format *format) {
    char *end;
    long height = strtol(text, &end, 10), width = height;
    if (*end == 'x')
        width = strtol(end + 1, &end, 10);
    if (*end || height < 1 || width < 1 || height > IMAGE_MAX_SIDE || width > IMAGE_MAX_SIDE)
        return lk_fail(LK_BAD_INPUT, "--size takes a size like 224 or 480x640, not '%s'",
                       command_printable(text).text);
    *format = (image_format){.height = (int)height, .width = (int)width};
    return LK_OK;
}

static lk_status write_images(image_import *import) {
    image_format format = import->format;
    int64_t classes = name_set_count(&import->classes);
    json_t *schema = classes ? json_pack("{sO}", "classes", import->classes.names) : NULL;
    if (format.on_black) {
        schema = schema ? schema : json_object();
        json_object_set_new(schema, "background", json_string("black"));
    }
    dataset_layout layout = import_layout(import->job);
    layout.name_bytes = import->name_bytes;
    layout.schema = schema;
    memcpy(layout.rows, import->images, sizeof layout.rows);
    layout.x = (dataset_array){"x", format.deep ? LK_U16 : LK_U8,
                               format.channels == 1 ? LK_SHAPE(format.height, format.width)
                                                    : LK_SHAPE(3, format.height, format.width),
                               .scale_factor = 1.0 / (format.deep ? UINT16_MAX : UINT8_MAX)};
    if (classes)
        layout.y = (dataset_array){"y", LK_I32, LK_SCALAR, .classes = classes};
    import->writer = dataset_writer_open(&layout);
    lk_status status = lk_error_status();
    if (import->writer) {
        import->planes =
            command_allocate((size_t)lk_shape_count(layout.x.row), lk_dtype_size(layout.x.dtype));
        status = dataset_writer_close(import->writer, walk_classes(import));
    }
    json_decref(schema);
    return status;
}

static lk_status run(image_import *import) {
    const import_job *job = import->job;
    if (job->inputs_end[LK_TRAIN] != 1)
        return lk_fail(LK_BAD_INPUT, "give one folder, which holds a folder for each class");
    if (job->image_size)
        LK_TRY(parse_size(job->image_size, &import->format));
    import->format.on_black = job->background && strcmp(job->background, "black") == 0;
    if (job->background && !import->format.on_black && strcmp(job->background, "white") != 0)
        return lk_fail(LK_BAD_INPUT, "--background takes white or black, not '%s'",
                       command_printable(job->background).text);
    LK_TRY(find_classes(import));
    if (name_set_count(&import->classes) == 0)
        import->other_files = 0; /* the walk counts them again */
    LK_TRY(walk_classes(import));
    if (name_set_count(&import->classes) > 0)
        printf("classes: %s\n", names_text(import->classes.names).text);
    else
        puts("without a folder for each class there are no targets");
    if (import->other_files)
        printf("files that are no images, and are left out: %" PRId64 "\n", import->other_files);
    return write_images(import);
}

lk_status import_images(const import_job *job) {
    image_import import = {.job = job};
    lk_status status = run(&import);
    for (lk_split split = LK_TRAIN; split <= LK_VALIDATION; split++)
        path_list_free(&import.folders[split]);
    name_set_free(&import.classes);
    free(import.first_image);
    free(import.planes);
    return status;
}
