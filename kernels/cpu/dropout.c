/* Dropout. A work item is BLOCK elements. */
#include "kernels/cpu/cpu.h"
#include "kernels/math/philox.h"

enum { BLOCK = 1024, WORDS_PER_DRAW = 4 };

/* The random words of `count` elements from `first` on, somewhere within `space`. */
static const uint32_t *random_words(const lk_call *call, int64_t first, int64_t count,
                                    uint32_t space[BLOCK + WORDS_PER_DRAW]) {
    const lk_dropout_params *params = call->params;
    static const uint64_t no_key[4];
    const uint64_t *added = call->arg[2].buffer ? lk_address(&call->arg[2]) : no_key;
    uint64_t seed = params->key.seed + added[0], step = params->key.step + added[1];
    uint64_t draw = params->key.draw + added[2], row = params->key.first_row + added[3];
    uint64_t index = row * (uint64_t)params->row_size + (uint64_t)first;
    uint64_t skipped = index % WORDS_PER_DRAW;
    uint64_t draws = (skipped + (uint64_t)count + WORDS_PER_DRAW - 1) / WORDS_PER_DRAW;
    for (uint64_t i = 0; i < draws; i++) {
        philox4x32_ctr_t words = lk_random_block(seed, step, draw, index / WORDS_PER_DRAW + i);
        for (int word = 0; word < WORDS_PER_DRAW; word++)
            space[i * WORDS_PER_DRAW + word] = words.v[word];
    }
    return space + skipped;
}

#define LK_TEMPLATE "kernels/cpu/dropout.inc"
#include "kernels/cpu/each_type.h"

LK_EXPORT lk_fault lk_kernel_dropout(const lk_call *call) {
    const lk_view *out = &call->arg[0];
    lk_cpu_parallel((out->shape[0] + BLOCK - 1) / BLOCK, 4 * BLOCK,
                    LK_FOR_FLOAT(out->dtype, dropout_blocks), (void *)call);
    return NULL;
}
