/* Fields as SVG: maps for a grid of two axes, and lines for one of one. */
#include "tools/lockstep/chart.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define STB_IMAGE_WRITE_IMPLEMENTATION
#define STBI_WRITE_NO_STDIO
#include <stb_image_write.h>

enum {
    BOX = 260,
    LEFT = 64,
    TOP = 44,
    PANEL_WIDTH = LEFT + BOX + 16,
    BELOW = 62,
    MOST_PIXELS = 520
};
enum { TRUTH, PREDICTION, ERROR, PANELS };

typedef struct {
    double low, high;
} range;

static double value_at(const field_strip *strip, int panel, int64_t i) {
    return panel == TRUTH        ? strip->truth[i]
           : panel == PREDICTION ? strip->prediction[i]
                                 : strip->prediction[i] - strip->truth[i];
}

/* The truth's, so that both look alike where they are; for the error, even around zero. */
static range range_of(const field_strip *strip, int panel) {
    range r = {INFINITY, -INFINITY};
    for (int64_t i = 0; i < strip->across.size * strip->down.size; i++) {
        double value = value_at(strip, panel == ERROR ? ERROR : TRUTH, i);
        if (fabs(value) < 1e300)
            r = (range){fmin(r.low, panel == ERROR ? -fabs(value) : value),
                        fmax(r.high, panel == ERROR ? fabs(value) : value)};
    }
    if (r.low > r.high)
        r = (range){0, 0};
    double margin = r.low < r.high ? 0 : fmax(1, 0.1 * fabs(r.low));
    return (range){r.low - margin, r.high + margin};
}

static double share_of(range r, double value) {
    return fmin(fmax((value - r.low) / (r.high - r.low), 0), 1);
}

/* Values go from dark to light, and errors from blue through white to red. Gaps are grey. */
static void colour_of(double value, range r, int panel, unsigned char *rgb) {
    static const unsigned char stops[2][5][3] = {
        {{60, 10, 90}, {55, 85, 140}, {35, 145, 140}, {100, 200, 95}, {250, 230, 40}},
        {{20, 70, 150}, {115, 170, 215}, {250, 250, 250}, {235, 140, 110}, {165, 20, 35}}};
    double at = 4 * share_of(r, value);
    int below = (int)fmin(at, 3);
    const unsigned char *low = stops[panel == ERROR][below],
                        *high = stops[panel == ERROR][below + 1];
    for (int i = 0; i < 3; i++)
        rgb[i] =
            isnan(value) ? 190 : (unsigned char)lround(low[i] + (at - below) * (high[i] - low[i]));
}

static void write_base64(void *out, void *data, int size) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    const unsigned char *bytes = data;
    for (int i = 0; i < size; i += 3) {
        unsigned word = 0;
        for (int k = 0; k < 3; k++)
            word = word << 8 | (i + k < size ? bytes[i + k] : 0);
        for (int k = 0; k < 4; k++)
            fputc(i + k <= size ? digits[word >> (18 - 6 * k) & 63] : '=', out);
    }
}

static void write_image(FILE *out, const unsigned char *rgb, int columns, int rows, int top,
                        int height) {
    fprintf(out,
            "<image x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\" preserveAspectRatio=\"none\" "
            "style=\"image-rendering:pixelated\" href=\"data:image/png;base64,",
            LEFT, top, BOX, height);
    stbi_write_png_to_func(write_base64, out, columns, rows, 3, rgb, 0);
    fputs("\"/>\n", out);
}

static void write_number(FILE *out, int x, int y, const char *anchor, double value) {
    fprintf(out, "<text x=\"%d\" y=\"%d\" text-anchor=\"%s\">%.4g</text>\n", x, y, anchor,
            value + 0.0);
}

static double coordinate(const lk_axis_info *axis, int64_t i) {
    return axis->values ? axis->values[i] : (double)i;
}

static int height_of(const field_strip *strip) {
    int64_t in_proportion = BOX * strip->down.size / strip->across.size;
    return (int)lk_min64(lk_max64(in_proportion, BOX / 2), BOX);
}

