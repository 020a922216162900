/* A program is a recorded list of kernels and host calls. Recording runs nothing and allocates
 * nothing; planning then packs the temporaries into one arena by their lifetimes. A replay does no
 * shape checks, look-ups or allocation, and on CUDA each run of kernels is one graph launch. A
 * run that has collectives in line is a stretch, which stretch.h describes. */
#ifndef LK_CORE_PROGRAM_H
#define LK_CORE_PROGRAM_H

#include "src/core/launch.h"

typedef struct lk_program lk_program;

/* Programs that never run at the same time may share one. Zero it first. */
typedef struct {
    lk_storage *storage;
    uint64_t generation; /* rises when it moves */
} lk_arena;

lk_program *lk_program_new(void);
void lk_program_free(lk_program *program);

/* Sends this thread's launches to `program`, or runs them if it is NULL. Returns the old one. */
lk_program *lk_record_into(lk_program *program);
lk_program *lk_recording(void);
int64_t lk_program_length(const lk_program *program);
/* Whether the host read or wrote values during the recording, which a replay would not repeat. */
bool lk_program_touched_host(const lk_program *program);

/* Merges kernels from command `first` on, which must then always run together. Call before
 * planning. */
void lk_program_fuse(lk_program *program, int64_t first);
/* Joins element-wise kernels with each other, and with a product before or a sum after them,
 * keeping their bits. Nothing moves across a host call or command `*split`, whose number is
 * updated. Call it last before planning: values that no other command reads may then never be
 * stored. Unless `exact`, GPU products get epilogues, which do change their rounding. */
lk_status lk_program_chain(lk_program *program, int64_t *split, bool exact);
/* Call after recording. Planned storage that must stay readable has been made real by then. */
lk_status lk_program_plan(lk_program *program, lk_arena *arena);
lk_status lk_program_run(lk_program *program, int64_t first, int64_t end);
/* Spares the ranks a meeting before each stretch. They all give the same number, and whenever they
 * give it each runs the program that it did the last time. 0, the default, promises nothing. */
void lk_program_set_occasion(lk_program *program, int64_t occasion);
void lk_arena_free(lk_arena *arena);

/* Sets tensor->has_grad: now, or at this point of every replay. */
lk_status lk_mark_has_grad(lk_tensor *tensor);
/* The random key that is refreshed before each replay, and the next draw's number within it. */
lk_tensor *lk_program_random_key(lk_device *device, uint64_t *draw);

/* For launch.c and access.c. */
lk_status lk_program_add_kernel(lk_device *device, const char *name, lk_kernel *kernel,
                                const lk_call *call, size_t params_size, lk_tensor *const *tensors);
lk_status lk_program_add_host(lk_collective collective, lk_device *device,
                              lk_host_function *function, void *context, int64_t word, int count,
                              lk_tensor *const *tensors);
void lk_program_note_host_access(void);
bool lk_replaying_host_call(void);

/* Gives each storage an arena_offset so that those alive together do not overlap. They come in
 * order of first use. */
lk_status lk_plan_offsets(lk_storage *const *storages, size_t count, size_t *arena_bytes);

#endif
