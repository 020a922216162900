/* Memory and text helpers for the subcommands. */
#include "src/io/h5.h"
#include "src/io/run_folder.h"
#include "src/train/flags.h"
#include "tools/lockstep/command.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *or_exit(void *memory) {
    if (!memory)
        command_exit(lk_fail(LK_OUT_OF_MEMORY, "out of memory"));
    return memory;
}

void *command_allocate(size_t count, size_t size) {
    return or_exit(calloc(count ? count : 1, size ? size : 1));
}

void *command_resize(void *memory, size_t count, size_t size) {
    return or_exit(reallocarray(memory, count ? count : 1, size ? size : 1));
}

char *command_format(const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return or_exit(length < 0 ? NULL : text);
}

lk_text command_printable(const char *text) {
    return lk_flag_shown(text);
}

void command_announce_model(const char *model) {
    if (!command_is_first_rank())
        return;
    LK_H5_QUIET;
    lk_path path = lk_run_model(model);
    LK_H5_SCOPED file = lk_h5_open(path.text);
    int64_t step;
    bool averaged = file >= 0 && lk_h5_exists(file, "ema");
    if ((averaged || strcmp(path.text, model) != 0) && lk_h5_get_integer(file, "step", &step))
        fprintf(stderr, "lockstep: using %s%s, of step %lld\n",
                averaged ? "the moving average in " : "", path.text, (long long)step);
}

/* For the library's files that the command compiles; the library does not export its own. */
void *lk_allocate(size_t count, size_t size) {
    return command_allocate(count, size);
}
