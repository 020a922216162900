/* Dropout. A pack takes two blocks of four random words, or parts of three. */

KERNEL(dropout, lk_dropout_args) {
    ARRAYS(out, x, key);
    uint64_t seed = p.seed, step = p.step, draw = p.draw, row = p.first_row;
    if (given(key)) {
        GLOBAL uint64_t *added = AS(uint64_t, key);
        seed += added[0], step += added[1], draw += added[2], row += added[3];
    }
    uint64_t first_block = row * p.row_size / 4;
    int skipped = (int)(row * p.row_size % 4);
    FOR_EACH (item, (p.count + LK_PACK - 1) / LK_PACK) {
        uint32_t kept = 0; /* a bit for each word */
        for (int block = 0; 4 * block < LK_PACK + skipped; block++) {
            philox4x32_ctr_t words =
                lk_random_block(seed, step, draw, first_block + item * (LK_PACK / 4) + block);
            UNROLL for (int word = 0; word < 4; word++) {
                kept |= (uint32_t)(words.v[word] >= p.least_kept) << (4 * block + word);
            }
        }
        int64_t i = item * LK_PACK;
        pack values = load_pack(x, i, p.count - i);
        FOR_LANES (lane)
            values.v[lane] = kept >> (skipped + lane) & 1 ? values.v[lane] * real_of(p.scale) : 0;
        store_pack(out, i, p.count - i, values);
    }
}
