#include "tools/lockstep/table_survey.h"

#include "tools/lockstep/cell.h"
#include "tools/lockstep/workbook.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    LIKELY_CATEGORIES = 1000, /* more need --categories */
    MAX_CATEGORIES = 1 << 16,
    MAX_CATEGORY_BYTES = 32 << 20, /* of all columns, counting CATEGORY_OVERHEAD for each */
    CATEGORY_OVERHEAD = 128,
    LEAST_IDENTIFIERS = 20,
};

static lk_status add_target(table_survey *survey, column_survey *column) {
    if (column->role == COLUMN_TARGET)
        return lk_fail(LK_BAD_INPUT, "--label names '%s' twice",
                       command_printable(column->name).text);
    column->role = COLUMN_TARGET;
    survey->target[survey->targets++] = column;
    return LK_OK;
}

static lk_status drop(table_survey *survey, column_survey *column) {
    (void)survey;
    if (column->role == COLUMN_TARGET)
        return lk_fail(LK_BAD_INPUT, "both --label and --drop name '%s'",
                       command_printable(column->name).text);
    column->role = COLUMN_DROPPED;
    return LK_OK;
}

static lk_status force_categories(table_survey *survey, column_survey *column) {
    (void)survey;
    column->forced_categories = true;
    column->role = column->role == COLUMN_INDEX ? COLUMN_INPUT : column->role;
    return LK_OK;
}

/* Names may hold commas themselves, so the longest one that fits is taken. */
static lk_status for_each_named(table_survey *survey, const table_file *table, const char *list,
                                lk_status (*apply)(table_survey *, column_survey *)) {
    enum { MOST_COMMAS_IN_A_NAME = 8 };
    for (const char *next = list; next;) {
        const char *ends[MOST_COMMAS_IN_A_NAME + 1] = {strchrnul(next, ',')};
        int last = 0;
        for (; last < MOST_COMMAS_IN_A_NAME && *ends[last]; last++)
            ends[last + 1] = strchrnul(ends[last] + 1, ',');
        size_t source;
        for (;; last--) {
            char *name = command_format("%.*s", (int)(ends[last] - next), next);
            lk_status status = table_find(table, name, &source);
            free(name);
            if (status == LK_OK)
                break;
            if (last == 0)
                return status;
        }
        LK_TRY(apply(survey, &survey->columns[source]));
        next = *ends[last] ? ends[last] + 1 : NULL;
    }
    return LK_OK;
}

/* What pandas and readr call a column that had no name when they read it. */
static bool is_made_up_name(const char *name) {
    size_t prefix = !strncasecmp(name, "Unnamed: ", 9) ? 9 : !strncmp(name, "...", 3) ? 3 : 0;
    return prefix && name[prefix] && !name[prefix + strspn(name + prefix, "0123456789.")];
}

static lk_status choose_columns(table_survey *survey, const table_file *table) {
    const table_facts *facts = table_describe(table);
    const import_job *job = survey->job;
    survey->count = facts->columns;
    survey->columns = command_allocate(facts->columns, sizeof *survey->columns);
    survey->target = command_allocate(facts->columns, sizeof *survey->target);
    for (size_t i = 0; i < facts->columns; i++)
        survey->columns[i] = (column_survey){
            .name = command_format("%s", facts->names[i]),
            .role = !*facts->names[i]                  ? COLUMN_DROPPED
                    : is_made_up_name(facts->names[i]) ? COLUMN_INDEX
                                                       : COLUMN_INPUT,
            .counts_rows = true,
            .lowest = INFINITY,
            .highest = -INFINITY,
        };
    survey->label_row = command_allocate(facts->columns, sizeof *survey->label_row);
    LK_TRY(for_each_named(survey, table, job->label, add_target));
    LK_TRY(for_each_named(survey, table, job->drop, drop));
    LK_TRY(for_each_named(survey, table, job->categories, force_categories));
    if (job->task != LK_TARGETS_AUTO && survey->targets == 0)
        return lk_fail(LK_BAD_INPUT, "--task needs --label");
    return LK_OK;
}

static bool is_read(const column_survey *column) {
    return column->role != COLUMN_DROPPED && column->role != COLUMN_INDEX;
}

