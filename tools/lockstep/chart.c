#include "tools/lockstep/chart.h"

#include <math.h>
#include <string.h>
#include <utf8proc.h>

enum {
    PANEL_WIDTH = 480,
    PANEL_HEIGHT = 310,
    LEFT = 66,
    TOP = 34,
    PLOT_WIDTH = PANEL_WIDTH - LEFT - 24,
    PLOT_HEIGHT = PANEL_HEIGHT - TOP - 48,
    LEGEND_ROW = 20,
    MAX_TICKS = 16,
    MARKED_POINTS = 40, /* curves with more have no dots */
};

static curve_point merge(curve_point a, curve_point b) {
    double share = (double)b.count / (double)(a.count + b.count);
    return (curve_point){a.x + share * (b.x - a.x), a.y + share * (b.y - a.y),
                         fmin(a.lowest, b.lowest), fmax(a.highest, b.highest), a.count + b.count};
}

void curve_add(curve *line, double x, double y) {
    if (!(fabs(y) < 1e300)) {
        line->failure_x = line->has_failed ? line->failure_x : x;
        line->has_failed = true;
        return;
    }
    curve_point point = {x, y, y, y, 1}, *points = line->points;
    if (line->count > 0 && points[line->count - 1].count < INT64_C(1) << line->halvings) {
        points[line->count - 1] = merge(points[line->count - 1], point);
        return;
    }
    if (line->count == CURVE_POINTS) {
        line->count /= 2;
        line->halvings++;
        for (int i = 0; i < line->count; i++)
            points[i] = merge(points[2 * i], points[2 * i + 1]);
    }
    points[line->count++] = point;
}

typedef struct {
    double low, high;
    bool log;
    int ticks;
    double tick[MAX_TICKS];
} axis;

static void widen(axis *along, double value) {
    along->low = fmin(along->low, value);
    along->high = fmax(along->high, value);
}

/* From 0 to 1. */
static double place(const axis *along, double value) {
    if (along->log)
        return log(fmax(value, along->low) / along->low) / log(along->high / along->low);
    return (value - along->low) / (along->high - along->low);
}

static void add_tick(axis *along, double value) {
    double share = along->log && value < along->low ? -1 : place(along, value);
    if (share > -1e-9 && share < 1 + 1e-9 && along->ticks < MAX_TICKS)
        along->tick[along->ticks++] = value + 0.0; /* never -0 */
}

static void add_linear_ticks(axis *along, double least_step) {
    double rough = (along->high - along->low) / 7, power = pow(10, floor(log10(rough)));
    double step = fmax(power * (rough > 5 * power ? 10 : rough > 2 * power ? 5 : 2), least_step);
    for (int i = 0; i < MAX_TICKS; i++)
        add_tick(along, (floor(along->low / step) + i) * step);
}

static void add_log_ticks(axis *along) {
    int first = (int)floor(log10(along->low)), last = (int)ceil(log10(along->high));
    for (int decade = first; decade <= last; decade += 1 + (last - first) / 9) {
        add_tick(along, pow(10, decade));
        if (last - first <= 4) {
            add_tick(along, 2 * pow(10, decade));
            add_tick(along, 5 * pow(10, decade));
        }
    }
}

static axis horizontal_axis(const chart *figure) {
    axis x = {0};
    for (const chart_panel *panel = figure->panel; panel < figure->panel + figure->panels; panel++)
        for (const curve *line = panel->curves; line < panel->curves + figure->runs; line++) {
            widen(&x, line->failure_x);
            for (int i = 0; i < line->count; i++)
                widen(&x, line->points[i].x);
        }
    x.high = x.high > x.low + 1e-9 ? 1.02 * x.high : x.low + 1;
    add_linear_ticks(&x, strcmp(figure->x_title, "step") == 0);
    return x;
}

