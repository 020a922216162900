#include "src/data/dataset.h"

#include <string.h>

enum { LEAST_SIDE = 5 }; /* fewer are more likely the channels of an [H, W, C] image */

lk_status lk_augment_check(const lk_dataset_info *info) {
    lk_shape shape = info->x_shape;
    if (shape.ndim < 2 || shape.ndim > 3 || info->x_dtype != LK_F32 ||
        shape.size[shape.ndim - 1] < LEAST_SIDE || shape.size[shape.ndim - 2] < LEAST_SIDE)
        return lk_fail(LK_BAD_INPUT, "--augment needs images, [H, W] or [C, H, W], but a row is %s",
                       lk_shape_text(shape).text);
    if (info->y_shape.ndim > 1)
        return lk_fail(LK_BAD_INPUT, "--augment would move the images but not their targets, of %s",
                       lk_shape_text(info->y_shape).text);
    for (int i = 1; i < info->field_count; i++)
        if (info->fields[i]->shape.ndim > 1)
            return lk_fail(LK_BAD_INPUT, "--augment would move %s but not %s, of %s",
                           info->fields[0]->name, info->fields[i]->name,
                           lk_shape_text(info->fields[i]->shape).text);
    return LK_OK;
}

/* Up to an eighth of the side either way: the usual 4 pixels of 32. */
static int64_t draw_shift(int64_t side, uint64_t random) {
    int64_t most = lk_max64(side / 8, 1);
    return (int64_t)((random & INT32_MAX) % (uint64_t)(2 * most + 1)) - most;
}

void lk_augment(float *to, const float *image, lk_shape shape, uint64_t random) {
    int64_t height = shape.size[shape.ndim - 2], width = shape.size[shape.ndim - 1];
    int64_t down = draw_shift(height, random), right = draw_shift(width, random >> 31);
    bool mirror = random >> 63;
    int64_t count = lk_shape_count(shape);
    int64_t first = lk_max64(right, 0), end = lk_min64(width + right, width);
    memset(to, 0, (size_t)count * sizeof *to);
    for (int64_t plane = 0; plane < count; plane += height * width)
        for (int64_t y = lk_max64(down, 0); y < lk_min64(height + down, height); y++) {
            float *line = to + plane + y * width;
            const float *source = image + plane + (y - down) * width;
            if (!mirror)
                memcpy(line + first, source + first - right, (size_t)(end - first) * sizeof *to);
            for (int64_t x = first; mirror && x < end; x++)
                line[x] = source[width - 1 - (x - right)];
        }
}
