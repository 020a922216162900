/* `lockstep inspect`: lists a data file, reads all of it, and applies the checks of its kind. */
#include "src/data/array_storage.h"
#include "src/io/checkpoint_file.h"
#include "src/io/plain_file.h"
#include "tools/lockstep/h5_describe.h"
#include "tools/lockstep/input.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_DEPTH = 64, NAME_WIDTH = 24 };

typedef struct {
    const char *path;
    lk_source source;
    bool quick;
    int64_t arrays, parameters, checksums;
    int64_t faults;
    char *first_fault;
} inspection;

/* Takes the cause from lk_error(). */
static void note_fault(inspection *in, const char *name) {
    printf("    FAULT: %s\n", lk_error());
    if (in->faults++ == 0)
        in->first_fault = command_format("/%s: %s", command_printable(name).text, lk_error());
}

static void print_contents(const char *name, const h5_contents *contents) {
    if (contents->mostly_unwritten)
        printf(", not read: most or all of it was never written");
    if (contents->finite == 1)
        printf(", %.9g", contents->lowest);
    if (contents->finite > 1)
        printf(", from %.6g to %.6g, mean %.6Lg", contents->lowest, contents->highest,
               contents->sum / contents->finite);
    if (contents->not_finite)
        printf(", %" PRId64 " NaN or infinite", contents->not_finite);
    putchar('\n');

    int64_t counted = 0;
    for (int value = 0; value < H5_COUNTED_VALUES; value++)
        counted += contents->occurrences[value];
    if (counted == 0 || counted < contents->finite || !path_has_word(name, "y label labels"))
        return;
    printf("    rows of each class:");
    for (int value = 0; value <= contents->highest; value++)
        printf(" %" PRId64, contents->occurrences[value]);
    putchar('\n');
}

static lk_status inspect_array(inspection *in, hid_t dataset, const char *name) {
    char *other = in->source.foreign ? lk_h5_get_text(dataset, LK_CONTENTS_ATTRIBUTE) : NULL;
    if (other) {
        printf("/%-*s %s, not read\n", NAME_WIDTH, command_printable(name).text, other);
        free(other);
        return LK_OK;
    }
    LK_H5_SCOPED type = H5Dget_type(dataset);
    LK_H5_SCOPED creation = H5Dget_create_plist(dataset);
    lk_shape shape;
    h5_contents contents = {0};
    lk_hole hole = {0};
    lk_status status = lk_h5_shape(dataset, &shape);
    lk_text shape_text = status == LK_OK ? lk_shape_text(shape) : (lk_text){""};
    bool has_storage = H5Pget_layout(creation) == H5D_VIRTUAL || H5Dget_storage_size(dataset) > 0;
    if (status == LK_OK && has_storage)
        status = lk_array_check_storage(dataset, (int64_t[LK_MAX_AXES]){0}, &hole);
    if (status == LK_OK && !in->quick)
        status = h5_scan(&in->source, dataset, shape, &contents);
    printf("/%-*s %s %s%s", NAME_WIDTH, command_printable(name).text, h5_type_text(type).text,
           shape_text.text, h5_storage_text(dataset).text);
    print_contents(name, &contents);
    if (hole.text[0])
        printf("    %s\n", hole.text);
    in->arrays++;
    in->checksums += contents.has_checksum;
    if (status == LK_OK && strncmp(name, "model/", 6) == 0)
        in->parameters += lk_shape_count(shape);
    return status;
}

static void print_link(hid_t root, const char *name, const H5L_info_t *link) {
    char *value = command_allocate(link->u.val_size + 1, 1);
    const char *file = "", *target = value;
    H5Lget_val(root, name, value, link->u.val_size, H5P_DEFAULT);
    if (link->type == H5L_TYPE_EXTERNAL)
        H5Lunpack_elink_val(value, link->u.val_size, &(unsigned){0}, &file, &target);
    printf("/%-*s link to %s%s%s%s\n", NAME_WIDTH, command_printable(name).text,
           command_printable(target).text, *file ? " in " : "", command_printable(file).text,
           H5Oexists_by_name(root, name, H5P_DEFAULT) > 0 ? "" : ", which is missing");
    free(value);
}

static herr_t stop_at_first(hid_t object, const char *name, const H5A_info_t *info, void *unused) {
    (void)object, (void)name, (void)info, (void)unused;
    return 1;
}

static void inspect_object(inspection *in, hid_t root, const char *name) {
    LK_H5_SCOPED object = H5Oopen(root, name, H5P_DEFAULT);
    if (object < 0) {
        lk_h5_fail(LK_BAD_INPUT, "it cannot be opened");
        printf("/%s\n", command_printable(name).text);
        note_fault(in, name);
        return;
    }
    if (H5Iget_type(object) == H5I_DATASET) {
        if (inspect_array(in, object, name) != LK_OK)
            note_fault(in, name);
    } else if (H5Aiterate2(object, H5_INDEX_NAME, H5_ITER_NATIVE, NULL, stop_at_first, NULL)) {
        printf("/%s/\n", command_printable(name).text);
    }
    if (h5_print_attributes(object) != LK_OK)
        note_fault(in, name);
}

static herr_t visit(hid_t root, const char *name, const H5L_info_t *link, void *context) {
    int depth = 0;
    for (const char *c = name; *c; c++)
        depth += *c == '/';
    if (depth >= MAX_DEPTH)
        return 1;
    /* A checkpoint's frozen weights are as much its own as the others. */
    bool frozen = link->type == H5L_TYPE_EXTERNAL && lk_checkpoint_frozen(root).text[0] &&
                  H5Oexists_by_name(root, name, H5P_DEFAULT) > 0;
    if (link->type == H5L_TYPE_HARD || frozen)
        inspect_object(context, root, name);
    else
        print_link(root, name, link);
    return 0;
}