/* Coordinates rise upwards. */
static void write_map(FILE *out, const field_strip *strip, int panel, range r) {
    int64_t across = strip->across.size, down = strip->down.size;
    int columns = (int)lk_min64(across, MOST_PIXELS), rows = (int)lk_min64(down, MOST_PIXELS);
    bool rises = coordinate(&strip->down, down - 1) > coordinate(&strip->down, 0);
    unsigned char *rgb = command_allocate((size_t)columns * (size_t)rows + BOX, 3);
    for (int64_t i = 0; i < (int64_t)rows * columns; i++) {
        int64_t row = (rises ? rows - 1 - i / columns : i / columns) * down / rows;
        colour_of(value_at(strip, panel, row * across + i % columns * across / columns), r, panel,
                  rgb + 3 * i);
    }
    int bottom = TOP + height_of(strip);
    write_image(out, rgb, columns, rows, TOP, bottom - TOP);
    for (int64_t i = 0; i < BOX; i++)
        colour_of(r.low + (r.high - r.low) * (double)i / (BOX - 1), r, panel, rgb + 3 * i);
    write_image(out, rgb, BOX, 1, bottom + 24, 10);
    free(rgb);
    write_number(out, LEFT, bottom + 48, "start", r.low);
    write_number(out, LEFT + BOX, bottom + 48, "end", r.high);
    write_number(out, LEFT - 5, TOP + 10, "end", coordinate(&strip->down, rises ? down - 1 : 0));
    write_number(out, LEFT - 5, bottom, "end", coordinate(&strip->down, rises ? 0 : down - 1));
    fprintf(out, "<text x=\"%d\" y=\"%d\" text-anchor=\"end\">", LEFT - 5, (TOP + bottom) / 2 + 4);
    chart_write_name(out, strip->down.name, 8);
    fputs("</text>\n", out);
}

/* It breaks at gaps. */
static void write_line(FILE *out, const field_strip *strip, int panel, range r) {
    int64_t size = strip->across.size, step = lk_divide_up(size, MOST_PIXELS);
    int height = height_of(strip);
    fprintf(out, "<path fill=\"none\" stroke=\"%s\" stroke-width=\"1.6\" d=\"",
            panel == ERROR ? "#d55e00" : "#0072b2");
    char command = 'M';
    for (int64_t i = 0; i < size; i += step) {
        double value = value_at(strip, panel, i);
        if (!isnan(value))
            fprintf(out, "%c%.1f %.1f", command,
                    LEFT + BOX * (double)i / (double)lk_max64(size - 1, 1),
                    TOP + height * (1 - share_of(r, value)));
        command = isnan(value) ? 'M' : 'L';
    }
    fputs("\"/>\n", out);
    write_number(out, LEFT - 5, TOP + 10, "end", r.high);
    write_number(out, LEFT - 5, TOP + height, "end", r.low);
}

static void write_panel(FILE *out, const field_strip *strip, int panel) {
    static const char *const titles[] = {"truth", "prediction", "prediction - truth"};
    int bottom = TOP + height_of(strip);
    (strip->down.size > 1 ? write_map : write_line)(out, strip, panel, range_of(strip, panel));
    fprintf(out,
            "<rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\" fill=\"none\" stroke=\"#888\"/>\n",
            LEFT, TOP, BOX, bottom - TOP);
    fprintf(out, "<text x=\"%d\" y=\"%d\">%s</text>\n", LEFT, TOP - 6, titles[panel]);
    write_number(out, LEFT, bottom + 15, "start", coordinate(&strip->across, 0));
    write_number(out, LEFT + BOX, bottom + 15, "end",
                 coordinate(&strip->across, strip->across.size - 1));
    fprintf(out, "<text x=\"%d\" y=\"%d\" text-anchor=\"middle\">", LEFT + BOX / 2, bottom + 15);
    chart_write_name(out, strip->across.name, 20);
    fputs("</text>\n", out);
}

void field_chart_write(const field_strip *strips, int count, FILE *out) {
    int height = TOP + height_of(strips) + (strips->down.size > 1 ? BELOW : BELOW / 2);
    chart_begin(out, PANELS * PANEL_WIDTH, count * height);
    for (int i = 0; i < count; i++) {
        fprintf(out, "<text x=\"%d\" y=\"%d\" font-size=\"14\" font-weight=\"bold\">", LEFT,
                i * height + 20);
        chart_write_name(out, strips[i].title, 100);
        fputs("</text>\n", out);
        for (int panel = 0; panel < PANELS; panel++) {
            fprintf(out, "<g transform=\"translate(%d %d)\">\n", panel * PANEL_WIDTH, i * height);
            write_panel(out, &strips[i], panel);
            fputs("</g>\n", out);
        }
    }
    fputs("</svg>\n", out);
}
