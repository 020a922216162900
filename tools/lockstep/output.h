/* What stands between a slip in -o and a user's files. */
#ifndef LK_TOOLS_OUTPUT_H
#define LK_TOOLS_OUTPUT_H

#include "tools/lockstep/command.h"

typedef enum {
    OUTPUT_DATASET,
    OUTPUT_PREDICTIONS,
    OUTPUT_PREDICTION_TABLE,
    OUTPUT_WEIGHTS,
    OUTPUT_SAFETENSORS,
    OUTPUT_ONNX,
    OUTPUT_PICTURE,
} output_kind;

/* The attribute "source" of a NetCDF file of predictions. */
#define OUTPUT_NETCDF_SOURCE "lockstep predict"

/* For a list of command_option. */
#define OUTPUT_FORCE_OPTION(force)                                                                 \
    { "force", NULL, "replace a file that this command did not write", .on = &(force) }

/* Before the work begins. Refuses a place that cannot be written and a name that promises another
 * format; and without `force`, any file there but an empty one or an earlier output of that kind.
 */
lk_status command_check_output(const char *path, output_kind kind, bool force);
/* Refuses an output that is the file `input`, under any name. --force does not lift this. */
lk_status command_spare_input(const char *output, const char *input);
/* The same for all that a list of files, folders and shell patterns may take in. */
lk_status command_spare_inputs(const char *output, const char *list);

#endif
