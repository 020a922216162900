/* lockstep evaluate --rollout: each field's error at each lead, beside that of persistence. */
#include "src/io/h5.h"
#include "src/io/run_folder.h"
#include "tools/lockstep/rollout.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Over windows, of one guess at one channel in one call. */
typedef struct {
    double squares, weight; /* over their points */
    double ratios, windows; /* of those whose truth is not all zero */
} error_sums;

enum { MODEL, PERSISTENCE, GUESSES };

typedef struct {
    rollout run;
    predict_input input;
    const lk_channel *latitude; /* in the first input; or NULL */
    double *areas;              /* of one row */
    lk_tensor *sums;            /* error_sums [calls, channels, GUESSES] */
} scoring;

/* The --latitude of the run that trained the model, from malloc; or NULL. */
static char *trained_latitude(const predict_job *job) {
    LK_H5_QUIET;
    LK_H5_SCOPED file = lk_h5_open(lk_run_model(job->model).text);
    char *flags = file < 0 ? NULL : lk_h5_get_text(file, "settings");
    const char *line = flags ? strstr(flags, "\nlatitude=") : NULL;
    const char *name = line ? strchr(line, '=') + 1 : "";
    char *copy = *name && *name != '\n' ? strndup(name, strcspn(name, "\n")) : NULL;
    free(flags);
    lk_error_clear();
    return copy;
}

/* An input on the output's grid, or one of that grid's axes. */
static lk_status find_latitude(scoring *s, const char *name) {
    const lk_field_info *x = s->run.job->info->inputs[0], *y = s->run.y;
    int64_t points = y->channels->values, inner = points;
    s->areas = command_allocate((size_t)points, sizeof *s->areas);
    for (const lk_channel *c = x->channels; c < x->channels + x->channel_count; c++)
        if (y->grid_axes > 0 && !c->is_mark && c->values == points && !strcmp(c->variable, name)) {
            s->latitude = c;
            return LK_OK;
        }
    const lk_dataset_info *data = lk_dataset_describe(s->input.dataset);
    for (int axis = 0; data->grid_axes == y->grid_axes && axis < data->grid_axes; axis++) {
        const lk_axis_info *along = &data->grid[axis];
        inner = lk_max64(inner / along->size, 1);
        if (!along->values || strcmp(along->name, name) != 0)
            continue;
        for (int64_t i = 0; i < points; i++)
            s->areas[i] = fmax(cos(along->values[i / inner % along->size] * M_PI / 180), 0);
        return LK_OK;
    }
    return lk_fail(LK_BAD_INPUT, "--latitude: %s is neither an input nor a coordinate of the grid",
                   command_printable(name).text);
}

/* With `has_gaps`, NAN in the guess is a place to leave out, and not a failure. */
static void add_errors(const scoring *s, error_sums *sums, const double *guess, bool has_gaps,
                       int64_t place, int64_t count) {
    const rollout *r = &s->run;
    double squares = 0, size = 0, weight = 0;
    for (int64_t k = 0, i = place; k < count; k++, i++) {
        if (isnan(r->truth[i]) || r->hidden[i] || (has_gaps && isnan(guess[i])))
            continue;
        double area = s->areas ? s->areas[k] : 1, error = guess[i] - r->truth[i];
        squares += area * error * error;
        size += area * r->truth[i] * r->truth[i];
        weight += area;
    }
    sums->squares += squares;
    sums->weight += weight;
    sums->ratios += size > 0 ? sqrt(squares / size) : 0;
    sums->windows += size > 0;
}

static void add_call(scoring *s, int64_t rows, int64_t call) {
    const rollout *r = &s->run;
    error_sums *sums = (error_sums *)lk_data(s->sums) + call * r->y->channel_count * GUESSES;
    for (int64_t row = 0; row < rows; row++) {
        const double *x = r->x[0] + row * lk_shape_count(s->input.field->row);
        for (int64_t k = 0; s->latitude && k < s->latitude->values; k++)
            s->areas[k] = fmax(cos(x[s->latitude->place + k] * M_PI / 180), 0);
        for (int64_t i = 0; i < r->y->channel_count; i++) {
            const lk_channel *c = &r->y->channels[i];
            int64_t place = row * lk_shape_count(r->y->shape) + c->place;
            add_errors(s, &sums[i * GUESSES + MODEL], r->prediction, false, place, c->values);
            add_errors(s, &sums[i * GUESSES + PERSISTENCE], r->persistence, true, place, c->values);
        }
    }
}

