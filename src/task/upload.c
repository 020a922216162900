#include "src/task/upload.h"

#include "src/parallel/parallel.h"

#include <string.h>

#define DEVICE_CALL(function, ...)                                                                 \
    lk_device_check(device, device->backend->function(device->state, __VA_ARGS__))

lk_rows lk_dataset_rows(lk_comm *comm, lk_dataset *dataset, lk_split split, int64_t epoch,
                        int64_t start, int64_t rows) {
    const lk_dataset_info *info = lk_dataset_describe(dataset);
    lk_rows made = {.split = split,
                    .trains = split == LK_TRAIN,
                    .rows = rows,
                    .most = lk_divide_up(rows, lk_comm_size(comm)),
                    .everywhere = true,
                    .fields = info->fields,
                    .field_count = info->field_count,
                    .fixed_shapes = true,
                    .dataset = dataset,
                    .epoch = epoch,
                    .start = start};
    lk_comm_split_rows(comm, rows, &made.first, &made.count);
    return made;
}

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

/* A field's mask takes as much room in a slot as its values. */
static size_t room_for(const lk_batch_input *input) {
    enum { ALIGNMENT = 256 };
    return (size_t)lk_round_up(
        lk_count(input->values) * (int64_t)lk_element_size(input->values->dtype), ALIGNMENT);
}

static lk_status unpack(const lk_upload_slot *slot, const void *host, lk_tensor *input) {
    if (input == LK_NONE)
        return LK_OK;
    lk_tensor *view = lk_strided(slot->staged, input->shape, NULL, 0);
    LK_TRY(lk_check_values(view));
    view->dtype = input->dtype;
    view->offset =
        ((const char *)host - (const char *)slot->pinned) / (int64_t)lk_element_size(input->dtype);
    return lk_copy(input, view);
}

static lk_status read_rows(const lk_rows *rows, int64_t first, const lk_batch_input *input,
                           void *const *values, float *const *masks) {
    return lk_dataset_read_fields(rows->dataset, rows->split, rows->epoch, rows->start + first,
                                  input->values->shape.size[0], values, masks);
}

static lk_status send_to_device(lk_upload *upload, const lk_rows *rows, int64_t first,
                                const lk_batch_input *input) {
    lk_device *device = upload->device;
    lk_upload_slot *slot = &upload->slot[upload->turn ^= 1];
    size_t bytes = 0;
    for (int i = 0; i < rows->field_count; i++)
        bytes += room_for(&input[i]) * (input[i].mask == LK_NONE ? 1 : 2);
    LK_TRY(make_room(device, slot, bytes));
    LK_TRY(lk_transport_await(upload->transport, "the copy of input rows", slot->copied));
    void *values[LK_MAX_NAMES];
    float *masks[LK_MAX_NAMES];
    char *next = slot->pinned;
    for (int i = 0; i < rows->field_count; i++) {
        values[i] = next;
        masks[i] = (float *)(next += room_for(&input[i]));
        next += input[i].mask == LK_NONE ? 0 : room_for(&input[i]);
    }
    LK_TRY(read_rows(rows, first, input, values, masks));

    lk_span staged = lk_span_of(slot->staged);
    LK_TRY(DEVICE_CALL(event_await, slot->consumed, LK_STREAM_COPY));
    LK_TRY(DEVICE_CALL(copy, LK_STREAM_COPY, LK_TO_DEVICE, staged.buffer, staged.offset,
                       slot->pinned, bytes));
    LK_TRY(DEVICE_CALL(event_record, slot->copied, LK_STREAM_COPY));
    LK_TRY(DEVICE_CALL(event_await, slot->copied, LK_STREAM_COMPUTE));
    for (int i = 0; i < rows->field_count; i++) {
        LK_TRY(unpack(slot, values[i], input[i].values));
        LK_TRY(unpack(slot, masks[i], input[i].mask));
    }
    return DEVICE_CALL(event_record, slot->consumed, LK_STREAM_COMPUTE);
}

static lk_status read_in_place(const lk_rows *rows, int64_t first, const lk_batch_input *input) {
    void *values[LK_MAX_NAMES];
    float *masks[LK_MAX_NAMES];
    for (int i = 0; i < rows->field_count; i++) {
        values[i] = lk_data(input[i].values);
        masks[i] = input[i].mask == LK_NONE ? NULL : lk_data(input[i].mask);
    }
    return read_rows(rows, first, input, values, masks);
}

lk_status lk_copy_fed_rows(lk_tensor *to, const lk_tensor *fed, int64_t first) {
    if (to == LK_NONE)
        return LK_OK;
    int64_t stride[LK_MAX_AXES] = {0};
    memcpy(stride, fed->stride, (size_t)fed->shape.ndim * sizeof stride[0]);
    lk_tensor *rows = lk_strided(fed, lk_shape_of(to), stride, first * stride[0]);
    lk_status status = lk_assign(to, rows);
    lk_free(rows);
    return status;
}

lk_status lk_upload_rows(lk_upload *upload, const lk_rows *rows, int64_t first,
                         const lk_batch_input *input) {
    if (input->values->shape.size[0] == 0)
        return LK_OK;
    if (rows->fed) {
        first -= rows->everywhere ? 0 : rows->first;
        for (int i = 0; i < rows->field_count; i++) {
            LK_TRY(lk_copy_fed_rows(input[i].values, rows->fed[i].values, first));
            LK_TRY(lk_copy_fed_rows(input[i].mask, rows->fed[i].mask, first));
        }
        return LK_OK;
    }
    if (upload->device->backend->host_memory)
        return read_in_place(rows, first, input);
    lk_scope scope;
    lk_scope_open(&scope);
    lk_status status = send_to_device(upload, rows, first, input);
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
