/* Reads the metrics.jsonl of a run, finished or not. */
#ifndef LK_TOOLS_RUN_LOG_H
#define LK_TOOLS_RUN_LOG_H

#include "src/io/plain_file.h"
#include "tools/lockstep/command.h"

#include <jansson.h>

typedef enum { RUN_TRAIN, RUN_VALIDATION, RUN_TEST, RUN_SPLITS } run_split;
extern const char *const run_split_names[RUN_SPLITS];

/* `run` is a run's folder, or the file itself. */
lk_path run_log_path(const char *run);

/* Gets each line's object, in which every number is a real. The place is added to its error. */
typedef lk_status run_log_visitor(void *context, run_split split, json_t *line);
lk_status run_log_read(const char *path, run_log_visitor *visit, void *context);

/* Whether a member of a line is a loss or a metric, and not a count, a time or a rate. */
bool run_log_is_result(const char *key, const json_t *value);

#endif
