/* The lockstep command: finds the subcommand, and turns its status into a message and exit code. */
#include "tools/lockstep/command.h"

#include <errno.h>
#include <hdf5.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const struct {
    const char *name;
    lk_status (*run)(int argc, char **argv);
    const char *summary;
} subcommands[] = {
    {"import", import_command, "make a dataset from tables, images, text, .npy or IDX files"},
    {"inspect", inspect_command, "describe and verify a dataset, a checkpoint or any HDF5 file"},
    {"plot", plot_command, "draw the learning curves of runs"},
    {"compare", compare_command, "tabulate runs: the flags that differ, and the best results"},
    {"predict", predict_command, "run a trained model on new data"},
    {"evaluate", evaluate_command, "measure a trained model on data with targets"},
    {"generate", generate_command, "continue a text, or answer, with a language model"},
    {"export", export_command, "write a model's weights for other frameworks"},
    {"diff", diff_command, "compare two checkpoints"},
    {"doctor", doctor_command, "check the ranks, devices and network of a launch"},
};

static lk_comm *world;
static bool launched; /* command_world was called, even if it failed */
static const char *volatile unfinished_file;

lk_comm *command_world(void) {
    launched = true;
    if (!world)
        world = lk_comm_world();
    return world;
}

bool command_is_first_rank(void) {
    return !launched || lk_comm_rank(world) == 0;
}

static void remove_unfinished_file(void) {
    const char *path = unfinished_file;
    if (path)
        unlink(path);
}

static void end_by_signal(int number) {
    remove_unfinished_file();
    signal(number, SIG_DFL);
    raise(number);
}

void command_remove_on_exit(const char *path) {
    unfinished_file = path;
    const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};
    for (size_t i = 0; i < LK_LENGTH(signals); i++)
        if (signal(signals[i], end_by_signal) == SIG_IGN)
            signal(signals[i], SIG_IGN); /* as under nohup */
}

void command_exit(lk_status status) {
    remove_unfinished_file();
    if ((fflush(stdout) != 0 || ferror(stdout)) && status == LK_OK)
        status = lk_fail(LK_FAILED, "cannot write to standard output: %s", strerror(errno));
    if (world)
        status = lk_comm_agree(world, status);
    if (status != LK_OK && *lk_error() && command_is_first_rank())
        fprintf(stderr, "lockstep: %s\n", lk_error());
    if (world)
        lk_comm_free(world);
    exit(status == LK_OK ? 0 : status == LK_BAD_INPUT ? 2 : 1);
}

static void print_help(FILE *stream) {
    fputs("Usage: lockstep COMMAND [ARGUMENTS]\n\n", stream);
    for (size_t i = 0; i < LK_LENGTH(subcommands); i++)
        fprintf(stream, "  %-9s %s\n", subcommands[i].name, subcommands[i].summary);
    fputs("\n'lockstep COMMAND --help' says more; 'lockstep --version' gives the version.\n",
          stream);
}

static lk_status run(int argc, char **argv) {
    if (argc == 0) {
        print_help(stderr);
        return LK_BAD_INPUT;
    }
    if (!strcmp(argv[0], "--help") || !strcmp(argv[0], "-h") || !strcmp(argv[0], "help")) {
        print_help(stdout);
        return LK_OK;
    }
    if (!strcmp(argv[0], "--version")) {
        printf("lockstep %s\n", lk_version());
        return LK_OK;
    }
    for (size_t i = 0; i < LK_LENGTH(subcommands); i++)
        if (!strcmp(argv[0], subcommands[i].name))
            return subcommands[i].run(argc, argv);
    return lk_fail(LK_BAD_INPUT, "there is no command '%s'; 'lockstep --help' lists them",
                   command_printable(argv[0]).text);
}

int main(int argc, char **argv) {
    /* After a failed write, HDF5's own clean-up at exit crashes. */
    H5dont_atexit();
    /* A file size limit is then an error like a full disk. */
    signal(SIGXFSZ, SIG_IGN);
    command_exit(run(argc - 1, argv + 1));
}