/* Ranks take the batches in turn. */
static lk_status score_own_windows(scoring *s) {
    const predict_job *job = s->run.job;
    int64_t total = s->input.rows;
    s->sums = lk_zeros(LK_SHAPE(s->run.calls, s->run.y->channel_count, GUESSES,
                                sizeof(error_sums) / sizeof(double)),
                       LK_F64);
    lk_status status = s->sums ? LK_OK : lk_error_status();
    command_progress progress = command_progress_begin("rolling out", total);
    for (int64_t first = lk_comm_rank(job->comm) * job->batch; status == LK_OK && first < total;
         first += lk_comm_size(job->comm) * job->batch) {
        int64_t rows = lk_min64(job->batch, total - first);
        for (int64_t call = 0; status == LK_OK && call < s->run.calls; call++)
            if ((status = rollout_call(&s->run, first, rows, call)) == LK_OK)
                add_call(s, rows, call);
        if (command_is_first_rank())
            command_progress_update(&progress, first + rows);
    }
    command_progress_end(&progress);
    return status;
}

static const char *const columns[] = {"rmse", "relative_l2", "persistence_rmse",
                                      "persistence_relative_l2"};

static json_t *describe_series(const scoring *s, const int64_t *channels, int64_t count) {
    const rollout *r = &s->run;
    const char *units = r->y->channels[channels[0]].units;
    json_t *series = json_pack("{s:s*, s:[]}", "units", units, "lead");
    for (size_t i = 0; i < LK_LENGTH(columns); i++)
        json_object_set_new(series, columns[i], json_array());
    for (int64_t i = 0; i < r->calls * count; i++) {
        int64_t call = i / count, c = channels[i % count];
        json_array_append_new(json_object_get(series, "lead"),
                              json_integer(rollout_lead(r, &r->y->channels[c], call)));
        const error_sums *sums =
            (error_sums *)lk_data(s->sums) + (call * r->y->channel_count + c) * GUESSES;
        for (size_t k = 0; k < LK_LENGTH(columns); k++) {
            error_sums of = sums[k / 2];
            double value = k % 2 ? of.ratios / of.windows : sqrt(of.squares / of.weight);
            json_array_append_new(json_object_get(series, columns[k]),
                                  isfinite(value) ? json_real(value) : json_null());
        }
    }
    return series;
}

static json_t *describe_errors(const scoring *s, const char *latitude) {
    const lk_field_info *y = s->run.y;
    int64_t *channels = command_allocate((size_t)y->channel_count, sizeof *channels);
    json_t *fields = json_object();
    for (int64_t c = 0, count; c < y->channel_count; c++)
        if ((count = rollout_series(&s->run, c, channels)) > 0)
            json_object_set_new(fields, rollout_series_name(&s->run, &y->channels[c]).text,
                                describe_series(s, channels, count));
    free(channels);
    return json_pack("{s:I, s:s*, s:o}", "windows", (json_int_t)s->input.rows, "latitude", latitude,
                     "fields", fields);
}

static lk_status score(scoring *s, predict_job *job, const char *latitude) {
    LK_TRY(rollout_open(&s->run, job, &s->input));
    LK_TRY(latitude ? find_latitude(s, latitude) : LK_OK);
    LK_TRY(lk_comm_agree(job->comm, score_own_windows(s)));
    return lk_all_reduce(job->comm, s->sums);
}

json_t *evaluate_rollout(predict_job *job, const char *latitude) {
    char *trained = latitude ? NULL : trained_latitude(job);
    latitude = !latitude ? trained : strcmp(latitude, "none") == 0 ? NULL : latitude;
    scoring s = {0};
    json_t *errors = score(&s, job, latitude) == LK_OK ? describe_errors(&s, latitude) : NULL;
    rollout_close(&s.run);
    predict_input_close(&s.input);
    lk_free(s.sums);
    free(s.areas);
    free(trained);
    return errors;
}

static void print_series(const char *name, const json_t *series) {
    const char *units = json_string_value(json_object_get(series, "units"));
    printf("\n%s%s%s\n%6s %12s %12s   %s\n", command_printable(name).text, units ? ", in " : "",
           command_printable(units ? units : "").text, "lead", "rmse", "relative_l2",
           "the same for persistence");
    const json_t *leads = json_object_get(series, "lead");
    for (size_t i = 0; i < json_array_size(leads); i++) {
        printf("%6lld", (long long)json_integer_value(json_array_get(leads, i)));
        for (size_t k = 0; k < LK_LENGTH(columns); k++) {
            const json_t *value = json_array_get(json_object_get(series, columns[k]), i);
            if (json_is_null(value))
                printf(" %12s", "-");
            else
                printf(" %12.4g", json_number_value(value));
        }
        putchar('\n');
    }
}

void print_rollout(const json_t *errors) {
    const char *latitude = json_string_value(json_object_get(errors, "latitude")), *name;
    printf("\nrollouts from %lld windows%s%s\n",
           (long long)json_integer_value(json_object_get(errors, "windows")),
           latitude ? ", weighted by the cosine of " : "",
           command_printable(latitude ? latitude : "").text);
    json_t *series;
    json_object_foreach(json_object_get(errors, "fields"), name, series) {
        print_series(name, series);
    }
}
