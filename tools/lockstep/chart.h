/* Pictures as SVG: line charts, whose panels share their runs and horizontal axis, and fields. */
#ifndef LK_TOOLS_CHART_H
#define LK_TOOLS_CHART_H

#include "tools/lockstep/command.h"

#include <stdio.h>

enum { CURVE_POINTS = 512, CHART_MAX_RUNS = 32 };

/* The mean and range of some neighbouring values. */
typedef struct {
    double x, y, lowest, highest;
    int64_t count;
} curve_point;

/* Any number of values in fixed memory: when it is full, neighbours merge. Zeroed, it is empty. */
typedef struct {
    int count, halvings;
    curve_point points[CURVE_POINTS];
    bool has_failed; /* some value was not finite, first at `failure_x` */
    double failure_x;
} curve;

void curve_add(curve *line, double x, double y);

typedef enum { SCALE_AUTO, SCALE_LINEAR, SCALE_LOG } chart_scale;

typedef struct {
    const char *title; /* any bytes */
    chart_scale scale;
    curve *curves; /* one for each run */
} chart_panel;

typedef struct {
    const char *x_title;
    int runs, panels;
    char **run_names; /* any bytes */
    const chart_panel *panel;
} chart;

void chart_write(const chart *figure, FILE *out);

/* One field, to be drawn three times: as it is, as predicted, and the difference. */
typedef struct {
    const char *title;                /* any bytes */
    lk_axis_info down, across;        /* the first has one place if the field is a line */
    const double *truth, *prediction; /* [down, across], with NAN for gaps */
} field_strip;

/* chart_fields.c. All have one size. */
void field_chart_write(const field_strip *strips, int count, FILE *out);

void chart_begin(FILE *out, int width, int height);
/* Any bytes as text: the last `most` or so, since the ends of paths tell them apart. */
void chart_write_name(FILE *out, const char *name, size_t most);

#endif
