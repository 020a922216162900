#include "src/task/fed.h"

#include "comm/comm.h"
#include "lockstep/device.h"
#include "lockstep/ops.h"
#include "src/task/hash.h"
#include "src/task/upload.h"

#include <float.h>
#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define CALL "lk_trainer_feed"

/* What one rank was given. It has no padding, since it is sent as it is. */
typedef struct {
    int64_t rows; /* -1 if they are unusable */
    int64_t split;
    uint64_t shapes; /* a hash */
    uint64_t masked; /* a bit for each field */
} offer;

typedef struct {
    int count;
    char name[LK_MAX_NAMES][LK_NAME_BYTES];
    lk_field_info info[LK_MAX_NAMES];
    const lk_field_info *pointer[LK_MAX_NAMES];
} field_list;

struct lk_feeder {
    lk_comm *comm;
    lk_dtype dtype;
    bool exact;
    const char *columns[2]; /* of x and of y; or NULL */
    char *schema;           /* made of those */
    lk_dataset_info info;   /* has no fields until they are known */
    field_list first, now;
    lk_fed_field fed[LK_MAX_NAMES]; /* in the order of info.fields */
    lk_pool gathered;
    offer offers[]; /* by rank */
};

lk_feeder *lk_feeder_new(lk_comm *comm, const lk_dataset_info *dataset, lk_dtype dtype, bool exact,
                         const char *x, const char *y) {
    lk_feeder *feeder = lk_allocate(1, sizeof *feeder + (size_t)lk_comm_size(comm) * sizeof(offer));
    if (!feeder)
        return NULL;
    feeder->comm = comm;
    feeder->dtype = dtype;
    feeder->exact = exact;
    feeder->columns[0] = x;
    feeder->columns[1] = y;
    if (dataset)
        feeder->info = *dataset;
    return feeder;
}

void lk_feeder_free(lk_feeder *feeder) {
    if (!feeder)
        return;
    lk_pool_clear(&feeder->gathered);
    free(feeder->schema);
    free(feeder);
}

const lk_dataset_info *lk_feeder_info(const lk_feeder *feeder) {
    return feeder && feeder->info.field_count ? &feeder->info : NULL;
}

static bool has_mask(const lk_fed_field *field) {
    return field->mask && field->mask != LK_NONE;
}

/* A model file tells inputs from targets by what its outputs need. */
static lk_field_info info_of(const lk_feeder *feeder, const lk_fed_field *field) {
    lk_shape shape = field->values->shape;
    lk_field_info info = {.name = field->name,
                          .shape = {.ndim = shape.ndim - 1},
                          .dtype = lk_dtype_is_float(field->values->dtype) ? feeder->dtype : LK_I32,
                          .is_target = strcmp(field->name, "x") != 0,
                          .masked = has_mask(field)};
    memcpy(info.shape.size, shape.size + 1, (size_t)info.shape.ndim * sizeof shape.size[0]);
    return info;
}

static lk_status check_field(const lk_fed_field *field, const lk_fed_field *first) {
    LK_TRY(lk_check_values(field->values));
    LK_TRY(lk_check_name("a field", field->name));
    for (const lk_fed_field *other = first; other < field; other++)
        if (strcmp(other->name, field->name) == 0)
            return lk_fail(LK_BAD_INPUT, CALL ": %s is given twice", field->name);
    lk_shape shape = field->values->shape, leader = first->values->shape;
    if (shape.ndim < 1 || shape.size[0] != leader.size[0])
        return lk_fail(LK_BAD_INPUT, CALL ": %s is %s and %s is %s; their rows must match",
                       first->name, lk_shape_text(leader).text, field->name,
                       lk_shape_text(shape).text);
    if (!has_mask(field))
        return LK_OK;
    LK_TRY(lk_check_values(field->mask));
    lk_shape front = shape;
    front.ndim = (int)lk_min64(shape.ndim, lk_max64(field->mask->shape.ndim, 1));
    if (!lk_shape_equal(front, field->mask->shape))
        return lk_fail(
            LK_BAD_INPUT, CALL ": %s is %s, and its mask must have the first of those axes, not %s",
            field->name, lk_shape_text(shape).text, lk_shape_text(field->mask->shape).text);
    return LK_OK;
}

