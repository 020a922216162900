/* What the subcommands of `lockstep` share. A subcommand gets its own name as argv[0]. If it
 * fails, main prints lk_error(), unless that is empty, and exits with 2 for LK_BAD_INPUT and 1
 * otherwise. */
#ifndef LK_TOOLS_COMMAND_H
#define LK_TOOLS_COMMAND_H

#include "lockstep/lockstep.h"
#include "src/core/error.h" /* for its macros; its functions stay inside the library */

lk_status import_command(int argc, char **argv);
lk_status inspect_command(int argc, char **argv);
lk_status plot_command(int argc, char **argv);
lk_status plot_fields_command(int argc, char **argv);
lk_status compare_command(int argc, char **argv);
lk_status doctor_command(int argc, char **argv);
lk_status predict_command(int argc, char **argv);
lk_status evaluate_command(int argc, char **argv);
lk_status generate_command(int argc, char **argv);
lk_status export_command(int argc, char **argv);
lk_status diff_command(int argc, char **argv);

/* The first call of a subcommand that runs on all ranks; NULL on failure. From then on --help is
 * printed by rank 0 alone. When the subcommand returns, main makes the ranks agree on a status,
 * prints the error once and frees the communicator. A failure that only some ranks may meet needs
 * lk_comm_agree only if more collective calls follow it. */
lk_comm *command_world(void);
/* Ends the process as if the subcommand had returned `status`. */
_Noreturn void command_exit(lk_status status);
/* False on the ranks of command_world() other than 0. */
bool command_is_first_rank(void);

/* A flag. Set one of the four pointers; what it points to is left alone if the flag is absent. */
typedef struct {
    const char *name;  /* without dashes. "output" is also -o */
    const char *value; /* the value's name in --help, such as "FILE"; NULL for `on` */
    const char *help;  /* may hold line breaks */
    bool *on;
    const char **text;
    int64_t *integer;
    double *number;
    double low, high; /* the range of `integer` or `number`, inclusive; both 0 for any */
    bool required;
} command_option;

typedef struct {
    const char *usage;             /* "INPUT... -o OUT.h5 [flags]" */
    const char *about;             /* a paragraph for --help */
    const command_option *options; /* ends with {0}; may be NULL */
    int min_operands, max_operands;
} command_syntax;

typedef struct {
    int count;
    char **items;
} command_operands;

/* Flags and operands may come in any order. For --help, prints it and does not return. */
lk_status command_parse(const command_syntax *syntax, int argc, char **argv,
                        command_operands *operands);

/* Says which weights lk_predictor_load takes from `model`, unless that is plain. */
void command_announce_model(const char *model);

/* Removes `path` if a signal or command_exit ends the process; NULL once it is safe. */
void command_remove_on_exit(const char *path);

/* These never return NULL: without memory the command ends, with a message. */
void *command_allocate(size_t count, size_t size); /* zeroed */
void *command_resize(void *memory, size_t count, size_t size);
char *command_format(const char *format, ...) LK_PRINTF(1);

/* Users' text made fit for one line of a terminal: control characters become '?', and long text
 * is cut. */
lk_text command_printable(const char *text);

/* On standard error: a bar on a terminal, otherwise a line every ten seconds. Short jobs show
 * nothing. Updates are cheap enough to make for every row. */
typedef struct {
    const char *label;
    int64_t total;
    double began, next_report;
    bool drawn;
} command_progress;

command_progress command_progress_begin(const char *label, int64_t total);
void command_progress_update(command_progress *progress, int64_t done);
void command_progress_end(command_progress *progress);

#endif
