/* Between images [rows, in_places, channels] and what each output place's window sees of them:
 * patches [rows, out_places, groups, group_channels * taps]. */

/* Where tap 0 of `channel` lies among the patches of one place. */
LK_FUNCTION int64_t patch_start(lk_patches_args p, int64_t channel) {
    int64_t within = channel % p.group_channels;
    return (channel - within) * p.taps + within * p.channel_step;
}

KERNEL(unfold, lk_patches_args) {
    ARRAYS(patches, x);
    FOR_EACH (item, p.rows * p.out_places * p.channels) {
        int64_t at = item / p.channels, channel = item % p.channels;
        int64_t image_start = at / p.out_places * p.in_places;
        int64_t start = at * p.channels * p.taps + patch_start(p, channel);
        int place = (int)(at % p.out_places);
        for (int tap = 0; tap < p.taps; tap++) {
            int source = lk_tap_source(p.window, place, tap);
            real value = source < 0 ? 0 : load(x, (image_start + source) * p.channels + channel);
            store(patches, start + tap * p.tap_step, value);
        }
    }
}

/* The transpose: each element of x is the sum of its copies among the patches. */
KERNEL(fold, lk_patches_args) {
    ARRAYS(x, patches);
    FOR_EACH (item, p.rows * p.in_places * p.channels) {
        int64_t at = item / p.channels, channel = item % p.channels;
        int64_t image_start = at / p.in_places * p.out_places;
        int64_t start = patch_start(p, channel);
        int place = (int)(at % p.in_places);
        real sum = 0;
        for (int tap = 0; tap < p.taps; tap++) {
            int reader = lk_tap_reader(p.window, place, tap);
            if (reader >= 0)
                sum += load(patches, (image_start + reader) * p.channels * p.taps + start +
                                         tap * p.tap_step);
        }
        store(x, item, sum);
    }
}
