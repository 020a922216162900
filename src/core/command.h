/* Inside a program, for the code that makes and rewrites one. */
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

/* These two make one that is in no program yet. The extra bytes follow `storage`. */
command *lk_command_new(command_kind kind, int count, size_t extra_bytes);
command *lk_kernel_command(lk_device *device, const char *name, lk_kernel *kernel,
                           const lk_call *call, size_t params_size, lk_storage *const *storages);
void lk_command_drop_graph(command *first);
void lk_command_free(command *c);
bool lk_is_kernel(const command *c, const char *name);

/* The memory of a kernel's argument. */
typedef struct {
    lk_storage *storage; /* NULL if it is left out */
    lk_view view;        /* its offset is from the storage's base */
} lk_region;
lk_region lk_argument_region(const command *c, int arg);
/* The same with as few axes as visit its elements in that order. Only such can be compared. */
lk_region lk_simplified_region(const command *c, int arg);
static inline bool lk_is_dense(const lk_view *simplified, lk_dtype dtype) {
    return simplified->dtype == dtype && simplified->ndim == 1 && simplified->stride[0] == 1;
}
bool lk_regions_are_equal(const lk_region *a, const lk_region *b);
/* False only if they surely have no byte in common. */
bool lk_regions_meet(const lk_region *a, const lk_region *b);
/* Whether one of two kernels may write what the other uses. */
bool lk_must_keep_order(const command *a, const command *b);

/* Whether nothing can ever read a storage but these many arguments of commands. */
bool lk_has_no_other_reader(const lk_storage *storage, int uses);
/* For such a storage, once those are gone: a later recording is refused its values. */
void lk_never_store(lk_storage *storage);

/* epilogue.c: if commands[0] is a GPU's product, it takes in the maps that it can of the `count` -
 * 1 commands after it. Those become NULL, as others may be already. */
lk_status lk_join_epilogue(command **commands, size_t count);

#endif
