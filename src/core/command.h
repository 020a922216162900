/* Inside a program, for program.c and fuse.c. */
#ifndef LK_CORE_COMMAND_H
#define LK_CORE_COMMAND_H

#include "src/core/program.h"

typedef enum { KERNEL, HOST_CALL, MARK } command_kind;

/* One allocation, with its arrays behind it. */
typedef struct lk_command {
    command_kind kind;
    int count;
    lk_storage **storage; /* pinned; NULL for an argument left out */
    lk_device *device;    /* NULL for a mark, and for a host call without tensors */
    uint64_t identity;    /* see lk_stretch */

    const char *name;
    lk_kernel *kernel;
    lk_call call;
    size_t *offset; /* of each argument within its storage */
    /* On the first of a run of kernels: */
    void *graph;
    bool has_run;

    lk_collective collective;
    lk_host_function *function;
    void *context;
    int64_t word;
    lk_tensor **tensor; /* retained */
} command;

struct lk_program {
    command **commands;
    size_t count, capacity;
    lk_storage **planned; /* in order of first use; kept alive by the commands' pins */
    size_t planned_count, planned_capacity;
    lk_arena *arena;
    uint64_t generation;
    bool touched_host;
    lk_tensor *random_key;
    uint64_t draws;
    int64_t occasion;
};

void lk_command_free(command *c);

#endif
