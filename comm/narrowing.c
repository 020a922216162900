#include "comm/narrowing.h"

#include "comm/transport_kind.h"
#include "kernels/calls/tensor.h"

#include <stdlib.h>

typedef struct lk_narrow_copy {
    void *buffer;
    size_t bytes;
    lk_span wide; /* without a buffer while the copy is not in use */
} narrow_copy;

/* Nothing is freed before the end, since that would wait for the collectives under way. */
lk_status lk_narrowing_reserve(lk_narrowing *narrowing, const lk_transport *transport, lk_span wide,
                               void **buffer) {
    size_t bytes = wide.bytes / 2, i = 0;
    while (i < narrowing->count &&
           (narrowing->copies[i].wide.buffer || narrowing->copies[i].bytes != bytes))
        i++;
    if (i == narrowing->count) {
        LK_TRY(lk_reserve(&narrowing->copies, &narrowing->capacity, i + 1, sizeof(narrow_copy)));
        LK_TRY(lk_transport_check(transport,
                                  transport->backend->allocate(transport->state, bytes, buffer)));
        if (!*buffer)
            return lk_fail(LK_OUT_OF_MEMORY, "out of GPU memory for the gradients in bfloat16");
        narrowing->copies[narrowing->count++] = (narrow_copy){*buffer, .bytes = bytes};
    }
    narrowing->copies[i].wide = wide;
    *buffer = narrowing->copies[i].buffer;
    return LK_OK;
}

static lk_view vector_at(void *buffer, size_t offset, lk_dtype dtype, int64_t count) {
    return (lk_view){.buffer = buffer,
                     .offset = offset,
                     .dtype = dtype,
                     .ndim = 1,
                     .shape = {count},
                     .stride = {buffer != NULL}};
}

static lk_status convert(const lk_transport *transport, const narrow_copy *copy, bool narrows) {
    int64_t count = (int64_t)(copy->bytes / sizeof(uint16_t));
    lk_view narrow = vector_at(copy->buffer, 0, LK_BF16, count);
    lk_view wide = vector_at(copy->wide.buffer, copy->wide.offset, LK_F32, count);
    lk_view absent = vector_at(NULL, 0, 0, count);
    lk_view views[] = {narrows ? narrow : wide, narrows ? wide : narrow, absent, absent};
    lk_map_params params = {.formula = LK_FORMULA_copy, .compute = LK_F32};
    lk_call call = {transport->state, &params, views, .outputs = 1, .count = LK_LENGTH(views)};
    return lk_transport_check(transport, transport->backend->run(transport->map, &call));
}

lk_status lk_narrow(const lk_narrowing *narrowing, const lk_transport *transport,
                    const void *buffer) {
    const narrow_copy *copy = narrowing->copies;
    while (copy->buffer != buffer)
        copy++;
    return convert(transport, copy, true);
}

lk_status lk_widen_all(lk_narrowing *narrowing, const lk_transport *transport) {
    for (size_t i = 0; i < narrowing->count; i++) {
        narrow_copy *copy = &narrowing->copies[i];
        LK_TRY(copy->wide.buffer ? convert(transport, copy, false) : LK_OK);
        copy->wide.buffer = NULL;
    }
    return LK_OK;
}

void lk_narrowing_free(lk_narrowing *narrowing, const lk_transport *transport) {
    for (size_t i = 0; i < narrowing->count; i++)
        transport->backend->release(transport->state, narrowing->copies[i].buffer);
    free(narrowing->copies);
}