table_file *table_survey_open(table_survey *survey, size_t input) {
    table_file *table = table_open(survey->job->inputs.items[input], &survey->format);
    if (!table)
        return NULL;
    lk_status status = survey->columns ? LK_OK : choose_columns(survey, table);
    for (size_t i = 0; i < survey->count && status == LK_OK; i++)
        if (is_read(&survey->columns[i]))
            status = table_find(table, survey->columns[i].name, &survey->columns[i].source);
    if (status == LK_OK)
        return table;
    table_close(table);
    return NULL;
}

/* Among declared categories, NA may be Namibia. */
static bool is_gap(const column_survey *column, const table_file *table) {
    const char *text = table_text(table, column->source);
    return column->forced_categories ? !*text : cell_is_missing(text);
}

/* The first column whose value is missing and will not be filled in, or NULL. */
static const column_survey *find_gap(const table_survey *survey, const table_file *table) {
    for (size_t i = 0; i < survey->count; i++) {
        const column_survey *column = &survey->columns[i];
        bool needed = survey->job->fill_missing ? column->role == COLUMN_TARGET : is_read(column);
        if (needed && is_gap(column, table))
            return column;
    }
    return NULL;
}

static bool is_first_row(const table_file *table) {
    const table_facts *facts = table_describe(table);
    return facts->line == facts->header_line + 1;
}

lk_status table_survey_next(table_survey *survey, table_file *table, bool *found) {
    for (;; survey->incomplete_rows++) {
        LK_TRY(table_next(table, found));
        const column_survey *gap = *found ? find_gap(survey, table) : NULL;
        if (!gap)
            return LK_OK;
        if (!survey->job->skip_incomplete)
            return table_fail(
                table, gap->source, "is a missing value; fill it in, or give %s%s",
                gap->role == COLUMN_TARGET ? "--skip-incomplete"
                                           : "--fill-missing, --skip-incomplete or --drop",
                *table_text(table, gap->source) && !gap->numbers ? ", or --categories if it is one"
                : is_first_row(table) ? ", or --ignore-lines if the line holds units"
                                      : "");
    }
}

static lk_status note_number(column_survey *column, const table_file *table, double value) {
    if (column->words)
        return table_fail(table, column->source,
                          "is a number, but '%s' on line %" PRId64 " is not; correct one, or give "
                          "--categories, --drop, or --ignore-lines for a line of units",
                          command_printable(column->first_text).text, column->first_line);
    if (!(fabs(value) <= FLT_MAX))
        return table_fail(table, column->source, "is too large for float32");
    /* Spreadsheets turn numbers like 1.5 into dates unasked. */
    bool is_date = cell_is_date(table_text(table, column->source));
    if (column->numbers && is_date != column->has_dates)
        return table_fail(table, column->source,
                          "is %s date, unlike '%s' on line %" PRId64
                          "; correct one, or give --drop",
                          is_date ? "a" : "not a", command_printable(column->first_text).text,
                          column->first_line);
    column->has_dates = is_date;
    column->numbers++;
    column->lowest = fmin(column->lowest, value);
    column->highest = fmax(column->highest, value);
    column->has_fractions |= value != floor(value);
    column->has_tiny |= value != 0 && fabs(value) < FLT_MIN;
    column->counts_rows &= !is_date && (isnan(column->previous) || value == column->previous + 1);
    column->previous = value;
    return LK_OK;
}

static bool has_repeats(const column_survey *column) {
    return name_set_count(&column->categories) < column->words;
}

static bool may_be_identifier(const column_survey *column) {
    return column->role == COLUMN_INPUT && !column->forced_categories && column->units_differ &&
           !has_repeats(column);
}

static lk_status add_category(table_survey *survey, column_survey *column,
                              const table_file *table) {
    const char *text = table_text(table, column->source);
    name_set_add(&column->categories, text);
    survey->category_bytes += strlen(text) + CATEGORY_OVERHEAD;
    bool expected = column->forced_categories || column->role == COLUMN_TARGET;
    int64_t count = name_set_count(&column->categories);
    if (count > LIKELY_CATEGORIES && may_be_identifier(column))
        column->role = COLUMN_IDENTIFIER;
    else if (count > (expected ? MAX_CATEGORIES : LIKELY_CATEGORIES))
        return table_fail(table, column->source, "is one more than the limit of %d categories; %s",
                          expected ? MAX_CATEGORIES : LIKELY_CATEGORIES,
                          expected ? "group them" : "give --drop, or --categories to allow more");
    if (survey->category_bytes > MAX_CATEGORY_BYTES)
        return table_fail(table, column->source,
                          "takes the categories past the limit of 32 MiB; --drop free text");
    return LK_OK;
}