static lk_status list_file(inspection *in, hid_t file) {
    printf("%s: %" PRId64 " bytes\n", in->path, input_size(in->path));
    if (h5_print_attributes(file) != LK_OK)
        note_fault(in, "");
    herr_t result = H5Lvisit(file, H5_INDEX_NAME, H5_ITER_INC, visit, in);
    if (result < 0)
        return lk_h5_fail(LK_BAD_INPUT, "%s is damaged", in->path);
    if (result > 0)
        return lk_fail(LK_BAD_INPUT, "%s nests groups deeper than the limit of %d", in->path,
                       MAX_DEPTH);
    if (in->faults)
        return lk_fail(LK_BAD_INPUT, "%s: %s%s", in->path, in->first_fault,
                       in->faults > 1 ? "; more faults are listed above" : "");
    return LK_OK;
}

static lk_status verify_checkpoint(const inspection *in, hid_t file) {
    LK_TRY(lk_checkpoint_verify(in->path));
    int64_t step;
    if (lk_h5_get_integer(file, "step", &step))
        printf("a checkpoint of step %" PRId64 " with %" PRId64 " values in its model", step,
               in->parameters);
    else
        printf("%" PRId64 " frozen weights, which a run's checkpoints link to", in->parameters);
    puts("; it matches its checksum");
    return LK_OK;
}

/* By opening it as a trainer does. */
static lk_status verify_dataset(const inspection *in, hid_t file) {
    bool text = lk_h5_exists(file, "train/tokens");
    lk_dataset_options options = LK_DATASET_OPTIONS;
    options.path = in->path;
    options.pack = text && lk_h5_exists(file, "train/marks");
    options.context = options.pack ? 1 << 17 : text; /* examples must fit */
    options.memory_budget = 64 << 20;
    options.targets = text || lk_h5_exists(file, "train/y") ? LK_TARGETS_AUTO : LK_TARGETS_NONE;
    lk_comm *comm = lk_comm_self();
    lk_dataset *dataset = lk_dataset_open(comm, &options);
    lk_status status = dataset ? LK_OK : lk_error_status();
    if (dataset) {
        const lk_dataset_info *info = lk_dataset_describe(dataset);
        if (info->warning)
            puts(info->warning);
        if (text)
            printf("a dataset of text, with a vocabulary of %" PRId64, info->classes);
        else
            printf("a dataset of %" PRId64 " training and %" PRId64 " test rows",
                   info->rows[LK_TRAIN], info->rows[LK_TEST]);
        if (!text && info->validation_rows)
            printf(", and %" PRId64 " for validation", info->validation_rows);
        if (!text && info->classes)
            printf(" in %" PRId64 " classes", info->classes);
        printf("; it is fit for %s%s\n",
               info->targets == LK_TARGETS_NONE ? "prediction" : "training",
               in->checksums ? " and matches its checksums" : "");
        lk_dataset_close(dataset);
    }
    lk_comm_free(comm);
    return status;
}

static bool is_checkpoint(hid_t file) {
    int signs = (H5Aexists(file, "format_version") > 0) + (H5Aexists(file, "checksum") > 0) +
                (H5Aexists(file, "step") > 0) + lk_h5_exists(file, "model");
    return signs >= 3;
}

static lk_status inspect_onnx(const inspection *in) {
    LK_TRY(lk_use_device(lk_cpu()));
    lk_onnx *graph = lk_onnx_load(in->path, NULL);
    if (!graph)
        return lk_error_status();
    lk_onnx_print(graph, stdout);
    if (lk_onnx_describe(graph)->warning)
        printf("for training: %s\n", lk_onnx_describe(graph)->warning);
    lk_onnx_free(graph);
    return LK_OK;
}

static lk_status inspect_file(inspection *in) {
    LK_H5_QUIET;
    LK_TRY(input_peek(in->path, &(char){0}, 1, &(size_t){0})); /* names a folder or pipe as such */
    LK_TRY(lk_source_open(&in->source, in->path));
    hid_t file = in->source.file;
    LK_TRY(list_file(in, file));
    if (in->quick)
        puts("the values were not read, so nothing is verified");
    else if (is_checkpoint(file))
        return verify_checkpoint(in, file);
    else if (lk_h5_exists(file, "train/x") || lk_h5_exists(file, "train/tokens"))
        return verify_dataset(in, file);
    else
        printf("%s file with %" PRId64 " arrays and no faults; to train on it, name some with "
               "--x and --y\n",
               in->source.foreign ? "a" : "an HDF5", in->arrays);
    return LK_OK;
}

lk_status inspect_command(int argc, char **argv) {
    inspection in = {0};
    const command_option options[] = {
        {"quick", NULL, "list the file without reading its values", .on = &in.quick}, {0}};
    const command_syntax syntax = {
        "FILE [--quick]",
        "Lists a dataset, a checkpoint, an ONNX model or any HDF5, NetCDF, MATLAB or .npz file,\n"
        "and reads all of it. The exit status is 2 if it is damaged, or if a trainer would refuse "
        "it.",
        options, 1, 1};
    command_operands files;
    LK_TRY(command_parse(&syntax, argc, argv, &files));
    in.path = files.items[0];
    if (lk_ends_with(in.path, ".onnx"))
        return inspect_onnx(&in);
    lk_status status = inspect_file(&in);
    lk_source_close(&in.source);
    free(in.first_fault);
    return status;
}
