#include "src/train/upload.h"

#include "src/parallel/parallel.h"

#define DEVICE_CALL(function, ...)                                                                 \
    lk_device_check(device, device->backend->function(device->state, __VA_ARGS__))

static void free_buffers(lk_device *device, lk_upload_slot *slot) {
    if (slot->pinned) {
        device->backend->wait(device->state, LK_STREAM_COPY);
        device->backend->release_pinned(device->state, slot->pinned);
    }
    slot->pinned = NULL;
    lk_hold(&slot->staged, NULL);
}

static lk_status make_room(lk_device *device, lk_upload_slot *slot, size_t bytes) {
    if (slot->pinned && (size_t)lk_count(slot->staged) >= bytes)
        return LK_OK;
    free_buffers(device, slot);
    if (!slot->copied)
        LK_TRY(DEVICE_CALL(event_new, &slot->copied));
    if (!slot->consumed)
        LK_TRY(DEVICE_CALL(event_new, &slot->consumed));
    if (!(slot->staged = lk_retain(lk_new(device, LK_SHAPE((int64_t)bytes), LK_U8))))
        return lk_error_status();
    /* The block's last owner may have work queued. */
    LK_TRY(DEVICE_CALL(event_record, slot->consumed, LK_STREAM_COMPUTE));
    LK_TRY(DEVICE_CALL(allocate_pinned, bytes, &slot->pinned));
    if (!slot->pinned)
        return lk_fail(LK_OUT_OF_MEMORY, "out of pinned host memory for %zu bytes", bytes);
    return LK_OK;
}

/* All inputs have elements of four bytes, and follow each other in the slot. */
static lk_status unpack(const lk_upload_slot *slot, const lk_pass *pass, const size_t *offset) {
    for (int i = 0; i < LK_INPUTS; i++) {
        lk_tensor *input = pass->input[i];
        if (input == LK_NONE)
            continue;
        lk_tensor *view = lk_strided(slot->staged, input->shape, NULL, 0);
        LK_TRY(lk_check_values(view));
        view->dtype = input->dtype;
        view->offset = (int64_t)(offset[i] / lk_dtype_size(input->dtype));
        LK_TRY(lk_copy(input, view));
    }
    return LK_OK;
}

static lk_status send_to_device(lk_upload *upload, const lk_pass *pass, int64_t epoch,
                                int64_t first) {
    enum { ALIGNMENT = 256 };
    lk_device *device = upload->device;
    lk_upload_slot *slot = &upload->slot[upload->turn ^= 1];
    size_t offset[LK_INPUTS], bytes = 0;
    for (int i = 0; i < LK_INPUTS; i++) {
        offset[i] = bytes;
        if (pass->input[i] != LK_NONE)
            bytes += (size_t)lk_round_up((int64_t)lk_span_of(pass->input[i]).bytes, ALIGNMENT);
    }
    LK_TRY(make_room(device, slot, bytes));
    LK_TRY(lk_transport_await(upload->transport, "the copy of input rows", slot->copied));
    char *host = slot->pinned;
    LK_TRY(lk_dataset_read(upload->dataset, pass->split, epoch, first, pass->rows, host,
                           host + offset[LK_INPUT_Y], (float *)(host + offset[LK_INPUT_WEIGHTS])));

    lk_span staged = lk_span_of(slot->staged);
    LK_TRY(DEVICE_CALL(event_await, slot->consumed, LK_STREAM_COPY));
    LK_TRY(
        DEVICE_CALL(copy, LK_STREAM_COPY, LK_TO_DEVICE, staged.buffer, staged.offset, host, bytes));
    LK_TRY(DEVICE_CALL(event_record, slot->copied, LK_STREAM_COPY));
    LK_TRY(DEVICE_CALL(event_await, slot->copied, LK_STREAM_COMPUTE));
    LK_TRY(unpack(slot, pass, offset));
    return DEVICE_CALL(event_record, slot->consumed, LK_STREAM_COMPUTE);
}

lk_status lk_upload_rows(lk_upload *upload, const lk_pass *pass, int64_t epoch, int64_t first) {
    lk_tensor *const *input = pass->input;
    if (pass->rows == 0)
        return LK_OK;
    if (upload->device->backend->host_memory)
        return lk_dataset_read(
            upload->dataset, pass->split, epoch, first, pass->rows, lk_data(input[LK_INPUT_X]),
            lk_data(input[LK_INPUT_Y]),
            input[LK_INPUT_WEIGHTS] == LK_NONE ? NULL : lk_data(input[LK_INPUT_WEIGHTS]));
    lk_scope scope;
    lk_scope_open(&scope);
    lk_status status = send_to_device(upload, pass, epoch, first);
    lk_scope_close(&scope, NULL);
    return status;
}

void lk_upload_free(lk_upload *upload) {
    lk_device *device = upload->device;
    for (lk_upload_slot *slot = upload->slot; slot < upload->slot + 2; slot++) {
        free_buffers(device, slot);
        if (slot->copied)
            device->backend->event_free(device->state, slot->copied);
        if (slot->consumed)
            device->backend->event_free(device->state, slot->consumed);
    }
}
