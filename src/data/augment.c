#include "src/data/dataset.h"

#include <math.h>
#include <string.h>

enum { LEAST_SIDE = 5 }; /* fewer are more likely the channels of an [H, W, C] image */

lk_status lk_augment_check(const lk_dataset_info *info, const char *flag) {
    lk_shape shape = info->x_shape;
    if (shape.ndim < 2 || shape.ndim > 3 || info->x_dtype != LK_F32 ||
        shape.size[shape.ndim - 1] < LEAST_SIDE || shape.size[shape.ndim - 2] < LEAST_SIDE)
        return lk_fail(LK_BAD_INPUT, "%s needs images, [H, W] or [C, H, W], but a row is %s", flag,
                       lk_shape_text(shape).text);
    if (info->y_shape.ndim > 1)
        return lk_fail(LK_BAD_INPUT, "%s would move the images but not their targets, of %s", flag,
                       lk_shape_text(info->y_shape).text);
    for (int i = 1; i < info->field_count; i++)
        if (info->fields[i]->shape.ndim > 1)
            return lk_fail(LK_BAD_INPUT, "%s would move %s but not %s, of %s", flag,
                           info->fields[0]->name, info->fields[i]->name,
                           lk_shape_text(info->fields[i]->shape).text);
    return LK_OK;
}

/* Up to an eighth of the side either way: the usual 4 pixels of 32. */
static int64_t draw_shift(int64_t side, uint64_t random) {
    int64_t most = lk_max64(side / 8, 1);
    return (int64_t)((random & INT32_MAX) % (uint64_t)(2 * most + 1)) - most;
}

/* Zeros fill the gap. */
static void shift(float *to, const float *image, lk_shape shape, uint64_t random) {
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

/* A run of pixels along one axis. */
typedef struct {
    int64_t first, count;
} span;

/* From 0 to below 1. */
static double draw_share(uint64_t *random) {
    *random = lk_scramble(*random + 1);
    return (double)(*random >> 11) * 0x1p-53;
}

/* As torchvision's RandomResizedCrop: ten tries at an area and a stretch from 3/4 to 4/3, and
 * otherwise the whole image. */
static void draw_crop(const int64_t side[2], double least, uint64_t random, span crop[2]) {
    for (int attempt = 0; attempt < 10; attempt++) {
        double scale = sqrt(least + (1 - least) * draw_share(&random));
        double stretch = pow(4.0 / 3, draw_share(&random) - 0.5);
        crop[0].count = lk_max64(llround((double)side[0] * scale / stretch), 1);
        crop[1].count = lk_max64(llround((double)side[1] * scale * stretch), 1);
        if (crop[0].count <= side[0] && crop[1].count <= side[1])
            break;
        crop[0].count = side[0];
        crop[1].count = side[1];
    }
    for (int axis = 0; axis < 2; axis++)
        crop[axis].first =
            (int64_t)(draw_share(&random) * (double)(side[axis] - crop[axis].count + 1));
}

/* The two pixels of the crop between which a pixel's centre lies. */
typedef struct {
    int64_t before, after;
    float share; /* of the second */
} neighbours;

static neighbours neighbours_of(int64_t place, int64_t side, span crop) {
    double at = fmax(((double)place + 0.5) * (double)crop.count / (double)side - 0.5, 0);
    int64_t before = (int64_t)at;
    return (neighbours){crop.first + before, crop.first + lk_min64(before + 1, crop.count - 1),
                        (float)(at - (double)before)};
}

static float between(const float *line, neighbours n) {
    return line[n.before] + n.share * (line[n.after] - line[n.before]);
}

static void enlarge_crop(float *to, const float *image, lk_shape shape, double least, bool mirror,
                         uint64_t random) {
    enum { COLUMNS = 256 };
    const int64_t *side = shape.size + shape.ndim - 2, height = side[0], width = side[1];
    int64_t lines = lk_shape_count(shape) / width;
    span crop[2];
    draw_crop(side, least, random, crop);
    for (int64_t first = 0; first < width; first += COLUMNS) {
        neighbours across[COLUMNS];
        int64_t count = lk_min64(COLUMNS, width - first);
        for (int64_t x = 0; x < count; x++)
            across[x] = neighbours_of(mirror ? width - 1 - first - x : first + x, width, crop[1]);
        for (int64_t line = 0; line < lines; line++) {
            neighbours down = neighbours_of(line % height, height, crop[0]);
            const float *plane = image + (line - line % height) * width;
            for (int64_t x = 0; x < count; x++) {
                float upper = between(plane + down.before * width, across[x]);
                float lower = between(plane + down.after * width, across[x]);
                to[line * width + first + x] = upper + down.share * (lower - upper);
            }
        }
    }
}

void lk_augment(const lk_dataset *dataset, float *to, uint64_t random) {
    const lk_dataset_options *options = &dataset->options;
    if (options->least_crop > 0)
        enlarge_crop(to, dataset->image, dataset->info.x_shape, options->least_crop,
                     options->augment && random >> 63, random);
    else
        shift(to, dataset->image, dataset->info.x_shape, random);
}