static axis vertical_axis(const chart_panel *panel, int runs) {
    axis y = {.low = INFINITY, .high = -INFINITY};
    for (const curve *line = panel->curves; line < panel->curves + runs; line++)
        for (int i = 0; i < line->count; i++) {
            widen(&y, line->points[i].lowest);
            widen(&y, line->points[i].highest);
        }
    if (y.low > y.high)
        y = (axis){.low = 0, .high = 1};
    double ratio = y.low > 0 ? y.high / y.low : 0;
    y.log = panel->scale != SCALE_LINEAR && isfinite(10 * ratio) &&
            ratio > (panel->scale == SCALE_LOG ? 1.001 : 20);
    if (y.log) {
        y.low /= fmin(pow(ratio, 0.04), 3);
        y.high *= fmin(pow(ratio, 0.04), 3);
    } else {
        double margin = fmax(0.04 * (y.high - y.low), fmax(1e-4 * fabs(y.high), 1e-30));
        if (y.high == y.low)
            margin = y.high == 0 ? 1 : fmax(0.1 * fabs(y.high), margin);
        y.low -= margin;
        y.high += margin;
    }
    if (y.log && ratio > 10)
        add_log_ticks(&y);
    else
        add_linear_ticks(&y, 0);
    return y;
}

static double pixel_x(const axis *x, double value) {
    return LEFT + PLOT_WIDTH * place(x, value);
}

static double pixel_y(const axis *y, double value) {
    return TOP + PLOT_HEIGHT * (1 - place(y, value));
}

