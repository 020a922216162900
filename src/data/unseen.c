#include "src/data/unseen.h"

#include "comm/comm.h"

enum { MOST_RUNS = 1 << 20 };

bool lk_unseen_tracks(const lk_catalog *catalog, const lk_field *field) {
    const lk_field_info *info = &catalog->named[field->named].info;
    if (catalog->model_schema || !field->is_target || field->is_index || info->grid_axes == 0 ||
        field->named != catalog->names - 1)
        return false;
    /* Inputs that are declared :masked show the gaps of each row, such as a mesh's padding. */
    for (const lk_field *input = catalog->field; !input->is_target; input++)
        if (catalog->named[input->named].may_have_gaps ||
            catalog->column[input->column].variable == catalog->column[field->column].variable)
            return false;
    return !catalog->named[field->named - 1].info.is_target;
}

/* Each run is its first place, and the one after its last. */
static void add_runs(json_t *runs, const lk_field *field, const double *seen) {
    int64_t step = field->values / field->length;
    bool within = false;
    for (int64_t i = 0; i <= field->values && json_array_size(runs) / 2 <= MOST_RUNS; i++) {
        bool unseen = i < field->values && seen[field->place + i % step] == 0;
        if (unseen != within)
            json_array_append_new(runs, json_integer(field->place + i));
        within = unseen;
    }
}

lk_status lk_unseen_record(lk_dataset *dataset, double *seen) {
    lk_catalog *catalog = &dataset->catalog;
    const lk_named_field *target = &catalog->named[catalog->names - 1];
    if (!target->info.masked)
        return LK_OK;
    LK_TRY(lk_comm_sum(dataset->comm, "finding the targets' gaps", seen, target->values));
    json_auto_t *runs = json_array();
    for (const lk_field *field = catalog->field; field < catalog->field + catalog->fields; field++)
        if (lk_unseen_tracks(catalog, field))
            add_runs(runs, field, seen);
    if (json_array_size(runs) / 2 > MOST_RUNS)
        lk_warnings_add(&catalog->warnings,
                        "the places where the targets never have a value are in over %d runs, "
                        "so predictions will not be masked there",
                        MOST_RUNS);
    if (json_array_size(runs) == 0 || json_array_size(runs) / 2 > MOST_RUNS)
        return LK_OK;
    json_t *grid = json_array();
    for (int i = 0; i < dataset->info.grid_axes; i++) {
        const lk_axis_info *axis = &dataset->info.grid[i];
        const double *at = axis->values;
        json_array_append_new(
            grid, json_pack("{s:I, s:o*}", "size", (json_int_t)axis->size, "ends",
                            at ? json_pack("[f, f]", at[0], at[axis->size - 1]) : NULL));
    }
    return lk_catalog_record(catalog, "unseen",
                             json_pack("{s:o, s:O}", "grid", grid, "runs", runs));
}