/* What follows the number in "12 kg"; NULL if there is no number. */
static const char *unit_of(const char *text) {
    text += *text == '-';
    return *text >= '0' && *text <= '9' ? text + strspn(text, "0123456789., ") : NULL;
}

static lk_status note_word(table_survey *survey, column_survey *column, const table_file *table) {
    const char *text = table_text(table, column->source);
    if (strcmp(text, SHEET_UNCALCULATED) == 0)
        return table_fail(table, column->source,
                          "has no value; open and save the file in a spreadsheet, or give --drop");
    if (column->numbers)
        return table_fail(table, column->source,
                          "is not a number, as '%s' on line %" PRId64 " is; correct it, or give "
                          "--categories, --drop or --ignore-lines",
                          command_printable(column->first_text).text, column->first_line);
    column->words++;
    if (name_set_find_exactly(&column->categories, text) >= 0)
        return LK_OK;
    if (!survey->job->keep_case && name_set_find(&column->categories, text) >= 0) {
        column->respelled++;
        return LK_OK;
    }
    const char *unit = unit_of(text), *first_unit = unit_of(column->first_text);
    column->units_differ |= !unit || !first_unit || strcmp(unit, first_unit) != 0;
    return add_category(survey, column, table);
}

static lk_status note_cell(table_survey *survey, column_survey *column, table_file *table) {
    if (survey->job->fill_missing && is_gap(column, table)) {
        column->gaps++;
        return LK_OK;
    }
    if (!column->first_text) {
        column->first_text = command_format("%s", table_text(table, column->source));
        column->first_line = table_describe(table)->line;
    }
    double value = NAN;
    if (!column->forced_categories)
        LK_TRY(table_number(table, column->source, &value));
    return isnan(value) ? note_word(survey, column, table) : note_number(column, table, value);
}

static void print_format(const table_facts *facts, int64_t rows, lk_split split) {
    printf("%s: %" PRId64 " %s%srows", facts->path, rows, split ? dataset_split_names[split] : "",
           split ? " " : "");
    if (facts->delimiter == TABLE_BLANKS)
        printf(", blanks between cells");
    else if (!input_has_stand_in(facts->path))
        printf(", delimiter '%s'",
               facts->delimiter == '\t' ? "\\t" : (char[]){facts->delimiter, '\0'});
    if (facts->decimal)
        printf(", decimal %s", facts->decimal == ',' ? "comma" : "point");
    if (facts->date_order)
        printf(", dates as %s", facts->date_order);
    if (facts->header_line)
        printf(", header on line %" PRId64, facts->header_line);
    if (facts->has_row_names)
        printf(", row names first");
    if (facts->comments)
        printf(", %" PRId64 " comments left out", facts->comments);
    if (facts->repeated_headers)
        printf(", %" PRId64 " repeats of the header left out", facts->repeated_headers);
    if (facts->totals_line)
        printf(", totals on line %" PRId64 " left out", facts->totals_line);
    putchar('\n');
}

static lk_status note_row(table_survey *survey, table_file *table) {
    for (size_t i = 0; i < survey->count; i++)
        if (survey->columns[i].role <= COLUMN_TARGET)
            LK_TRY(note_cell(survey, &survey->columns[i], table));
    for (size_t i = 0; i < survey->targets; i++)
        survey->label_row[i] = survey->target[i]->words ? 0 : survey->target[i]->previous;
    if (survey->targets)
        lk_labels_add(&survey->labels, survey->label_row, 1, (int64_t)survey->targets);
    return LK_OK;
}

