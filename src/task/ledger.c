#include "src/task/ledger.h"

#include "comm/comm.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

double lk_results_value(const lk_results *results, const char *name) {
    for (int64_t i = 0; i < results->results; i++)
        if (strcmp(results->result[i].name, name) == 0)
            return results->result[i].value;
    return results->known && strcmp(name, "loss") == 0 ? results->loss : NAN;
}

void lk_results_free(lk_results *results) {
    free(results->tables);
    results->tables = NULL;
    results->known = results->results = results->table_values = results->count = 0;
    results->loss = NAN;
}

void lk_results_move(lk_results *to, lk_results *from) {
    lk_results_free(to);
    *to = *from;
    from->tables = NULL;
    lk_results_free(from);
}

void lk_ledger_clear(lk_ledger *ledger) {
    free(ledger->totals);
    *ledger = (lk_ledger){.table = ledger->table, .knower = -1};
}

void lk_ledger_free(lk_ledger *ledger) {
    lk_hold(&ledger->table, NULL);
    lk_ledger_clear(ledger);
}

lk_status lk_ledger_add(lk_ledger *ledger, lk_tensor *sums, uint64_t signature, int64_t most) {
    if (!ledger->signature) {
        ledger->signature = signature;
        ledger->width = lk_count(sums);
    }
    if ((ledger->mixed |= signature != ledger->signature))
        return LK_OK;
    if (!ledger->table || lk_count(ledger->table) < most * ledger->width) {
        lk_tensor *table = lk_new(sums->device, LK_SHAPE(most * ledger->width), sums->dtype);
        lk_hold(&ledger->table, table);
        lk_free(table);
    }
    lk_tensor *row = lk_strided(ledger->table, sums->shape, NULL, ledger->parts++ * ledger->width);
    lk_status status = lk_copy(row, sums);
    lk_free(row);
    return status;
}

/* It has no padding, since it is sent as it is. */
typedef struct {
    int64_t parts, width;
    uint64_t signature;
    int64_t mixed, failed, stop;
} account;

/* Where this rank's parts lie among those of all ranks. */
typedef struct {
    int64_t first, all;
    bool failed, stop;
} tally_of_parts;

static tally_of_parts compare(lk_ledger *ledger, const account *all, int ranks, int rank) {
    tally_of_parts t = {0};
    ledger->knower = -1;
    for (int r = 0; r < ranks; r++) {
        if (ledger->knower < 0 && all[r].signature)
            ledger->knower = r;
        ledger->mixed |=
            all[r].mixed || (all[r].signature && all[r].signature != all[ledger->knower].signature);
        t.first += r < rank ? all[r].parts : 0;
        t.all += all[r].parts;
        t.failed |= all[r].failed;
        t.stop |= all[r].stop;
    }
    return t;
}

static void widen(const lk_layout *layout, double *row) {
    for (int64_t leaf = 0; leaf < layout->expression.leaves; leaf++)
        row[2 * leaf] = row[2 * leaf + 1] == 0 ? 0 : row[2 * leaf] * row[2 * leaf + 1];
    for (const lk_declared_result *r = layout->result; r < layout->result + layout->count; r++)
        if (r->kind == LK_TALLY && r->rule.widen)
            r->rule.widen(row + r->place);
}

static lk_status read_parts(const lk_ledger *ledger, const lk_layout *layout, double *rows) {
    if (ledger->parts == 0)
        return LK_OK;
    lk_tensor *used = lk_strided(ledger->table, LK_SHAPE(ledger->parts * ledger->width), NULL, 0);
    lk_status status = lk_read(used, LK_F64, rows);
    lk_free(used);
    for (int64_t i = 0; status == LK_OK && i < ledger->parts; i++)
        widen(layout, rows + i * ledger->width);
    return status;
}

static void add_rows(double *total, const double *rows, int64_t count, int64_t width) {
    for (int64_t row = 0; row < count; row++)
        for (int64_t i = 0; i < width; i++)
            total[i] += rows[row * width + i];
}

/* Moves rows that lie one behind the other `stride` rows apart, with zeros between. */
static void spread_rows(double *rows, int64_t count, int64_t width, int64_t stride) {
    for (int64_t row = count - 1; stride > 1 && row > 0; row--) {
        memcpy(rows + row * stride * width, rows + row * width, (size_t)width * sizeof *rows);
        memset(rows + row * width, 0, (size_t)width * sizeof *rows);
    }
}

/* In order, each part has a row of its own among zeros, so the sum only moves them. */
static lk_status add_parts(lk_ledger *ledger, lk_comm *comm, const lk_layout *layout, bool in_order,
                           tally_of_parts t, int64_t width) {
    int64_t shared = in_order ? t.all : 1, stride = lk_max64(ledger->stride, 1);
    int64_t first = !in_order ? 1 : ledger->stride ? ledger->first_place : t.first;
    double *rows = lk_allocate((size_t)lk_max64(shared, first + ledger->parts * stride),
                               (size_t)width * sizeof *rows);
    if (!ledger->totals)
        ledger->totals = lk_allocate((size_t)width, sizeof(double));
    lk_status status = lk_comm_agree(comm, rows && ledger->totals
                                               ? read_parts(ledger, layout, rows + first * width)
                                               : LK_OUT_OF_MEMORY);
    if (status == LK_OK && rows && ledger->totals) {
        spread_rows(rows + first * width, ledger->parts, width, stride);
        if (!in_order)
            add_rows(rows, rows + width, ledger->parts, width);
        status = lk_comm_sum(comm, "adding up the metrics", rows, shared * width);
        add_rows(ledger->totals, rows, shared, width);
    }
    free(rows);
    return status;
}

