/* Counter-based random words, from Random123's Philox4x32-10. */
#ifndef LK_MATH_PHILOX_H
#define LK_MATH_PHILOX_H

#include "kernels/math/portable.h"

#include <Random123/philox.h>

/* Words 4 * block to 4 * block + 3 of one draw. Steps and draws count modulo 2^32. */
LK_FUNCTION philox4x32_ctr_t lk_random_block(uint64_t seed, uint64_t step, uint64_t draw,
                                             uint64_t block) {
    philox4x32_ctr_t counter = {
        {(uint32_t)block, (uint32_t)(block >> 32), (uint32_t)draw, (uint32_t)step}};
    philox4x32_key_t key = {{(uint32_t)seed, (uint32_t)(seed >> 32)}};
    return philox4x32_R(10, counter, key);
}

LK_FUNCTION uint32_t lk_random_word(uint64_t seed, uint64_t step, uint64_t draw, uint64_t index) {
    philox4x32_ctr_t words = lk_random_block(seed, step, draw, index / 4);
    return words.v[index % 4];
}

#endif