static lk_status check_fields(const lk_fed_field *fields, lk_split split, int *count) {
    if (!fields || !fields->name)
        return lk_fail(LK_BAD_INPUT, CALL ": no field is given");
    if ((unsigned)split >= LK_SPLITS)
        return lk_fail(LK_BAD_INPUT, CALL ": %d is no lk_split", split);
    for (*count = 0; fields[*count].name; ++*count) {
        if (*count == LK_MAX_NAMES)
            return lk_fail(LK_BAD_INPUT, CALL ": there are more than %d fields", LK_MAX_NAMES);
        LK_TRY(check_field(&fields[*count], fields));
    }
    return LK_OK;
}

/* Puts the fields in the known order, into `fed` and `now`. */
static lk_status match(lk_feeder *feeder, const lk_fed_field *fields, int count, bool fixed_shapes,
                       offer *mine) {
    const lk_dataset_info *known = &feeder->info;
    for (int i = 0; i < known->field_count; i++) {
        const lk_field_info *expected = known->fields[i];
        const lk_fed_field *field = fields;
        while (field->name && strcmp(field->name, expected->name) != 0)
            field++;
        if (!field->name || count != known->field_count)
            return lk_fail(LK_BAD_INPUT,
                           CALL ": the fields must be %s, on every rank and each time",
                           lk_field_names(known->fields, known->field_count).text);
        lk_field_info given = info_of(feeder, field);
        if (given.dtype != expected->dtype || given.shape.ndim != expected->shape.ndim ||
            (fixed_shapes && !lk_shape_equal(given.shape, expected->shape)))
            return lk_fail(LK_BAD_INPUT, CALL ": a row of %s is %s %s on rank %d, not %s %s",
                           field->name, lk_dtype_name(given.dtype), lk_shape_text(given.shape).text,
                           lk_comm_rank(feeder->comm), lk_dtype_name(expected->dtype),
                           lk_shape_text(expected->shape).text);
        given.name = expected->name;
        given.classes = expected->classes;
        feeder->fed[i] = *field;
        feeder->now.info[i] = given;
        feeder->now.pointer[i] = &feeder->now.info[i];
        mine->shapes = lk_hash_shape(mine->shapes, given.shape);
        mine->masked |= (uint64_t)given.masked << i;
    }
    return LK_OK;
}

static lk_status list_columns(const lk_dataset_info *info, const char *name, const char *names,
                              json_t *columns) {
    const lk_field_info *field = NULL;
    for (int i = 0; i < info->field_count; i++) {
        const char *own = info->fields[i]->name;
        if (strcmp(own, "x") != 0 && strcmp(own, "y") != 0)
            return lk_fail(LK_BAD_INPUT, "they are for the fields x and y alone, and %s is fed",
                           own);
        field = strcmp(own, name) == 0 ? info->fields[i] : field;
    }
    json_auto_t *seen = json_object();
    for (const char *rest = names; rest;) {
        const char *start = rest + strspn(rest, " "), *end = strchrnul(start, ',');
        json_auto_t *column = json_stringn(start, (size_t)(end - start));
        if (!json_string_length(column) || json_object_get(seen, json_string_value(column)))
            return lk_fail(LK_BAD_INPUT, "one is empty, repeated or no UTF-8");
        json_object_set_new(seen, json_string_value(column), json_true());
        json_array_append_new(columns, json_pack("{s:O}", "name", column));
        rest = *end ? end + 1 : NULL;
    }
    int64_t values = field ? lk_shape_count(field->shape) : 0;
    if (values != (int64_t)json_array_size(columns))
        return lk_fail(LK_BAD_INPUT, "it gives %zu, and a row of %s has %" PRId64 " values",
                       json_array_size(columns), name, values);
    return LK_OK;
}