lk_status lk_ledger_settle(lk_ledger *ledger, lk_comm *comm, const lk_layout *layout, bool in_order,
                           lk_status status, bool *stop) {
    int ranks = lk_comm_size(comm);
    ledger->mixed |= ledger->signature && ledger->signature != layout->signature;
    account mine = {ledger->parts, ledger->width,   ledger->signature,
                    ledger->mixed, status != LK_OK, stop && *stop};
    account *all = lk_allocate((size_t)ranks, sizeof mine);
    if (!all)
        return lk_error_status();
    lk_status met = lk_comm_gather_all(comm, stop ? "the evaluation" : "the step's metrics", &mine,
                                       sizeof mine, all);
    tally_of_parts t = compare(ledger, all, ranks, lk_comm_rank(comm));
    int64_t width = ledger->knower < 0 ? 0 : all[ledger->knower].width;
    free(all);
    LK_TRY(met);
    if (t.failed)
        return lk_comm_agree(comm, status);
    if (stop)
        *stop = t.stop;
    if (!ledger->mixed && t.all > 0)
        status = add_parts(ledger, comm, layout, in_order, t, width);
    ledger->parts = 0;
    return status;
}

static lk_status finish_tally(const lk_declared_result *r, const double *totals, lk_result *result,
                              lk_results *results) {
    if (r->score == LK_ACCURACY && strcmp(r->name, "accuracy") == 0 &&
        totals[LK_LABELS_COUNTED] > 0)
        results->count = (int64_t)totals[LK_LABELS_COUNTED];
    if (r->rule.finish) {
        result->value = r->rule.finish(totals, r->length);
        return LK_OK;
    }
    if (r->length == 1) {
        result->value = totals[0];
        return LK_OK;
    }
    size_t capacity = (size_t)results->table_values;
    result->place = results->table_values;
    result->length = r->length;
    LK_TRY(lk_reserve(&results->tables, &capacity, capacity + (size_t)r->length, sizeof(double)));
    memcpy(results->tables + result->place, totals, (size_t)r->length * sizeof(double));
    results->table_values += r->length;
    return LK_OK;
}

/* A term without targets adds to the loss what its means of 0 give, but is reported as NaN. */
static lk_status list_results(const lk_layout *layout, const double *totals,
                              const lk_node_value *values, lk_results *results) {
    double loss = 0;
    bool any_targets = false, any_varies = false;
    results->known = true;
    results->count = (int64_t)totals[1];
    for (const lk_declared_result *r = layout->result; r < layout->result + layout->count; r++) {
        lk_result result = {.value = NAN};
        memcpy(result.name, r->name, sizeof result.name);
        if (r->kind == LK_TALLY) {
            LK_TRY(finish_tally(r, totals + r->place, &result, results));
        } else {
            bool varies = layout->expression.node[r->node].degree != LK_CONSTANT;
            result.value = values[r->node].has_targets || !varies ? values[r->node].value : NAN;
            any_targets |= r->kind == LK_TERM && values[r->node].has_targets;
            any_varies |= r->kind == LK_TERM && varies;
            loss += r->kind == LK_TERM ? r->weight * values[r->node].value : 0;
        }
        if (strcmp(r->name, "loss") != 0)
            results->result[results->results++] = result;
    }
    results->loss = layout->terms > 0 && (any_targets || !any_varies) ? loss : NAN;
    return LK_OK;
}

static lk_status work_out(const lk_layout *layout, const double *totals, lk_results *results) {
    lk_node_value *values = lk_allocate(layout->expression.count, sizeof *values);
    if (!values)
        return lk_error_status();
    lk_status status = lk_expression_evaluate(&layout->expression, totals, values);
    if (status == LK_OK)
        status = list_results(layout, totals, values, results);
    free(values);
    return status;
}

lk_status lk_ledger_results(const lk_ledger *ledger, lk_comm *comm, const lk_layout *layout,
                            lk_results *results) {
    const char *what = "sharing the metrics";
    lk_results_free(results);
    if (ledger->mixed || !ledger->totals)
        return LK_OK;
    bool knows = lk_comm_rank(comm) == ledger->knower;
    LK_TRY(lk_comm_agree(comm, knows ? work_out(layout, ledger->totals, results) : LK_OK));
    LK_TRY(lk_comm_broadcast(comm, what, results, offsetof(lk_results, tables), ledger->knower));
    if (results->table_values == 0)
        return LK_OK;
    if (!knows)
        results->tables = lk_allocate((size_t)results->table_values, sizeof(double));
    LK_TRY(lk_comm_agree(comm, results->tables ? LK_OK : LK_OUT_OF_MEMORY));
    return lk_comm_broadcast(comm, what, results->tables,
                             (size_t)results->table_values * sizeof(double), ledger->knower);
}