/* Okabe and Ito's colours, which colour-blind readers can tell apart. */
static const char *colour(int run) {
    static const char *const colours[] = {"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                                          "#e69f00", "#56b4e9", "#000000", "#999999"};
    return colours[run % 8];
}

static void write_stroke(FILE *out, int run) {
    static const char *const dashes[] = {"none", "7 3", "2 3", "8 3 2 3"};
    fprintf(out, " fill=\"none\" stroke=\"%s\" stroke-width=\"1.6\" stroke-dasharray=\"%s\"",
            colour(run), dashes[run / 8]);
}

static void write_grid(FILE *out, const axis *x, const axis *y) {
    for (int i = 0; i < x->ticks; i++) {
        double at = pixel_x(x, x->tick[i]), unit = x->high > 2e6 ? 1e6 : x->high > 2e4 ? 1e3 : 1;
        fprintf(out, "<path d=\"M%.1f %dv%d\" stroke=\"#e6e6e6\"/>", at, TOP, PLOT_HEIGHT);
        fprintf(out, "<text class=\"x\" x=\"%.1f\" y=\"%d\" text-anchor=\"middle\">%g%s</text>\n",
                at, TOP + PLOT_HEIGHT + 17, x->tick[i] / unit,
                unit == 1 || x->tick[i] == 0 ? ""
                : unit == 1e3                ? "k"
                                             : "M");
    }
    for (int i = 0; i < y->ticks; i++) {
        double at = pixel_y(y, y->tick[i]);
        fprintf(out, "<path d=\"M%d %.1fh%d\" stroke=\"#e6e6e6\"/>", LEFT, at, PLOT_WIDTH);
        fprintf(out,
                "<text class=\"y\" x=\"%d\" y=\"%.1f\" dy=\"4\" text-anchor=\"end\">%g</text>\n",
                LEFT - 7, at, y->tick[i]);
    }
    fprintf(out,
            "<rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\" fill=\"none\" stroke=\"#888\"/>\n",
            LEFT, TOP, PLOT_WIDTH, PLOT_HEIGHT);
}

/* Shades the range of the values that were merged. */
static void write_band(FILE *out, const curve *line, int run, const axis *x, const axis *y) {
    fprintf(out, "<polygon fill=\"%s\" fill-opacity=\"0.18\" points=\"", colour(run));
    for (int i = 0; i < 2 * line->count; i++) {
        bool upper = i < line->count;
        const curve_point *point = &line->points[upper ? i : 2 * line->count - 1 - i];
        fprintf(out, "%.1f,%.1f ", pixel_x(x, point->x),
                pixel_y(y, upper ? point->highest : point->lowest));
    }
    fputs("\"/>\n", out);
}

static void write_curve(FILE *out, const curve *line, int run, const axis *x, const axis *y) {
    fputs("<polyline stroke-linejoin=\"round\"", out);
    write_stroke(out, run);
    fputs(" points=\"", out);
    for (int i = 0; i < line->count; i++)
        fprintf(out, "%.1f,%.1f ", pixel_x(x, line->points[i].x), pixel_y(y, line->points[i].y));
    fputs("\"/>\n", out);
    for (int i = 0; i < line->count && line->count <= MARKED_POINTS; i++)
        fprintf(out, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"2.5\" fill=\"%s\"/>\n",
                pixel_x(x, line->points[i].x), pixel_y(y, line->points[i].y), colour(run));
    if (line->has_failed)
        fprintf(out,
                "<text x=\"%.1f\" y=\"%d\" text-anchor=\"middle\" fill=\"%s\" "
                "font-weight=\"bold\">NaN</text>\n",
                pixel_x(x, line->failure_x), TOP + 14, colour(run));
}

void chart_write_name(FILE *out, const char *name, size_t most) {
    if (strlen(name) > most) {
        fputs("...", out);
        for (name += strlen(name) - most; (*name & 0xC0) == 0x80;)
            name++;
    }
    while (*name) {
        utf8proc_int32_t code;
        name += lk_max64(utf8proc_iterate((const utf8proc_uint8_t *)name, -1, &code), 1);
        bool allowed = code >= ' ' && code != 0xFFFE && code != 0xFFFF;
        if (allowed && code < 127 && !strchr("<>&\"'", code))
            fputc(code, out);
        else
            fprintf(out, "&#%d;", allowed ? code : 0xFFFD);
    }
}

static void write_panel(FILE *out, const chart *figure, const chart_panel *panel, const axis *x) {
    axis y = vertical_axis(panel, figure->runs);
    fprintf(out, "<text x=\"%d\" y=\"%d\" font-size=\"14\" font-weight=\"bold\">", LEFT, TOP - 10);
    chart_write_name(out, panel->title, PLOT_WIDTH / 8);
    fprintf(out, "%s</text>\n", y.log ? " (log scale)" : "");
    fprintf(out, "<text x=\"%d\" y=\"%d\" text-anchor=\"middle\">%s</text>\n",
            LEFT + PLOT_WIDTH / 2, TOP + PLOT_HEIGHT + 35, figure->x_title);
    write_grid(out, x, &y);
    for (int run = 0; run < figure->runs; run++)
        if (panel->curves[run].halvings > 0)
            write_band(out, &panel->curves[run], run, x, &y);
    for (int run = 0; run < figure->runs; run++)
        write_curve(out, &panel->curves[run], run, x, &y);
}

static void write_legend(FILE *out, const chart *figure, int top, int width) {
    for (int run = 0; run < figure->runs; run++) {
        int y = top + LEGEND_ROW * run;
        fprintf(out, "<path d=\"M%d %dh28\"", LEFT, y);
        write_stroke(out, run);
        fprintf(out, "/><text class=\"run\" x=\"%d\" y=\"%d\" font-size=\"13\">", LEFT + 36, y + 4);
        chart_write_name(out, figure->run_names[run], (size_t)(width - LEFT - 36) / 8);
        fputs("</text>\n", out);
    }
}

void chart_begin(FILE *out, int width, int height) {
    fprintf(out,
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" "
            "viewBox=\"0 0 %d %d\" font-family=\"sans-serif\" font-size=\"12\" fill=\"#222\">\n"
            "<rect width=\"100%%\" height=\"100%%\" fill=\"white\"/>\n",
            width, height, width, height);
}

void chart_write(const chart *figure, FILE *out) {
    int width = 2 * PANEL_WIDTH, panels_height = (figure->panels + 1) / 2 * PANEL_HEIGHT;
    int height = panels_height + LEGEND_ROW * (figure->runs + 1);
    chart_begin(out, width, height);
    axis x = horizontal_axis(figure);
    for (int i = 0; i < figure->panels; i++) {
        fprintf(out, "<g transform=\"translate(%d %d)\">\n", i % 2 * PANEL_WIDTH,
                i / 2 * PANEL_HEIGHT);
        write_panel(out, figure, &figure->panel[i], &x);
        fputs("</g>\n", out);
    }
    write_legend(out, figure, panels_height + LEGEND_ROW / 2, width);
    fputs("</svg>\n", out);
}
