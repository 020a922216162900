#include "src/core/arithmetic.h"

#include "kernels/calls/attention.h"

#include <string.h>

static double count_of(const lk_view *view) {
    return (double)lk_view_count(view);
}

/* Each element of `result` is a dot product with one row of `matrix`. */
static double by_rows(const lk_view *result, const lk_view *matrix) {
    return matrix->shape[0] ? 2 * count_of(result) * count_of(matrix) / (double)matrix->shape[0]
                            : 0;
}

static double attention_forward(const lk_call *call) {
    const lk_attention_params *params = call->params;
    lk_attention_views views = lk_attention_views_of(call);
    return (params->causal ? 1 : 2) * (count_of(&views.q) + count_of(&views.out)) *
           (double)views.k.shape[1];
}

double lk_kernel_flops(const char *name, const lk_call *call) {
    const lk_view *output = call->arg, *input = call->arg + call->outputs;
    if (strcmp(name, "matmul") == 0 || strcmp(name, "matmul_chain") == 0 ||
        strcmp(name, "product") == 0)
        return 2 * count_of(output) * (double)input[0].shape[2];
    if (strcmp(name, "linear") == 0 || strcmp(name, "linear_chain") == 0 ||
        strcmp(name, "linear_vector") == 0 || strcmp(name, "convolution") == 0)
        return by_rows(output, &input[1]);
    if (strcmp(name, "convolution_input_grad") == 0)
        return by_rows(&input[0], &input[1]);
    if (strcmp(name, "convolution_weight_grad") == 0)
        return by_rows(&input[0], output);
    if (strcmp(name, "attention") == 0)
        return attention_forward(call);
    return strcmp(name, "attention_grad") == 0 ? 2 * attention_forward(call) : 0;
}
