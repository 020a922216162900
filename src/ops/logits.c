#include "src/ops/logits.h"

#include "src/core/block.h"
#include "src/graph/recompute.h"
#include "src/ops/linear_parts.h"

/* A chunk's logits are at most WIDTHS times as large as the layer's whole input, which is half of
 * what a transformer block keeps. Each chunk reads all the weights, so there must not be many. */
enum { LEAST_CLASSES = 4096, WIDTHS = 8, MOST_CHUNKS = 32 };

static int64_t chunks_for(const lk_tensor *x, const lk_tensor *weight) {
    int64_t classes = weight->shape.size[0], width = weight->shape.size[1];
    if (classes < LEAST_CLASSES || width == 0)
        return 1;
    int64_t wanted = lk_min64(lk_divide_up(classes, WIDTHS * width), MOST_CHUNKS);
    return lk_min64(wanted, lk_count(x) / width);
}

bool lk_postpones_logits(const lk_tensor *x, const lk_tensor *weight) {
    return lk_current_activation_policy() != LK_KEEP_ACTIVATIONS && !lk_in_scope() &&
           !lk_block_is_open() && x && weight && weight->shape.ndim == 2 &&
           chunks_for(x, weight) > 1;
}

bool lk_logits_come_in_chunks(const lk_tensor *logits) {
    return lk_is_postponed(logits) && logits->node && lk_is_linear(logits->node);
}

lk_tensor *lk_over_logit_chunks(lk_tensor *logits, lk_tensor *labels, lk_row_function *function) {
    const lk_node *layer = logits->node;
    lk_tensor *weight = layer->input[WEIGHT], *values[MOST_CHUNKS];
    int64_t rows = lk_count(labels), chunks = chunks_for(layer->input[X], weight);
    lk_tensor *x = lk_reshape(layer->input[X], LK_SHAPE(rows, weight->shape.size[1]));
    labels = lk_reshape(labels, LK_SHAPE(rows));
    for (int64_t i = 0; i < chunks; i++) {
        int64_t first = rows * i / chunks, end = rows * (i + 1) / chunks;
        lk_block_begin();
        lk_tensor *chunk = LK_APPLY(layer->op, &layer->attributes, lk_slice(x, 0, first, end),
                                    weight, layer->input[BIAS], LK_NONE);
        values[i] = lk_block_end(function(chunk, lk_slice(labels, 0, first, end)));
        lk_free(chunk);
    }
    return lk_concat(values, (int)chunks, 0);
}