static lk_status survey_table(table_survey *survey, size_t input, command_progress *progress,
                              int64_t bytes_before) {
    table_file *table = table_survey_open(survey, input);
    if (!table)
        return lk_error_status();
    lk_status status = LK_OK;
    int64_t rows = 0;
    for (size_t i = 0; i < survey->count; i++)
        survey->columns[i].previous = NAN;
    bool found;
    while (status == LK_OK && (status = table_survey_next(survey, table, &found)) == LK_OK &&
           found) {
        status = note_row(survey, table);
        rows++;
        command_progress_update(progress, bytes_before + table_describe(table)->position);
    }
    command_progress_end(progress);
    lk_split split = survey->splits[input];
    if (!survey->format.usual_date_order)
        survey->format.usual_date_order = table_describe(table)->date_order;
    survey->rows[split] += rows;
    if (status == LK_OK)
        print_format(table_describe(table), rows, split);
    if (status == LK_OK && table_describe(table)->columns > survey->count)
        puts("  its columns that the first table lacks are left out");
    table_close(table);
    return status;
}

static bool is_named_like_an_index(const char *name) {
    static const char *const names[] = {"index",   "level_0",  "rowid",
                                        "rowname", "rownames", "row.names"};
    for (size_t i = 0; i < LK_LENGTH(names); i++)
        if (strcasecmp(name, names[i]) == 0)
            return true;
    return false;
}

static lk_status conclude(const table_survey *survey, column_survey *column) {
    column->counts_rows &= column->numbers >= LEAST_IDENTIFIERS && !column->has_fractions &&
                           column->role == COLUMN_INPUT;
    if (column->counts_rows && is_named_like_an_index(column->name))
        column->role = COLUMN_INDEX;
    /* What is left of a counter after rows were sorted or picked. */
    column->counts_rows |= column->role == COLUMN_INPUT && is_named_like_an_index(column->name) &&
                           column->numbers >= LEAST_IDENTIFIERS && !column->has_fractions &&
                           column->lowest >= 0 &&
                           column->highest - column->lowest + 1 >= (double)column->numbers;
    if (column->role == COLUMN_INPUT && column->numbers + column->words == 0)
        return lk_fail(LK_BAD_INPUT, "%s, column '%s': every value is missing; give --drop",
                       survey->job->inputs.items[0], command_printable(column->name).text);
    if (column->words >= LEAST_IDENTIFIERS && may_be_identifier(column))
        column->role = COLUMN_IDENTIFIER;
    if (name_set_count(&column->categories) > 2 && !column->units_differ &&
        !column->forced_categories)
        return lk_fail(LK_BAD_INPUT,
                       "%s, line %" PRId64 ", column '%s': '%s' and the cells below it are numbers "
                       "with a unit; remove the unit, or give --categories",
                       survey->job->inputs.items[0], column->first_line,
                       command_printable(column->name).text,
                       command_printable(column->first_text).text);
    return LK_OK;
}

lk_status table_survey_take(table_survey *survey, const import_job *job) {
    *survey = (table_survey){.job = job, .splits = import_splits(job), .format = job->format};
    if (job->label)
        survey->format.known_column = survey->first_label =
            command_format("%.*s", (int)strcspn(job->label, ","), job->label);
    command_progress progress = command_progress_begin("reading", import_total_bytes(job));
    int64_t bytes = 0;
    for (lk_split split = LK_TRAIN; split <= LK_VALIDATION; split++) {
        for (size_t i = 0; i < job->inputs.count; i++) {
            if (survey->splits[i] != split)
                continue;
            LK_TRY(survey_table(survey, i, &progress, bytes));
            bytes += input_size(job->inputs.items[i]);
        }
    }
    if (survey->rows[LK_TRAIN] == 0)
        return lk_fail(LK_BAD_INPUT, "every row of %s has a missing value; --drop the column",
                       job->inputs.items[0]);
    for (size_t i = 0; i < survey->count; i++)
        LK_TRY(conclude(survey, &survey->columns[i]));
    return LK_OK;
}

void table_survey_free(table_survey *survey) {
    for (size_t i = 0; i < survey->count; i++) {
        free(survey->columns[i].name);
        free(survey->columns[i].first_text);
        name_set_free(&survey->columns[i].categories);
    }
    free(survey->columns);
    free(survey->target);
    free(survey->label_row);
    free(survey->splits);
    free(survey->first_label);
}
