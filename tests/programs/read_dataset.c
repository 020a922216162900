/* Reads a dataset as a trainer does, each rank its part of every batch.
 *
 * Usage: read_dataset PATH [NAME=VALUE]...
 * The names are those of lk_dataset_options, and epochs, batch, start and out. Rank 0 prints a JSON
 * object of facts. With out=PREFIX, the rows go to PREFIX.train.x, PREFIX.test.y and so on, raw:
 * those `ahead` steps on, and of the last fields that `unroll` adds. With times=N, the facts have
 * the channels, the axes, and the first N times of each row. */
#include "comm/comm.h"
#include "src/data/dataset.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

static char **arguments;

static const char *text_of(const char *name) {
    size_t length = strlen(name);
    for (char **argument = arguments; *argument; argument++)
        if (strncmp(*argument, name, length) == 0 && (*argument)[length] == '=')
            return *argument + length + 1;
    return NULL;
}

static double number_of(const char *name, double otherwise) {
    return text_of(name) ? strtod(text_of(name), NULL) : otherwise;
}

static lk_dataset_options options_for(const char *path) {
    return (lk_dataset_options){.size = sizeof(lk_dataset_options),
                                .path = path,
                                .x = text_of("x"),
                                .y = text_of("y"),
                                .holdout = number_of("holdout", 0),
                                .holdout_by_file = number_of("holdout_by_file", 0),
                                .sample_axis = (int)number_of("sample_axis", 0),
                                .targets = (lk_targets)number_of("targets", 0),
                                .classes = (int64_t)number_of("classes", 0),
                                .context = (int64_t)number_of("context", 0),
                                .standardize = number_of("standardize", 0),
                                .augment = number_of("augment", 0),
                                .no_shuffle = number_of("no_shuffle", 0),
                                .fill_missing = text_of("fill_missing"),
                                .mark_missing = number_of("mark_missing", 0),
                                .channel_axis = (int)number_of("channel_axis", 0),
                                .has_time_axis = text_of("time_axis") != NULL,
                                .time_axis = (int)number_of("time_axis", 0),
                                .time_stride = (int64_t)number_of("time_stride", 0),
                                .space_stride = (int64_t)number_of("space_stride", 0),
                                .window_stride = (int64_t)number_of("window_stride", 0),
                                .on_grid = number_of("on_grid", 0),
                                .join_files = number_of("join_files", 0),
                                .skip_gaps = number_of("skip_gaps", 0),
                                .holdout_last = number_of("holdout_last", 0),
                                .standardize_channels = number_of("standardize_channels", 0),
                                .ahead = (int64_t)number_of("ahead", 0),
                                .unroll = (int64_t)number_of("unroll", 0),
                                .input_fields = text_of("input_fields"),
                                .target_fields = text_of("target_fields"),
                                .schema = text_of("schema"),
                                .pack = number_of("pack", 0),
                                .least_crop = number_of("least_crop", 0),
                                .seed = (uint64_t)number_of("seed", 0),
                                .memory_budget = (int64_t)number_of("memory_budget", 0)};
}

static lk_status save(lk_split split, char name, const void *rows, size_t row_bytes, int64_t first,
                      int64_t count) {
    if (!text_of("out"))
        return LK_OK;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s.%s.%c", text_of("out"), split ? "test" : "train", name);
    int file = open(path, O_WRONLY | O_CREAT, 0644);
    size_t bytes = (size_t)count * row_bytes;
    bool written = pwrite(file, rows, bytes, first * (off_t)row_bytes) == (ssize_t)bytes;
    close(file);
    return written ? LK_OK : lk_fail(LK_FAILED, "cannot write %s", path);
}

static lk_status read_rows(lk_dataset *dataset, lk_split split, int64_t epoch, int64_t first,
                           int64_t count, void *x, void *y, float *weights) {
    if (!text_of("ahead") && !text_of("unroll"))
        return lk_dataset_read(dataset, split, epoch, first, count, x, y, weights);
    void *values[LK_MAX_NAMES] = {0};
    float *masks[LK_MAX_NAMES] = {0};
    int last = lk_dataset_describe(dataset)->field_count - 1;
    values[last - 1] = x;
    values[last] = y;
    masks[last] = weights;
    return lk_dataset_read_ahead(dataset, split, epoch, first, count,
                                 (int64_t)number_of("ahead", 0), values, masks);
}

static lk_status read_epoch(lk_comm *comm, lk_dataset *dataset, lk_split split, int64_t epoch) {
    const lk_dataset_info *info = lk_dataset_describe(dataset);
    int64_t batch = (int64_t)number_of("batch", 128), rows = info->rows[split];
    size_t x_bytes = (size_t)lk_shape_count(info->x_shape) * 4;
    size_t y_bytes = (size_t)lk_shape_count(info->y_shape) * 4;
    void *x = calloc((size_t)batch, x_bytes), *y = calloc((size_t)batch, y_bytes);
    float *weights = calloc((size_t)batch, y_bytes);
    lk_status status = LK_OK;
    int64_t skipped = (int64_t)number_of("start", 0);
    for (int64_t start = skipped, first, count; status == LK_OK && start < rows; start += batch) {
        lk_comm_split_rows(comm, lk_min64(batch, rows - start), &first, &count);
        int64_t at = epoch * (rows - skipped) + start - skipped + first;
        bool failed = read_rows(dataset, split, epoch, start + first, count, x, y, weights) ||
                      save(split, 'x', x, x_bytes, at, count) ||
                      save(split, 'y', y, y_bytes, at, count) ||
                      save(split, 'w', weights, y_bytes, at, count);
        status = lk_comm_agree(comm, failed ? lk_error_status() : LK_OK);
    }
    free(x);
    free(y);
    free(weights);
    return status;
}

