/* Joins tensors and devices to the communicator, which sees only buffers. */
#ifndef LK_PARALLEL_PARALLEL_H
#define LK_PARALLEL_PARALLEL_H

#include "comm/transport.h"
#include "src/core/tensor.h"

/* The communicator owns it. Collective the first time for each device. */
lk_transport *lk_transport_for(lk_comm *comm, lk_device *device);
/* The memory of a contiguous tensor. While recording, ask only inside a host call. */
lk_span lk_span_of(const lk_tensor *tensor);

#endif
