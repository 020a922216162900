/* A stretch of a program: kernels of one device and, among them, calls that only queue collectives.
 * Ranks must capture collectives together, so the transport runs it and not the program. */
#ifndef LK_CORE_STRETCH_H
#define LK_CORE_STRETCH_H

#include "lockstep/base.h"

typedef struct {
    struct lk_command *const *commands;
    int64_t length;
    uint64_t identity; /* of these commands at these addresses; no others ever have it */
    int64_t occasion;  /* see lk_program_set_occasion */
    bool may_capture;
} lk_stretch;

/* Each runs command `index` if it is of that kind, and otherwise does nothing. */
lk_status lk_stretch_run_call(const lk_stretch *stretch, int64_t index);
lk_status lk_stretch_run_kernel(const lk_stretch *stretch, int64_t index);

/* Later kernels wait for a collective in line, and run beside any other. */
typedef enum { LK_BESIDE_KERNELS, LK_IN_LINE } lk_collective_place;

/* Who runs the stretch that a call is part of. With no `run`, it is a host call like any other. */
typedef struct {
    lk_status (*run)(void *transport, const lk_stretch *stretch);
    void *transport;
    lk_collective_place place;
} lk_collective;

#endif
