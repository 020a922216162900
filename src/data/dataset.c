/* Opening and closing a dataset. */
#include "src/data/dataset.h"

#include "comm/comm.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* Not a share of the machine's memory: the order of streamed rows depends on it, and a run must be
 * able to continue on another machine. */
#define DEFAULT_BUDGET (INT64_C(4) << 30)

/* The first of the flags for series that is given; or NULL. */
static const char *series_flag(const lk_dataset_options *options) {
    return options->has_time_axis                                      ? "--time-axis"
           : options->time_stride > 1                                  ? "--time-stride"
           : options->space_stride > 1                                 ? "--space-stride"
           : options->window_stride > 1                                ? "--window-stride"
           : options->join_files                                       ? "--join-files"
           : options->skip_gaps                                        ? "--skip-gaps"
           : options->standardize_channels                             ? "--standardize-channels"
           : options->on_grid || options->ahead || options->unroll > 1 ? "a grid or a rollout"
                                                                       : NULL;
}

static const char *augmenting_flag(const lk_dataset_options *options) {
    return options->augment ? "--augment" : options->least_crop > 0 ? "--resized-crops" : NULL;
}

static lk_status check_series_options(const lk_dataset_options *options) {
    const int64_t counts[] = {options->time_stride, options->space_stride, options->window_stride,
                              options->ahead, options->unroll};
    for (size_t i = 0; i < LK_LENGTH(counts); i++)
        if (counts[i] < 0 || counts[i] > LK_MAX_STRIDE)
            return lk_fail(LK_BAD_INPUT,
                           "a stride or a number of steps is at most %d, not %" PRId64,
                           LK_MAX_STRIDE, counts[i]);
    if (options->context > 0 && series_flag(options))
        return lk_fail(LK_BAD_INPUT, "%s has no meaning for text; leave it out",
                       series_flag(options));
    if (options->holdout_last && options->holdout == 0)
        return lk_fail(LK_BAD_INPUT, "--holdout-last needs --holdout, the share of each series");
    const char *both =
        options->standardize && options->standardize_channels
            ? "--standardize and --standardize-channels"
        : options->holdout_by_file && options->holdout_last ? "--holdout-by-file and --holdout-last"
        : options->holdout_by_file && options->join_files   ? "--holdout-by-file and --join-files"
                                                            : NULL;
    if (augmenting_flag(options) && (options->on_grid || options->unroll > 1))
        return lk_fail(LK_BAD_INPUT,
                       "%s moves only the inputs, so it does not work with targets on a grid",
                       augmenting_flag(options));
    return both ? lk_fail(LK_BAD_INPUT, "%s do not go together", both) : LK_OK;
}

static lk_status check_options(const lk_dataset_options *options) {
    if (!options->path)
        return lk_fail(LK_BAD_INPUT, "lk_dataset_open: no path is given");
    if (!(options->holdout >= 0 && options->holdout < 1))
        return lk_fail(LK_BAD_INPUT, "--holdout is a share from 0 to below 1, not %g",
                       options->holdout);
    if (options->holdout_by_file && options->holdout == 0)
        return lk_fail(LK_BAD_INPUT, "--holdout-by-file needs --holdout, the share of the files");
    if (options->holdout > 0 && options->test_path)
        return lk_fail(LK_BAD_INPUT,
                       "--holdout and --test-data both give test rows; leave one out");
    if (options->context < 0 || options->context > LK_MAX_ROW_VALUES)
        return lk_fail(LK_BAD_INPUT, "a context of %" PRId64 " tokens is not from 1 to %d",
                       options->context, LK_MAX_ROW_VALUES);
    if (!(options->least_crop >= 0 && options->least_crop <= 1))
        return lk_fail(LK_BAD_INPUT, "--resized-crops is a share up to 1, not %g",
                       options->least_crop);
    if (options->classes < 0 || options->memory_budget < 0 ||
        (unsigned)options->targets > LK_TARGETS_NONE)
        return lk_fail(LK_BAD_INPUT,
                       "lk_dataset_open: classes, memory_budget or targets is out of range");
    return check_series_options(options);
}

/* What each rank does alone. */
static lk_status plan(lk_dataset *dataset, const lk_dataset_options *given) {
    lk_dataset_options *options = &dataset->options;
    lk_dataset_info *info = &dataset->info;
    LK_TRY(lk_read_options("lk_dataset_open", options, sizeof *options, given));
    LK_TRY(check_options(options));
    LK_TRY(lk_catalog_build(&dataset->catalog, options, info));
    const char *flag = augmenting_flag(options);
    if (flag) {
        LK_TRY(lk_augment_check(info, flag));
        if (dataset->catalog.named->may_have_gaps)
            return lk_fail(LK_BAD_INPUT, "%s would move %s but not its mask", flag,
                           info->fields[0]->name);
        if (!(dataset->image = lk_allocate((size_t)lk_shape_count(info->x_shape), sizeof(float))))
            return lk_error_status();
    }
    LK_TRY(lk_blocks_plan(&dataset->blocks, &dataset->catalog,
                          options->memory_budget ? options->memory_budget : DEFAULT_BUDGET));
    return LK_OK;
}