static void print_numbers(const char *name, const double *values, lk_shape shape) {
    printf("\"%s\": [", name);
    for (int64_t i = 0; values && i < lk_shape_count(shape); i++)
        printf("%s%.17g", i ? ", " : "", values[i]);
    printf("], ");
}

static void print_facts(const lk_dataset *dataset) {
    const lk_dataset_info *info = &dataset->info;
    json_auto_t *lines = json_string(info->warning ? info->warning : "");
    char *warning = json_dumps(lines, JSON_ENCODE_ANY);
    print_numbers("x_mean", info->x_mean, info->x_shape);
    print_numbers("x_deviation", info->x_deviation, info->x_shape);
    print_numbers("y_mean", info->y_mean, info->y_shape);
    print_numbers("y_deviation", info->y_deviation, info->y_shape);
    printf("\"x_shape\": %s, \"y_shape\": %s, \"x_dtype\": \"%s\", \"y_dtype\": \"%s\", ",
           lk_shape_text(info->x_shape).text, lk_shape_text(info->y_shape).text,
           lk_dtype_name(info->x_dtype), lk_dtype_name(info->y_dtype));
    printf("\"rows\": [%" PRId64 ", %" PRId64 "], \"classes\": %" PRId64 ", \"masked\": %d, "
           "\"identity\": %" PRIu64 ", \"blocks\": %" PRId64 ", \"slots\": %" PRId64
           ", \"shared_bytes\": %zu, \"warning\": %s, \"schema\": %s, ",
           info->rows[LK_TRAIN], info->rows[LK_TEST], info->classes, info->masked, info->identity,
           dataset->blocks.count, dataset->blocks.slots, dataset->blocks.bytes, warning,
           info->schema ? info->schema : "null");
    free(warning);
}

static json_t *numbers_json(const double *values, int64_t count) {
    json_t *list = json_array();
    for (int64_t i = 0; values && i < count; i++)
        json_array_append_new(list, json_real(values[i]));
    return list;
}

static json_t *axis_json(const lk_axis_info *axis) {
    return axis ? json_pack("[s, s?, o]", axis->name, axis->units,
                            numbers_json(axis->values, axis->size))
                : json_null();
}

static void print_series(const lk_dataset *dataset, int64_t steps) {
    const lk_dataset_info *info = &dataset->info;
    json_t *channels = json_array(), *grid = json_array(), *windows = json_array();
    for (int64_t i = 0; i < info->fields[0]->channel_count; i++) {
        const lk_channel *c = &info->fields[0]->channels[i];
        json_array_append_new(
            channels,
            json_pack("{s:s, s:s?, s:i, s:i, s:i, s:b, s:o}", "variable", c->variable, "units",
                      c->units, "step", (int)c->step, "component", (int)c->component, "place",
                      (int)c->place, "static", c->is_static, "axis", axis_json(c->component_axis)));
    }
    for (int i = 0; i < info->grid_axes; i++)
        json_array_append_new(grid, axis_json(&info->grid[i]));
    lk_time_window window;
    double times[64];
    for (lk_split split = 0; split < LK_SPLITS; split++)
        for (int64_t i = 0; lk_dataset_window(dataset, split, i, &window, steps, times) == LK_OK;
             i++)
            json_array_append_new(windows,
                                  json_pack("[i, i, i, o]", (int)split, (int)window.trajectory,
                                            (int)window.step, numbers_json(times, steps)));
    json_auto_t *all = json_pack("{s:o, s:o, s:o, s:o}", "channels", channels, "grid", grid, "time",
                                 axis_json(&info->time), "windows", windows);
    json_dumpf(all, stdout, JSON_EMBED);
    printf(", ");
}

static double cpu_seconds(void) {
    return (double)clock() / CLOCKS_PER_SEC;
}

static lk_status run(lk_comm *comm, const char *path) {
    lk_dataset_options options = options_for(path);
    double began = cpu_seconds();
    lk_dataset *dataset = lk_dataset_open(comm, &options);
    if (!dataset)
        return lk_error_status();
    double opened = cpu_seconds();
    int64_t loads = lk_cache_loads(&dataset->cache), epochs = (int64_t)number_of("epochs", 1);
    lk_status status = LK_OK;
    for (int64_t epoch = 0; status == LK_OK && epoch < epochs; epoch++)
        status = read_epoch(comm, dataset, LK_TRAIN, epoch);
    double trained = cpu_seconds();
    loads = lk_cache_loads(&dataset->cache) - loads;
    if (status == LK_OK && epochs > 0)
        status = read_epoch(comm, dataset, LK_TEST, 0);
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    if (status == LK_OK && lk_comm_rank(comm) == 0) {
        putchar('{');
        print_facts(dataset);
        if (text_of("times"))
            print_series(dataset, lk_min64((int64_t)number_of("times", 0), 64));
        printf("\"loads\": %" PRId64 ", \"open_seconds\": %g, \"train_seconds\": %g, "
               "\"peak_kib\": %ld}\n",
               loads, opened - began, trained - opened, usage.ru_maxrss);
    }
    lk_dataset_close(dataset);
    return status;
}

int main(int argc, char **argv) {
    lk_comm *comm = lk_comm_world();
    if (!comm || argc < 2)
        return 1;
    arguments = argv + 2;
    lk_status status = run(comm, argv[1]);
    if (status != LK_OK && lk_comm_rank(comm) == 0)
        fprintf(stderr, "%s\n", lk_error());
    lk_comm_free(comm);
    return (int)status;
}
