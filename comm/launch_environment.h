#ifndef LK_COMM_LAUNCH_ENVIRONMENT_H
#define LK_COMM_LAUNCH_ENVIRONMENT_H

typedef struct {
    int task;
    int tasks;            /* 1 without a launcher; 0 if only MPI can tell */
    const char *variable; /* the one that gave `task`; may be NULL if `tasks` is 1 */
} lk_launch_environment;

lk_launch_environment lk_read_launch_environment(void);

#endif