/* As import does, so that the model file finds a table's columns by name. */
static lk_status name_columns(lk_feeder *feeder) {
    static const char *const fields[] = {"x", "y"}, *const keys[] = {"inputs", "targets"};
    json_auto_t *schema = json_object();
    for (size_t i = 0; i < LK_LENGTH(fields); i++) {
        json_auto_t *columns = feeder->columns[i] ? json_array() : NULL;
        if (columns && list_columns(&feeder->info, fields[i], feeder->columns[i], columns) != LK_OK)
            return lk_fail(LK_BAD_INPUT, CALL ": the names of columns in --%s %.200s: %s",
                           fields[i], feeder->columns[i], lk_error());
        json_object_set(schema, keys[i], columns);
    }
    free(feeder->schema);
    feeder->schema = json_object_size(schema) ? json_dumps(schema, JSON_COMPACT) : NULL;
    feeder->info.schema = feeder->schema;
    return LK_OK;
}

/* Takes the fields of the first rank that has rows. */
static lk_status learn_fields(lk_feeder *feeder, const lk_fed_field *fields, int count) {
    field_list *list = &feeder->first;
    list->count = count;
    for (int i = 0; i < count; i++) {
        list->info[i] = info_of(feeder, &fields[i]);
        memcpy(list->name[i], fields[i].name, strlen(fields[i].name) + 1);
    }
    int root = 0;
    while (root < lk_comm_size(feeder->comm) - 1 && feeder->offers[root].rows == 0)
        root++;
    LK_TRY(lk_comm_broadcast(feeder->comm, CALL, list, offsetof(field_list, pointer), root));
    for (int i = 0; i < list->count; i++) {
        list->info[i].name = list->name[i];
        list->pointer[i] = &list->info[i];
    }
    lk_set_fields(&feeder->info, list->pointer, list->count);
    return LK_OK;
}

/* `status` is this rank's verdict on its own rows. */
static lk_status exchange_offers(lk_feeder *feeder, offer mine, lk_status status) {
    mine.rows = status == LK_OK ? mine.rows : -1;
    LK_TRY(lk_comm_gather_all(feeder->comm, CALL, &mine, sizeof mine, feeder->offers));
    int ranks = lk_comm_size(feeder->comm);
    for (int rank = 0; rank < ranks; rank++)
        if (feeder->offers[rank].rows < 0)
            return lk_comm_agree(feeder->comm, status);
    for (int rank = 0; rank < ranks; rank++) {
        if (feeder->offers[rank].split != feeder->offers->split)
            return lk_fail(LK_BAD_INPUT, CALL ": ranks 0 and %d feed different splits", rank);
        if (feeder->exact && feeder->offers[rank].shapes != feeder->offers->shapes)
            return lk_fail(LK_BAD_INPUT,
                           CALL ": with --exact, rows must have the same shapes on all ranks, but "
                                "those of ranks 0 and %d differ",
                           rank);
    }
    return LK_OK;
}

/* Collective. All ranks' rows of a field or of its mask, on the CPU. `own` is NULL for ones. */
static lk_status gather(lk_feeder *feeder, const lk_rows *rows, lk_shape shape, lk_dtype dtype,
                        const lk_tensor *own, lk_tensor **all) {
    lk_shape own_shape = shape;
    shape.size[0] = rows->rows;
    *all = lk_pool_adopt(&feeder->gathered, lk_new(lk_cpu(), shape, dtype));
    int64_t row_values = lk_count(*all) / rows->rows;
    lk_tensor *place = lk_strided(*all, own_shape, NULL, rows->first * row_values);
    lk_status status = own ? lk_copy_fed_rows(place, own, 0) : lk_fill(place, 1);
    lk_free(place);
    LK_TRY(lk_comm_agree(feeder->comm, status));
    char *next = lk_data(*all);
    for (int rank = 0; rank < lk_comm_size(feeder->comm); rank++) {
        size_t bytes = (size_t)(feeder->offers[rank].rows * row_values) * lk_dtype_size(dtype);
        LK_TRY(lk_comm_broadcast(feeder->comm, "sharing the fed rows", next, bytes, rank));
        next += bytes;
    }
    return LK_OK;
}

