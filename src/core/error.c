#include "src/core/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static _Thread_local lk_status last_status;
static _Thread_local char last_message[2048];

const char *lk_version(void) {
    return LK_VERSION;
}

lk_status lk_error_status(void) {
    return last_status;
}

const char *lk_error(void) {
    return last_message;
}

void lk_error_clear(void) {
    last_status = LK_OK;
    last_message[0] = '\0';
}

lk_status lk_fail(lk_status status, const char *format, ...) {
    char message[sizeof last_message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    memcpy(last_message, message, strlen(message) + 1);
    last_status = status == LK_OK ? LK_FAILED : status;
    return last_status;
}

lk_status lk_null_argument(void) {
    if (last_status != LK_OK)
        return last_status;
    return lk_fail(LK_BAD_INPUT, "an argument is NULL (to leave a tensor out, pass LK_NONE)");
}

void *lk_allocate(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size ? size : 1);
    if (!memory)
        lk_fail(LK_OUT_OF_MEMORY, "out of host memory for %zu items of %zu bytes", count, size);
    return memory;
}

lk_status lk_reserve(void *array, size_t *capacity, size_t needed, size_t item_size) {
    if (needed <= *capacity)
        return LK_OK;
    size_t larger = needed > 2 * *capacity ? needed : 2 * *capacity;
    void *items;
    memcpy(&items, array, sizeof items);
    items = reallocarray(items, larger, item_size);
    if (!items)
        return lk_fail(LK_OUT_OF_MEMORY, "out of host memory for %zu items of %zu bytes", larger,
                       item_size);
    memcpy(array, &items, sizeof items);
    *capacity = larger;
    return LK_OK;
}

lk_status lk_read_options(const char *call, void *options, size_t size, const void *given) {
    if (!given)
        return LK_OK;
    size_t given_size = *(const size_t *)given;
    if (given_size < sizeof given_size || given_size > size)
        return lk_fail(LK_BAD_INPUT,
                       "%s: the options give their size as %zu, not %zu; start from their "
                       "initialiser macro, with headers no newer than the library",
                       call, given_size, size);
    memcpy(options, given, given_size);
    return LK_OK;
}

lk_status lk_read_switch(const char *variable, bool *on) {
    const char *text = getenv(variable);
    if (!text || !*text)
        return LK_OK;
    if (strcmp(text, "0") != 0 && strcmp(text, "1") != 0)
        return lk_fail(LK_BAD_INPUT, "%s must be 0 or 1, not '%.40s'", variable, text);
    *on = *text == '1';
    return LK_OK;
}

// NOLINTNEXTLINE(readability-non-const-parameter): the exchange writes it
void lk_warn_once(bool *given, const char *format, ...) {
    if (__atomic_exchange_n(given, true, __ATOMIC_RELAXED))
        return;
    char message[sizeof last_message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fprintf(stderr, "%s: warning: %s\n", program_invocation_short_name, message);
}

double lk_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
