/* Between images [rows, in_places, channels] and what each output place's window sees of them:
 * patches [rows, out_places, channels, taps]. */

KERNEL(unfold, lk_patches_args) {
    ARRAYS(patches, x);
    FOR_EACH (item, p.rows * p.out_places * p.channels) {
        int64_t at = item / p.channels, channel = item % p.channels;
        int64_t image_start = at / p.out_places * p.in_places;
        int place = (int)(at % p.out_places);
        for (int tap = 0; tap < p.taps; tap++) {
            int source = lk_tap_source(p.window, place, tap);
            real value = source < 0 ? 0 : load(x, (image_start + source) * p.channels + channel);
            store(patches, item * p.taps + tap, value);
        }
    }
}

/* The transpose: each element of x is the sum of its copies among the patches. */
KERNEL(fold, lk_patches_args) {
    ARRAYS(x, patches);
    FOR_EACH (item, p.rows * p.in_places * p.channels) {
        int64_t at = item / p.channels, channel = item % p.channels;
        int64_t image_start = at / p.in_places * p.out_places;
        int place = (int)(at % p.in_places);
        real sum = 0;
        for (int tap = 0; tap < p.taps; tap++) {
            int reader = lk_tap_reader(p.window, place, tap);
            if (reader >= 0)
                sum +=
                    load(patches, ((image_start + reader) * p.channels + channel) * p.taps + tap);
        }
        store(x, item, sum);
    }
}
