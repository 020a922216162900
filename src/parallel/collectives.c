/* Collectives on tensors. They are host calls, so a static graph repeats them. */
#include "src/parallel/parallel.h"

#include "src/core/launch.h"
#include "src/core/writes.h"
#include "src/ops/batch_norm.h"

lk_transport *lk_transport_for(lk_comm *comm, lk_device *device) {
    if (!device)
        return lk_null_argument(), NULL;
    lk_transport *transport = lk_comm_transport(comm, device);
    lk_transport_guard(transport, &device->guard);
    return transport;
}

lk_span lk_span_of(const lk_tensor *tensor) {
    lk_view view = lk_view_of(tensor);
    return (lk_span){view.buffer, view.offset,
                     (size_t)lk_view_count(&view) * lk_element_size(view.dtype)};
}

static lk_status sum_tensor(void *transport, int64_t unused, lk_tensor *const *tensors) {
    (void)unused;
    return lk_transport_sum_now(transport, "lk_all_reduce", lk_span_of(tensors[0]),
                                tensors[0]->dtype);
}

static lk_status sum_statistics(void *transport, int64_t unused, lk_tensor *const *tensors) {
    (void)unused;
    return lk_transport_sum_now(transport, "batch norm", lk_span_of(tensors[0]), tensors[0]->dtype);
}

static lk_status broadcast_tensor(void *transport, int64_t root, lk_tensor *const *tensors) {
    return lk_transport_broadcast_now(transport, "lk_broadcast", lk_span_of(tensors[0]), (int)root);
}

static lk_status run_collective(const char *call, lk_host_function *function, lk_comm *comm,
                                lk_tensor *tensor, int root) {
    if (!comm || !tensor)
        return lk_null_argument();
    if (tensor == LK_NONE || !lk_is_contiguous(tensor))
        return lk_fail(LK_BAD_INPUT, "%s needs a contiguous tensor", call);
    if (root < 0 || root >= lk_comm_size(comm))
        return lk_fail(LK_BAD_INPUT, "%s: the root is %d, but the ranks are 0 to %d", call, root,
                       lk_comm_size(comm) - 1);
    if (lk_comm_size(comm) == 1)
        return LK_OK;
    if (!lk_in_scope()) /* within an op, it is part of computing the tensor */
        LK_TRY(lk_begin_write(call, tensor));
    lk_transport *transport = lk_transport_for(comm, tensor->device);
    if (!transport)
        return lk_error_status();
    return lk_collective_call(lk_transport_call(transport, LK_IN_LINE), call, function, transport,
                              root, 1, &tensor);
}

lk_status lk_all_reduce(lk_comm *comm, lk_tensor *tensor) {
    if (tensor && tensor != LK_NONE && tensor->dtype != LK_F32 && tensor->dtype != LK_F64)
        return lk_fail(LK_BAD_INPUT, "lk_all_reduce sums float32 or float64, not %s",
                       lk_dtype_name(tensor->dtype));
    return run_collective("lk_all_reduce", sum_tensor, comm, tensor, 0);
}

lk_status lk_broadcast(lk_comm *comm, lk_tensor *tensor, int root) {
    return run_collective("lk_broadcast", broadcast_tensor, comm, tensor, root);
}

static lk_status share_statistics(lk_comm *comm, lk_tensor *tensor) {
    return run_collective("lk_batch_norm", sum_statistics, comm, tensor, 0);
}

lk_comm *lk_share_statistics(lk_comm *comm) {
    lk_rank_group *group = lk_statistics_group();
    lk_comm *old = group->comm;
    *group = (lk_rank_group){comm, lk_comm_rank(comm), lk_comm_size(comm), share_statistics};
    return old;
}