/* The parts of an exact step do not follow the ranks' shares. */
static lk_status share_rows(lk_feeder *feeder, lk_rows *rows) {
    uint64_t masked = 0;
    for (int rank = 0; rank < lk_comm_size(feeder->comm); rank++)
        masked |= feeder->offers[rank].masked;
    lk_pool_clear(&feeder->gathered);
    for (int i = 0; i < rows->field_count; i++) {
        lk_fed_field own = feeder->fed[i], *all = &feeder->fed[i];
        lk_field_info *info = &feeder->now.info[i];
        LK_TRY(gather(feeder, rows, own.values->shape, info->dtype, own.values, &all->values));
        if ((info->masked = masked >> i & 1))
            LK_TRY(gather(feeder, rows, own.values->shape, LK_F32, has_mask(&own) ? own.mask : NULL,
                          &all->mask));
    }
    return LK_OK;
}

static lk_status place_rows(lk_feeder *feeder, lk_split split, bool fixed_shapes, lk_rows *rows) {
    int own = lk_comm_rank(feeder->comm), ranks = lk_comm_size(feeder->comm);
    *rows = (lk_rows){.split = split,
                      .trains = split == LK_TRAIN,
                      .count = feeder->offers[own].rows,
                      .everywhere = feeder->exact,
                      .fields = feeder->now.pointer,
                      .field_count = feeder->info.field_count,
                      .fixed_shapes = fixed_shapes,
                      .fed = feeder->fed};
    for (int rank = 0; rank < ranks; rank++) {
        rows->first += rank < own ? feeder->offers[rank].rows : 0;
        rows->rows += feeder->offers[rank].rows;
        rows->most = lk_max64(rows->most, feeder->offers[rank].rows);
    }
    return feeder->exact && ranks > 1 && rows->rows > 0 ? share_rows(feeder, rows) : LK_OK;
}

lk_status lk_feeder_take(lk_feeder *feeder, lk_split split, const lk_fed_field *fields,
                         bool fixed_shapes, lk_rows *rows) {
    int count = 0;
    lk_status status = check_fields(fields, split, &count);
    offer mine = {.rows = status == LK_OK ? fields->values->shape.size[0] : -1, .split = split};
    bool is_first = feeder->info.field_count == 0;
    if (is_first) {
        LK_TRY(exchange_offers(feeder, mine, status));
        LK_TRY(learn_fields(feeder, fields, count));
        status = name_columns(feeder);
    }
    if (status == LK_OK)
        status = match(feeder, fields, count, fixed_shapes, &mine);
    status = exchange_offers(feeder, mine, status);
    if (status != LK_OK && is_first)
        feeder->info.field_count = 0;
    LK_TRY(status);
    return place_rows(feeder, split, fixed_shapes, rows);
}

static lk_status check_finite(const lk_fed_field *field, int64_t first_row) {
    if (!has_mask(field) && isless(lk_item(lk_sum(lk_abs(field->values))), FLT_MAX))
        return LK_OK;
    lk_shape shape = field->values->shape;
    lk_tensor *values = lk_new(lk_cpu(), shape, LK_F32);
    lk_tensor *weights = lk_full_on(lk_cpu(), shape, LK_F32, 1);
    LK_TRY(lk_assign(values, field->values));
    LK_TRY(has_mask(field) ? lk_copy_fed_rows(weights, field->mask, 0) : lk_check_values(weights));
    const float *value = lk_data(values), *weight = lk_data(weights);
    for (int64_t i = 0, count = lk_count(values); i < count; i++) {
        float culprit = isfinite(weight[i]) ? value[i] : weight[i];
        if (isfinite(weight[i]) && (isfinite(culprit) || weight[i] == 0))
            continue;
        return lk_fail(LK_FAILED, "the fed %s%s holds %s in row %" PRId64 " of the batch",
                       isfinite(weight[i]) ? "" : "mask of ", field->name,
                       isnan(culprit) ? "NaN" : "infinity, or a number too large for float32",
                       first_row + i / (count / shape.size[0]));
    }
    return LK_OK;
}

lk_status lk_check_fed_values(const lk_rows *rows, bool only_on_host) {
    lk_status status = LK_OK;
    for (int i = 0; rows->fed && status == LK_OK && i < rows->field_count; i++) {
        if (only_on_host && rows->fed[i].values->device != lk_cpu())
            continue;
        lk_scope scope;
        lk_scope_open(&scope);
        status = check_finite(&rows->fed[i], rows->everywhere ? 0 : rows->first);
        lk_scope_close(&scope, NULL);
    }
    return status;
}
