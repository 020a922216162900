/* Assertions for programs that run under mpirun, where Check's forking would upset MPI. */
#ifndef LK_TESTS_RANKS_H
#define LK_TESTS_RANKS_H

#include "lockstep/base.h"

#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition) require_at(condition, __FILE__, __LINE__, #condition)
#define REQUIRE_OK(call) require_at((call) == LK_OK, __FILE__, __LINE__, #call)

static inline void require_at(bool holds, const char *file, int line, const char *text) {
    if (holds)
        return;
    fprintf(stderr, "%s:%d: failed: %s\nlast error: %s\n", file, line, text, lk_error());
    exit(1);
}

#endif