/* A hash of where the blocks start. */
static uint64_t hash_blocks(const lk_blocks *blocks) {
    uint64_t hash = (uint64_t)blocks->slots;
    for (int64_t i = 0; i < blocks->count; i++)
        hash = lk_scramble(hash + (uint64_t)blocks->block[i].rows);
    return hash;
}

static lk_status compare_ranks(const lk_dataset *dataset) {
    const lk_dataset_info *info = &dataset->info;
    const lk_dataset_options *options = &dataset->options;
    char text[800];
    snprintf(text, sizeof text,
             "%" PRId64 " training and %" PRId64 " test rows\n%" PRId64
             " validation rows\nx of %s and y of %s\nseed %" PRIu64
             ", shuffle %d, standardize %d, targets %d\n%zu bytes in blocks %" PRIx64,
             info->rows[LK_TRAIN], info->rows[LK_TEST], info->validation_rows,
             lk_shape_text(info->x_shape).text, lk_shape_text(info->y_shape).text, options->seed,
             !options->no_shuffle, options->standardize + 2 * options->standardize_channels,
             (int)info->targets, dataset->blocks.bytes, hash_blocks(&dataset->blocks));
    return lk_comm_same(dataset->comm, "the dataset", text);
}

/* Loads the blocks that other nodes scanned. The node's ranks start at different ones. */
static lk_status load_rest(lk_dataset *dataset) {
    const lk_blocks *blocks = &dataset->blocks;
    int64_t start =
        blocks->count * lk_comm_local_rank(dataset->comm) / lk_comm_local_size(dataset->comm);
    for (int64_t i = 0; i < blocks->count; i++) {
        LK_TRY(lk_cache_fetch(&dataset->cache, &dataset->reader,
                              &blocks->block[(start + i) % blocks->count]));
        lk_comm_heartbeat(dataset->comm);
    }
    lk_block_reader_close(&dataset->reader, blocks);
    return LK_OK;
}

static void add_order_to_identity(lk_dataset *dataset) {
    const lk_dataset_options *options = &dataset->options;
    bool shuffled = !options->no_shuffle;
    uint64_t words[] = {shuffled, shuffled ? options->seed : 0,
                        shuffled && dataset->blocks.slots ? hash_blocks(&dataset->blocks) : 0};
    for (size_t i = 0; i < LK_LENGTH(words); i++)
        dataset->info.identity = lk_scramble(dataset->info.identity + words[i]);
}

static lk_status load(lk_dataset *dataset) {
    LK_TRY(compare_ranks(dataset));
    LK_TRY(lk_cache_open(&dataset->cache, dataset->comm, &dataset->blocks));
    LK_TRY(dataset->options.skip_gaps ? lk_dataset_skip_gaps(dataset) : LK_OK);
    LK_TRY(lk_dataset_scan(dataset));
    dataset->info.schema = dataset->catalog.schema;
    dataset->info.warning =
        dataset->catalog.warnings.text[0] ? dataset->catalog.warnings.text : NULL;
    add_order_to_identity(dataset);
    lk_status status = dataset->blocks.slots
                           ? lk_stream_open(&dataset->stream, &dataset->cache,
                                            &dataset->catalog.holdout, dataset->options.seed)
                           : load_rest(dataset);
    LK_TRY(lk_comm_agree(dataset->comm, status));
    return lk_dataset_compare_nodes(dataset);
}

lk_dataset *lk_dataset_open(lk_comm *comm, const lk_dataset_options *options) {
    if (!comm)
        return lk_null_argument(), NULL;
    lk_dataset *dataset = lk_allocate(1, sizeof *dataset);
    if (dataset) {
        dataset->comm = comm;
        dataset->options = LK_DATASET_OPTIONS;
    }
    if (lk_comm_agree(comm, dataset ? plan(dataset, options) : LK_OUT_OF_MEMORY) == LK_OK &&
        load(dataset) == LK_OK)
        return dataset;
    lk_dataset_close(dataset);
    return NULL;
}

void lk_dataset_close(lk_dataset *dataset) {
    if (!dataset)
        return;
    lk_stream_close(&dataset->stream);
    lk_block_reader_close(&dataset->reader, &dataset->blocks);
    lk_cache_close(&dataset->cache);
    lk_blocks_free(&dataset->blocks);
    lk_catalog_free(&dataset->catalog);
    free(dataset->image);
    free(dataset);
}

const lk_dataset_info *lk_dataset_describe(const lk_dataset *dataset) {
    return dataset ? &dataset->info : (lk_null_argument(), NULL);
}
