/* The first pass of a table's import: what each column holds. */
#ifndef LK_TOOLS_TABLE_SURVEY_H
#define LK_TOOLS_TABLE_SURVEY_H

#include "tools/lockstep/import.h"
#include "tools/lockstep/name_set.h"

typedef enum {
    COLUMN_INPUT,
    COLUMN_TARGET,
    COLUMN_DROPPED,
    COLUMN_IDENTIFIER, /* text that differs in every row; left out */
    COLUMN_INDEX,      /* the numbers or names of the rows, as pandas or R saved them; left out */
} column_role;

typedef struct {
    char *name;
    size_t source; /* its place in the table being read */
    column_role role;
    bool forced_categories;
    int64_t numbers, words; /* cells; one of the two stays 0 */
    int64_t first_line;
    char *first_text;

    double lowest, highest;
    bool has_fractions, has_dates;
    bool has_tiny;    /* a number that float32 would lose */
    bool counts_rows; /* each is one more than the one before, in its file */
    double previous;
    int64_t gaps;

    name_set categories;
    int64_t respelled; /* cells that were taken for a category spelled otherwise */
    bool units_differ; /* false if all are like "12 kg" */
} column_survey;

typedef struct {
    const import_job *job;
    size_t count, targets;
    column_survey *columns; /* as in the first training table */
    column_survey **target; /* in the order of --label */
    int64_t rows[DATASET_SPLITS], incomplete_rows;
    lk_split *splits;    /* by input */
    table_format format; /* the job's, and what earlier tables showed */
    char *first_label;
    size_t category_bytes;
    lk_label_survey labels;
    double *label_row;
} table_survey;

/* Reads all of the job's tables, and says how. `survey` must be freed after a failure too. */
lk_status table_survey_take(table_survey *survey, const import_job *job);
void table_survey_free(table_survey *survey);

/* Opens one of the job's tables and finds the columns in it. */
table_file *table_survey_open(table_survey *survey, size_t input);
/* table_next, but for the rows that --skip-incomplete leaves out. */
lk_status table_survey_next(table_survey *survey, table_file *table, bool *found);

#endif
