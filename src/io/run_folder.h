/* Which checkpoint a run's folder stands for. Like h5.h, this uses only the public API. */
#ifndef LK_IO_RUN_FOLDER_H
#define LK_IO_RUN_FOLDER_H

#include "src/io/plain_file.h"

/* For a folder: its best.h5 if --patience ended the run, and otherwise its latest.h5. Any other
 * path is returned as it is. */
lk_path lk_run_model(const char *path);
/* The same where a folder may also be Hugging Face's, which is then returned as it is. */
lk_path lk_weights_path(const char *path);
/* Likewise, but a folder that is both stands for its run, which may have learnt since. */
lk_path lk_results_path(const char *path);

#endif
