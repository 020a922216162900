/* Pooling. A thread gathers one pack of channels at one place of the result. */

typedef struct {
    int64_t at, channel, left;
    lk_box box;
} spot;

LK_FUNCTION int64_t packs_per_place(lk_pool_args p) {
    return (p.channels + LK_PACK - 1) / LK_PACK;
}

LK_FUNCTION spot spot_of(lk_pool_args p, int64_t item) {
    spot s;
    s.at = item / packs_per_place(p);
    s.channel = item % packs_per_place(p) * LK_PACK;
    s.left = p.channels - s.channel;
    s.box = lk_box_for(p.window, p.backward, s.at);
    return s;
}

KERNEL(max_pool, lk_pool_args) {
    ARRAYS(y, source, x);
    FOR_EACH (item, p.places * packs_per_place(p)) {
        spot s = spot_of(p, item);
        pack best = {{0, 0, 0, 0}};
        int chosen[LK_PACK];
        FOR_LANES (lane)
            chosen[lane] = -1;
        FOR_EACH_PLACE (place, s.box) {
            pack values =
                load_pack(x, (s.box.image_start + place) * p.channels + s.channel, s.left);
            FOR_LANES (lane) {
                real held = best.v[lane];
                if (chosen[lane] < 0 || (held == held && !(values.v[lane] <= held)))
                    best.v[lane] = values.v[lane], chosen[lane] = place;
            }
        }
        store_pack(y, s.at * p.channels + s.channel, s.left, best);
        FOR_LANES (lane)
            if (given(source) && lane < s.left)
                AS(int32_t, source)[s.at * p.channels + s.channel + lane] = chosen[lane];
    }
}

KERNEL(max_pool_grad, lk_pool_args) {
    ARRAYS(dx, dy, source);
    FOR_EACH (item, p.places * packs_per_place(p)) {
        spot s = spot_of(p, item);
        int own_place = (int)(s.at % (p.window.in[0] * p.window.in[1] * p.window.in[2]));
        pack sums = {{0, 0, 0, 0}};
        FOR_EACH_PLACE (place, s.box) {
            int64_t start = (s.box.image_start + place) * p.channels + s.channel;
            pack values = load_pack(dy, start, s.left);
            FOR_LANES (lane)
                if (lane < s.left && AS(int32_t, source)[start + lane] == own_place)
                    sums.v[lane] += values.v[lane];
        }
        store_pack(dx, s.at * p.channels + s.channel, s.left, sums);
    }
}

KERNEL(sum_pool, lk_pool_args) {
    ARRAYS(y, x);
    FOR_EACH (item, p.places * packs_per_place(p)) {
        spot s = spot_of(p, item);
        pack sums = {{0, 0, 0, 0}};
        FOR_EACH_PLACE (place, s.box) {
            pack values =
                load_pack(x, (s.box.image_start + place) * p.channels + s.channel, s.left);
            FOR_LANES (lane)
                sums.v[lane] += values.v[lane];
        }
        FOR_LANES (lane)
            sums.v[lane] *= real_of(p.scale);
        store_pack(y, s.at * p.channels + s.channel, s.left, sums);
    }
}
