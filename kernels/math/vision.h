/* What the vision kernels of all devices share; calls/vision.h has their contracts. */
#ifndef LK_MATH_VISION_H
#define LK_MATH_VISION_H

#include "kernels/math/portable.h"

/* The rows of batch norm's two tables. */
enum { LK_MOMENT_COUNT, LK_MOMENT_MEAN, LK_MOMENT_SQUARED_DEVIATIONS, LK_MOMENTS };
enum { LK_BATCH_COUNT, LK_BATCH_MEAN, LK_BATCH_VARIANCE, LK_BATCH_UNBIASED, LK_BATCH_STATISTICS };

enum { LK_SPATIAL_AXES = 3 };

/* A window sliding over depth, height and width; images with fewer axes have leading sizes of 1.
 * Along each axis, tap t of output o reads input o * stride - padding + t * dilation. Taps are
 * numbered like places. Counts of places and taps, and padded sizes, are positive and fit int32. */
typedef struct {
    int32_t in[LK_SPATIAL_AXES], out[LK_SPATIAL_AXES], size[LK_SPATIAL_AXES];
    int32_t stride[LK_SPATIAL_AXES], padding[LK_SPATIAL_AXES], dilation[LK_SPATIAL_AXES];
} lk_window;

typedef struct {
    int first, end;
} lk_interval;

/* The inputs, of `count`, under the window of output `at`. */
LK_FUNCTION lk_interval lk_inputs_under(int at, int count, int size, int stride, int padding) {
    int first = at * stride - padding, end = first + size;
    lk_interval inputs = {first < 0 ? 0 : first, end < count ? end : count};
    return inputs;
}

/* The outputs, of `count`, whose windows hold input `at`. */
LK_FUNCTION lk_interval lk_outputs_over(int at, int count, int size, int stride, int padding) {
    int padded = at + padding, end = padded / stride + 1;
    lk_interval outputs = {padded < size ? 0 : (padded - size) / stride + 1,
                           end < count ? end : count};
    return outputs;
}

/* The places that one place of a pooling's result gathers from. */
typedef struct {
    lk_interval axis[LK_SPATIAL_AXES];
    int height, width;   /* of the image that they lie in */
    int64_t image_start; /* places before that image */
} lk_box;

/* `at` counts places through all rows: of the window's input if `backward`, else of its output. */
LK_FUNCTION lk_box lk_box_for(lk_window window, bool backward, int64_t at) {
    int places = 1, other_places = 1, own[LK_SPATIAL_AXES], other[LK_SPATIAL_AXES];
    for (int a = 0; a < LK_SPATIAL_AXES; a++) {
        int in = window.in[a], out = window.out[a];
        places *= own[a] = backward ? in : out;
        other_places *= other[a] = backward ? out : in;
    }
    lk_box box;
    box.height = other[1];
    box.width = other[2];
    box.image_start = at / places * other_places;
    for (int a = LK_SPATIAL_AXES - 1, place = (int)(at % places); a >= 0; place /= own[a--]) {
        int index = place % own[a], size = window.size[a], stride = window.stride[a];
        box.axis[a] = backward ? lk_outputs_over(index, other[a], size, stride, window.padding[a])
                               : lk_inputs_under(index, other[a], size, stride, window.padding[a]);
    }
    return box;
}

#define FOR_EACH_PLACE(place, box)                                                                 \
    for (int d = (box).axis[0].first; d < (box).axis[0].end; d++)                                  \
        for (int h = (box).axis[1].first; h < (box).axis[1].end; h++)                              \
            for (int line = (d * (box).height + h) * (box).width,                                  \
                     place = line + (box).axis[2].first;                                           \
                 place < line + (box).axis[2].end; place++)

/* The input place that tap `tap` of output place `place` reads; -1 in the padding. */
LK_FUNCTION int lk_tap_source(lk_window window, int place, int tap) {
    int source = 0, step = 1;
    for (int a = LK_SPATIAL_AXES - 1; a >= 0; a--) {
        int at = place % window.out[a] * window.stride[a] - window.padding[a] +
                 tap % window.size[a] * window.dilation[a];
        if (at < 0 || at >= window.in[a])
            return -1;
        source += at * step;
        step *= window.in[a];
        place /= window.out[a];
        tap /= window.size[a];
    }
    return source;
}

/* The reverse: the output place whose tap `tap` reads input place `place`; -1 if there is none. */
LK_FUNCTION int lk_tap_reader(lk_window window, int place, int tap) {
    int reader = 0, step = 1;
    for (int a = LK_SPATIAL_AXES - 1; a >= 0; a--) {
        int at =
            place % window.in[a] + window.padding[a] - tap % window.size[a] * window.dilation[a];
        if (at < 0 || at % window.stride[a] != 0 || at / window.stride[a] >= window.out[a])
            return -1;
        reader += at / window.stride[a] * step;
        step *= window.out[a];
        place /= window.in[a];
        tap /= window.size[a];
    }
    return reader;
}

#endif
