/* Which places a pooling window joins, along one axis. */
#ifndef LK_MATH_WINDOW_H
#define LK_MATH_WINDOW_H

#include "kernels/math/portable.h"

typedef struct {
    int first, end;
} lk_interval;

/* The inputs, of `count`, under the window of output `at`. */
LK_FUNCTION lk_interval lk_inputs_under(int at, int count, int size, int stride, int padding) {
    int first = at * stride - padding, end = first + size;
    lk_interval inputs = {first < 0 ? 0 : first, end < count ? end : count};
    return inputs;
}

/* The outputs, of `count`, whose windows hold input `at`. */
LK_FUNCTION lk_interval lk_outputs_over(int at, int count, int size, int stride, int padding) {
    int padded = at + padding, end = padded / stride + 1;
    lk_interval outputs = {padded < size ? 0 : (padded - size) / stride + 1,
                           end < count ? end : count};
    return outputs;
}

#endif
