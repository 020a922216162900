/* `lockstep import`: reads the flags, finds out what the inputs are, and calls their importer. */
#include "tools/lockstep/import.h"

#include "tools/lockstep/array_file.h"

#include <limits.h>
#include <string.h>

dataset_layout import_layout(const import_job *job) {
    return (dataset_layout){
        .path = job->output, .holdout = job->holdout, .seed = (uint64_t)job->seed};
}

static lk_status add_folder(import_job *job, const char *folder) {
    path_list entries = {0};
    lk_status status = path_list_add_folder(&entries, folder);
    for (size_t i = 0; i < entries.count && status == LK_OK; i++) {
        uint8_t start[8];
        size_t length = 0;
        if (!path_is_folder(entries.items[i]))
            status = input_peek(entries.items[i], start, sizeof start, &length);
        if (status == LK_OK && array_file_recognize(start, length))
            path_list_add(&job->inputs, command_format("%s", entries.items[i]));
    }
    path_list_free(&entries);
    job->from_folder = true;
    if (status == LK_OK && job->inputs.count == 0)
        return lk_fail(LK_BAD_INPUT, "%s holds no IDX files", folder);
    return status;
}

static lk_status run(import_job *job, command_operands inputs) {
    for (int i = 0; i < inputs.count; i++) {
        if (path_is_folder(inputs.items[i]))
            LK_TRY(add_folder(job, inputs.items[i]));
        else
            path_list_add(&job->inputs, command_format("%s", inputs.items[i]));
    }
    for (size_t i = 0; i < job->inputs.count; i++)
        LK_TRY(command_spare_input(job->output, job->inputs.items[i]));
    return import_arrays(job);
}

lk_status import_command(int argc, char **argv) {
    import_job job = {0};
    const command_option options[] = {
        {"output", "FILE", "the dataset to write", .text = &job.output, .required = true},
        {"holdout", "F", "the share of the rows that go to /test (0)", .number = &job.holdout,
         .high = 0.999},
        {"seed", "N", "chooses those rows (0)", .integer = &job.seed},
        {0}};
    const command_syntax syntax = {"INPUT... -o OUT.h5 [FLAGS]", "Makes an HDF5 dataset.", options,
                                   1, INT_MAX};
    command_operands inputs;
    LK_TRY(command_parse(&syntax, argc, argv, &inputs));
    lk_status status = run(&job, inputs);
    path_list_free(&job.inputs);
    return status;
}
