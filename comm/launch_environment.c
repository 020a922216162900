/* Tells from the environment whether a launcher started this process, and as one of how many. */
#include "comm/launch_environment.h"

#include "src/core/error.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int number_in(const char *variable, int otherwise) {
    const char *text = variable ? getenv(variable) : NULL;
    return text && *text ? (int)strtol(text, NULL, 10) : otherwise;
}

/* The first line of /proc/PROCESS/NAME, or "". */
static lk_text line_about(long process, const char *name) {
    lk_text line;
    snprintf(line.text, sizeof line.text, "/proc/%ld/%s", process, name);
    FILE *file = fopen(line.text, "re");
    if (!file || !fgets(line.text, sizeof line.text, file))
        line.text[0] = '\0';
    if (file)
        fclose(file);
    return line;
}

/* Its parent calls itself "slurmstepd: [JOB.batch]". */
static bool is_batch_script(long process) {
    lk_text status = line_about(process, "stat"); /* PID (NAME) STATE PARENT ... */
    const char *name_end = strrchr(status.text, ')');
    return name_end && strlen(name_end) > 4 &&
           strstr(line_about(strtol(name_end + 4, NULL, 10), "cmdline").text, ".batch]");
}

static bool reads_terminal(long process) {
    char path[64], target[16] = "";
    snprintf(path, sizeof path, "/proc/%ld/fd/0", process);
    return readlink(path, target, sizeof target - 1) > 0 && strncmp(target, "/dev/pts/", 9) == 0;
}

/* A step's variables are passed on to every command typed into the shell of srun --pty, to steps
 * started from there, and to jobs submitted from any step. Only the task itself tells them apart.
 */
static bool is_run_by_hand(void) {
    long task = number_in("SLURM_TASK_PID", 0);
    if (is_batch_script(task))
        return true;
    return getenv("SLURM_PTY_PORT") && task != getpid() && reads_terminal(task ? task : getpid());
}

/* SLURM_NTASKS is of no use: a plain process inside an allocation has it too. */
static lk_launch_environment from_slurm(void) {
    int tasks = number_in("SLURM_STEP_NUM_TASKS", 1);
    if (tasks == 1 || is_run_by_hand())
        return (lk_launch_environment){.tasks = 1};
    return (lk_launch_environment){number_in("SLURM_PROCID", 0), tasks, "SLURM_PROCID"};
}

lk_launch_environment lk_read_launch_environment(void) {
    /* Slurm comes last, because under another launcher its numbers are those of that one's helpers.
     */
    static const struct {
        const char *task, *tasks;
    } launchers[] = {
        {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
        {"PMI_RANK", "PMI_SIZE"}, /* MPICH, Intel MPI, Flux, srun --mpi=pmi2 */
        {"MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"},
        {"PMI_ID", NULL},      /* mpiexec -pmi-port */
        {"PALS_RANKID", NULL}, /* Cray's mpiexec */
        {"ALPS_APP_PE", NULL}, /* and its aprun */
    };
    if (number_in("SLURM_TASK_PID", 0) == getpid() && getenv("SLURM_STEP_NUM_TASKS"))
        return from_slurm(); /* any other launcher's variables are left over */
    for (size_t i = 0; i < LK_LENGTH(launchers); i++)
        if (number_in(launchers[i].task, -1) >= 0)
            return (lk_launch_environment){number_in(launchers[i].task, 0),
                                           number_in(launchers[i].tasks, 0), launchers[i].task};
    const char *space = getenv("PMIX_NAMESPACE");
    bool slurms = space ? strncmp(space, "slurm", 5) == 0 : getenv("SLURM_STEP_NUM_TASKS") != NULL;
    if (getenv("PMIX_RANK") && !slurms)
        return (lk_launch_environment){number_in("PMIX_RANK", 0), 0, "PMIX_RANK"};
    return from_slurm();
}
