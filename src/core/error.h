#ifndef LK_CORE_ERROR_H
#define LK_CORE_ERROR_H

#include "lockstep/base.h"

#define LK_LENGTH(array) (sizeof(array) / sizeof((array)[0]))

/* Returns the status of a failed call. */
#define LK_TRY(call)                                                                               \
    do {                                                                                           \
        lk_status lk_try_status = (call);                                                          \
        if (lk_try_status != LK_OK)                                                                \
            return lk_try_status;                                                                  \
    } while (0)

/* lk_fail for a function that returns a handle. */
#define LK_FAIL_NULL(...) (lk_fail(__VA_ARGS__), NULL)

/* The status for a NULL handle: that of the call that made it, whose message is kept. */
lk_status lk_null_argument(void);

/* calloc that sets the error. Never NULL on success, even for no bytes. */
void *lk_allocate(size_t count, size_t size);

/* Makes room for `needed` items in a growing array. `array` points to the array's pointer. */
lk_status lk_reserve(void *array, size_t *capacity, size_t needed, size_t item_size);

/* Copies a caller's option struct, which begins with its size, over the defaults in `options`.
 * `given` may be NULL, or come from an older header: so a new field must lie past the old size, not
 * in the padding at the old struct's end, which the caller may have left unset. */
lk_status lk_read_options(const char *call, void *options, size_t size, const void *given);

/* An environment variable that is 0 or 1. `*on` stays as it is if that is unset or empty. */
lk_status lk_read_switch(const char *variable, bool *on);

/* A line on standard error, unless `*given` is set, which it is afterwards. */
void lk_warn_once(bool *given, const char *format, ...) LK_PRINTF(2);

/* Seconds on the monotonic clock. */
double lk_now(void);

static inline int64_t lk_min64(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t lk_max64(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t lk_divide_up(int64_t value, int64_t unit) {
    return value / unit + (value % unit != 0);
}

static inline int64_t lk_round_up(int64_t value, int64_t unit) {
    return lk_divide_up(value, unit) * unit;
}

#endif
