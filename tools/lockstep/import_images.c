/* Imports a folder with a folder of images for each class, or with train/ and test/ of that kind.
 * The folders are walked twice, so that only one's listing is in memory at a time. */
#include "tools/lockstep/image.h"
#include "tools/lockstep/import.h"
#include "tools/lockstep/name_set.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_DEPTH = 16 };

typedef struct {
    const import_job *job;
    path_list folders[2]; /* of the classes, by lk_split */
    name_set classes;
    image_format format;
    char *first_image;
    int64_t images[2], other_files;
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
    image_format format, *common = &import->format;
    LK_TRY(command_spare_input(import->job->output, path));
    LK_TRY(image_describe(path, &format));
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

static lk_status visit_file(image_import *import, const char *path, lk_split split, int32_t label) {
    if (!image_recognize(path)) {
        import->other_files++;
        return LK_OK;
    }
    import->images[split]++;
    if (!import->writer)
        return survey_image(import, path);
    LK_TRY(image_read(path, import->format, import->planes));
    return dataset_writer_add(import->writer, split, 1, import->planes, &label);
}

static lk_status walk(image_import *import, const char *folder, lk_split split, int32_t label,
                      int depth) {
    if (depth > MAX_DEPTH)
        return lk_fail(LK_BAD_INPUT, "%s lies more than the limit of %d folders deep", folder,
                       MAX_DEPTH);
    path_list entries = {0};
    lk_status status = path_list_add_folder(&entries, folder);
    for (size_t i = 0; i < entries.count && status == LK_OK; i++)
        status = path_is_folder(entries.items[i])
                     ? walk(import, entries.items[i], split, label, depth + 1)
                     : visit_file(import, entries.items[i], split, label);
    path_list_free(&entries);
    return status;
}

static lk_status walk_classes(image_import *import) {
    for (lk_split split = LK_TRAIN; split <= LK_TEST; split++) {
        for (size_t i = 0; i < import->folders[split].count; i++) {
            const char *folder = import->folders[split].items[i];
            int64_t label = name_set_find(&import->classes, path_name(folder));
            int64_t before = import->images[split];
            if (label < 0 && name_set_count(&import->classes) > 0)
                return lk_fail(LK_BAD_INPUT, "%s is not one of the training classes: %s", folder,
                               names_text(import->classes.names).text);
            LK_TRY(walk(import, folder, split, (int32_t)label, 0));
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

/* Looks one level down if the top holds train/, and takes val/ for testing before test/. */
static lk_status find_class_folders(image_import *import, const char *root) {
    path_list top = {0};
    lk_status status = list_folders(import, root, &top);
    const char *parents[2] = {0};
    for (size_t i = 0; i < top.count; i++) {
        const char *path = top.items[i];
        if (is_one_of(path, "train", "training") && !folder_holds_images(path, 0))
            parents[LK_TRAIN] = path;
        if (is_one_of(path, "val", "validation") || is_one_of(path, "valid", "") ||
            (is_one_of(path, "test", "testing") && !parents[LK_TEST]))
            parents[LK_TEST] = path;
    }
    if (!parents[LK_TRAIN]) {
        import->folders[LK_TRAIN] = top;
        return status;
    }
    for (size_t i = 0; i < top.count; i++) {
        const char *path = top.items[i];
        printf("%s: %s\n",
               path == parents[LK_TRAIN]  ? "training images"
               : path == parents[LK_TEST] ? "test images"
                                          : "left out",
               path);
    }
    for (lk_split split = LK_TRAIN; split <= LK_TEST && status == LK_OK && parents[split];
         split++) {
        status = list_folders(import, parents[split], &import->folders[split]);
        if (status == LK_OK && import->folders[split].count == 0)
            status = lk_fail(LK_BAD_INPUT, "%s has no folders of classes", parents[split]);
    }
    path_list_free(&top);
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
    dataset_layout layout = import_layout(import->job);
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
    if (job->inputs.count != 1)
        return lk_fail(LK_BAD_INPUT, "give one folder, which holds a folder for each class");
    if (job->image_size)
        LK_TRY(parse_size(job->image_size, &import->format));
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
    path_list_free(&import.folders[LK_TRAIN]);
    path_list_free(&import.folders[LK_TEST]);
    name_set_free(&import.classes);
    free(import.first_image);
    free(import.planes);
    return status;
}
