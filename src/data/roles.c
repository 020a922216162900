#include "src/data/roles.h"

#include "src/data/conventions.h"
#include "src/data/layout.h"
#include "src/io/plain_file.h"

#include <stdio.h>
#include <string.h>

typedef struct {
    char letter[LK_MAX_AXES + 1];
} role_list;

/* Or LK_NO_AXIS. */
static int axis_with(const char *roles, char role) {
    const char *at = strchr(roles, role);
    return at ? (int)(at - roles) : LK_NO_AXIS;
}

static int grid_axes_in(const char *roles) {
    return !!strchr(roles, 'x') + !!strchr(roles, 'y') + !!strchr(roles, 'z');
}

/* A model that was trained on many trajectories also takes a file of one, without that axis. */
static void inherit_roles(const lk_catalog *catalog, lk_column *column, int ndim) {
    const char *trained = json_string_value(json_object_get(
        json_object_get(catalog->model_schema, "axes"), column->name + (*column->name == '/')));
    int length = trained ? (int)strlen(trained) : -1;
    bool single = length == ndim + 1 && strchr(trained, 's');
    for (int from = 0, to = 0; (length == ndim || single) && from < length && to < ndim; from++)
        if (!single || trained[from] != 's')
            column->roles[to++] = trained[from];
}

/* The one with the most axes, and among those one that changes with the rows. */
static int fullest_column(const lk_catalog *catalog, const lk_axes *axes) {
    int best = 0, most = -1;
    for (int i = 0; i < catalog->columns; i++) {
        const lk_column *column = &catalog->column[i];
        int score = 2 * axes[i].shape.ndim + (column->has_window || column->is_target);
        best = score > most ? i : best;
        most = score > most ? score : most;
    }
    return best;
}

static lk_status take_axis(role_list *roles, const lk_axes *own, const char *flag, int counted,
                           char role) {
    int axis = counted < 0 ? counted + own->shape.ndim : counted;
    if (axis < 0 || axis >= own->shape.ndim || (roles->letter[axis] && role == 'c'))
        return lk_fail(LK_BAD_INPUT, "%s: --%s-axis %d is no %saxis of %s, of shape %s", own->path,
                       flag, counted, role == 'c' ? "further " : "", own->dataset.text,
                       lk_shape_text(own->shape).text);
    roles->letter[axis] = role;
    return LK_OK;
}

/* As PDEBench's groups do: a short last axis has no coordinate, and each one before it has. */
static bool ends_with_components(const lk_axes *own, const role_list *roles) {
    enum { MOST_COMPONENTS = 8 };
    int last = own->shape.ndim - 1;
    char role = 'x';
    for (int axis = 0; axis < last; axis++)
        if (!roles->letter[axis] && (role > 'z' || !lk_coordinate_of(own, axis, role++).text[0]))
            return false;
    return role > 'x' && !roles->letter[last] && own->shape.size[last] <= MOST_COMPONENTS &&
           (role > 'z' || !lk_coordinate_of(own, last, role).text[0]);
}

/* What the flags leave is the grid, but for its leading axes where other columns lack them. */
static lk_status roles_by_flags(lk_catalog *catalog, const lk_dataset_options *options,
                                const lk_axes *axes, int fullest) {
    const lk_axes *own = &axes[fullest];
    role_list roles = {""};
    bool timed = options->has_time_axis;
    LK_TRY(take_axis(&roles, own, "sample", catalog->sample_axis, timed ? 's' : 't'));
    LK_TRY(timed ? take_axis(&roles, own, "time", options->time_axis, 't') : LK_OK);
    if (catalog->channel_axis)
        LK_TRY(take_axis(&roles, own, "channel", catalog->channel_axis, 'c'));
    else if (ends_with_components(own, &roles))
        roles.letter[own->shape.ndim - 1] = 'c';
    lk_shape rest = {0};
    for (int axis = 0; axis < own->shape.ndim; axis++)
        if (!roles.letter[axis])
            rest.size[rest.ndim++] = own->shape.size[axis];
    int grid = rest.ndim < 3 ? rest.ndim : 3;
    for (const lk_axes *other = axes; other < axes + catalog->columns; other++) {
        int shared = lk_common_ending(rest, other->shape).ndim;
        /* Twelve months are no twelve levels. */
        const lk_column *column = &catalog->column[other - axes];
        int named = shared ? lk_axes_find(own, &other->axis[other->shape.ndim - shared]) : -1;
        if (named >= 0 ? roles.letter[named] != '\0'
                       : shared == other->shape.ndim && (column->has_window || column->is_target))
            shared--;
        if (other != own && !catalog->channel_axis && shared < grid &&
            (shared > 1 || (shared == 1 && other->shape.ndim == own->shape.ndim)))
            grid = shared;
    }
    while (grid > 1 && rest.size[rest.ndim - grid] == 1)
        grid--;
    for (int axis = own->shape.ndim - 1; axis >= 0; axis--)
        if (!roles.letter[axis])
            roles.letter[axis] = (char)(grid > 0 ? 'x' + --grid : 'c');
    memcpy(catalog->column[fullest].roles, &roles, sizeof roles);
    return LK_OK;
}

/* By the names of their dimensions, or as one of the fullest column's coordinates. */
static bool match_names(char *roles, const lk_axes *own, const lk_axes *full, const char *known) {
    for (int axis = 0; axis < full->shape.ndim && own->shape.ndim == 1; axis++)
        if (strchr("txyz", known[axis]) &&
            !strcmp(lk_coordinate_of(full, axis, known[axis]).text, own->dataset.text)) {
            roles[0] = known[axis];
            return true;
        }
    role_list found = {""};
    for (int axis = 0; axis < own->shape.ndim; axis++) {
        int shared = lk_axes_find(full, &own->axis[axis]);
        bool is_single = own->shape.size[axis] == 1 && (shared < 0 || full->shape.size[shared] > 1);
        if (!own->named || (shared < 0 && !is_single))
            return false;
        found.letter[axis] = (char)(is_single ? 'c' : known[shared]);
    }
    memcpy(roles, &found, sizeof found);
    return true;
}

/* Gives the axes of `own` the roles of the axes `taken` of `full`, in order, but those in `spare`,
 * which hold components. False if the sizes do not fit. */
static bool try_roles(role_list *roles, lk_shape own, unsigned spare, lk_shape full,
                      const char *known, unsigned taken) {
    *roles = (role_list){""};
    for (int axis = 0; axis < own.ndim; axis++) {
        roles->letter[axis] = 'c';
        if (spare >> axis & 1)
            continue;
        int from = taken ? __builtin_ctz(taken) : LK_NO_AXIS;
        if (from < 0 ||
            (known[from] == 'c' ? own.ndim < full.ndim : own.size[axis] != full.size[from]))
            return false;
        roles->letter[axis] = known[from];
        taken &= taken - 1;
    }
    return !taken;
}

/* The lower, the likelier; negative if the column cannot have those roles. `components` is the
 * size of an axis that matches none of the fullest column, or 0. */
static int rank_roles(const char *roles, const lk_column *column, const char *known,
                      int64_t components, int64_t known_components) {
    int grid = grid_axes_in(roles);
    bool has_rows = strpbrk(roles, "st");
    bool is_partial = grid > 0 && grid < grid_axes_in(known) && (grid > 1 || has_rows);
    if ((column->end > 1 && !strchr(roles, 't')) || (column->is_target && !has_rows) ||
        (components && (is_partial || !(has_rows || components == known_components))))
        return -1;
    return components ? 2 : is_partial;
}

static lk_status match_sizes(lk_column *column, const lk_axes *own, const lk_axes *full,
                             const char *known) {
    unsigned all = (1U << full->shape.ndim) - 1, ones = 0;
    role_list best, rival = {""}, roles;
    for (int axis = 0; axis < own->shape.ndim; axis++)
        ones |= (unsigned)(own->shape.size[axis] == 1) << axis;
    int least = try_roles(&best, own->shape, 0, full->shape, known, all) ? 0 : INT32_MAX;
    int64_t known_components = strchr(known, 'c') ? full->shape.size[axis_with(known, 'c')] : 0;
    /* As it is; without its axes of length 1; and with each axis in turn as components. */
    for (int free = -2; free < own->shape.ndim && least > 0; free++)
        for (unsigned taken = 0; taken <= all; taken++) {
            unsigned spare = free == -2 ? 0 : free == -1 ? ones : ones | 1U << free;
            if (!try_roles(&roles, own->shape, spare, full->shape, known, taken))
                continue;
            int rank = rank_roles(roles.letter, column, known, free < 0 ? 0 : own->shape.size[free],
                                  known_components);
            if (rank < 0 || (rank = 2 * rank + (free > -2) + 1) > least)
                continue;
            if (rank < least) {
                best = roles;
                rival = (role_list){""};
                least = rank;
            } else if (strcmp(roles.letter, best.letter) != 0) {
                rival = roles;
            }
        }
    if (least < INT32_MAX && !rival.letter[0]) {
        memcpy(column->roles, &best, sizeof best);
        return LK_OK;
    }
    lk_text how = {"does not fit"};
    if (rival.letter[0])
        snprintf(how.text, sizeof how, "may have the axes %s or %s beside", best.letter,
                 rival.letter);
    return lk_fail(LK_BAD_INPUT,
                   "%s: %s, of shape %s, %s %s, of shape %s with the axes %s. Add @axes: and a "
                   "letter for each of its axes: s sample, t time, x y z grid, c components",
                   own->path, own->dataset.text, lk_shape_text(own->shape).text, how.text,
                   full->dataset.text, lk_shape_text(full->shape).text, known);
}

/* Attributes and @axes go before the flags, so the two must agree. */
static lk_status check_flag(const lk_axes *own, const char *roles, const char *flag, int counted,
                            char role) {
    int axis = counted < 0 ? counted + own->shape.ndim : counted;
    if (axis >= 0 && axis < (int)strlen(roles) && roles[axis] == role)
        return LK_OK;
    return lk_fail(LK_BAD_INPUT, "%s: %s has the axes %s, which --%s-axis %d contradicts",
                   own->path, own->dataset.text, roles, flag, counted);
}

/* From @axes, from the model, or from The Well's attributes. */
static void take_stated_roles(lk_catalog *catalog, const lk_dataset_options *options,
                              const lk_axes *axes) {
    catalog->has_roles = options->has_time_axis || options->on_grid || options->space_stride > 1 ||
                         catalog->wildcard || json_object_get(catalog->model_schema, "axes");
    for (int i = 0; i < catalog->columns; i++)
        catalog->has_roles |= catalog->column[i].roles[0] != '\0';
    /* Models exist whose rows are whole trajectories of The Well. */
    bool reads_well = catalog->has_roles || (catalog->has_windows && !catalog->model_schema);
    for (int i = 0; i < catalog->columns; i++) {
        lk_column *column = &catalog->column[i];
        if (!column->roles[0] && catalog->inherits_roles)
            inherit_roles(catalog, column, axes[i].shape.ndim);
        if (!column->roles[0] && reads_well)
            catalog->has_roles |= lk_well_roles(&axes[i], column->roles);
    }
}

lk_status lk_roles_choose(lk_catalog *catalog, const lk_dataset_options *options,
                          const lk_axes *axes) {
    take_stated_roles(catalog, options, axes);
    if (!catalog->has_roles)
        return LK_OK;
    int fullest = fullest_column(catalog, axes);
    const lk_axes *full = &axes[fullest];
    const char *known = catalog->column[fullest].roles;
    LK_TRY(known[0] ? LK_OK : roles_by_flags(catalog, options, axes, fullest));
    if (options->has_time_axis && !catalog->inherits_roles)
        LK_TRY(check_flag(full, known, "time", options->time_axis, 't'));
    if (options->channel_axis)
        LK_TRY(check_flag(full, known, "channel", options->channel_axis, 'c'));
    bool has_time = false, is_known = (int)strlen(known) == full->shape.ndim;
    for (int i = 0; i < catalog->columns; i++) {
        lk_column *column = &catalog->column[i];
        if (is_known && !column->roles[0] && !match_names(column->roles, &axes[i], full, known))
            LK_TRY(match_sizes(column, &axes[i], full, known));
        has_time |= strchr(column->roles, 't') != NULL;
    }
    catalog->leader = LK_NO_AXIS;
    for (int i = 0; i < catalog->columns; i++) {
        lk_column *column = &catalog->column[i];
        if (!has_time && strchr(column->roles, 's'))
            *strchr(column->roles, 's') = 't';
        column->is_static = !strchr(column->roles, 't');
        if (column->is_static && column->has_range)
            return lk_fail(LK_BAD_INPUT, "%s: %s does not change with time; give it no window",
                           axes[i].path, axes[i].dataset.text);
        if (!column->is_static &&
            (catalog->leader < 0 || axes[i].shape.ndim > axes[catalog->leader].shape.ndim))
            catalog->leader = i;
    }
    if (catalog->leader >= 0)
        return LK_OK;
    return lk_fail(LK_BAD_INPUT, "%s: none of the datasets has samples or steps", full->path);
}

/* The size of each role in a part, and a column that has it; 0 where none does. */
typedef struct {
    int64_t size[5];
    int column[5];
} extents;
static const char sized_roles[] = "stxyz";

static lk_status misfit(const lk_catalog *catalog, const lk_part *part, int column, int other) {
    const lk_array *array = &part->array[column], *beside = &part->array[other];
    return lk_fail(LK_BAD_INPUT,
                   "%s: %s, of shape %s with the axes %s, does not fit %s in %s, of shape %s with "
                   "the axes %s",
                   array->file->path, lk_name_in_part(catalog, part, column).text,
                   lk_shape_text(array->shape).text, catalog->column[column].roles,
                   lk_name_in_part(catalog, part, other).text, beside->file->path,
                   lk_shape_text(beside->shape).text, catalog->column[other].roles);
}

/* An axis of length 1 stands for all of its role, unless that is time. */
static lk_status measure_roles(const lk_catalog *catalog, lk_part *part, extents *all) {
    for (int turn = -1; turn < catalog->columns; turn++) {
        int column = turn < 0 ? catalog->leader : turn;
        lk_shape *shape = &part->array[column].shape;
        const char *roles = catalog->column[column].roles;
        if ((int)strlen(roles) != shape->ndim || lk_shape_count(*shape) > LK_MAX_ROWS * 64)
            return lk_fail(LK_BAD_INPUT,
                           "%s: %s, of shape %s, does not have the axes %s and at most 2^46 values",
                           part->array[column].file->path,
                           lk_name_in_part(catalog, part, column).text, lk_shape_text(*shape).text,
                           roles);
        for (int axis = 0; axis < shape->ndim; axis++) {
            int role = axis_with(sized_roles, roles[axis]);
            if (role < 0)
                continue;
            int64_t *size = &shape->size[axis], known = all->size[role];
            if (*size == known + 1 && lk_ends_with(catalog->column[column].name, "t-coordinate"))
                *size = known;
            if (turn >= 0 && *size != known &&
                (roles[axis] == 't' || !*size || (*size != 1 && known > 1)))
                return misfit(catalog, part, column, all->column[role]);
            if (*size > known) {
                all->size[role] = *size;
                all->column[role] = column;
            }
        }
    }
    return LK_OK;
}

static bool is_spread(const lk_catalog *catalog, const lk_dataset_options *options, int index,
                      int64_t components) {
    const lk_column *column = &catalog->column[index];
    return !column->is_index &&
           (options->on_grid || column->is_spread ||
            (column->is_static && components == 1 && !column->is_target && !options->input_fields));
}

static void set_view(const lk_catalog *catalog, const lk_dataset_options *options, lk_array *array,
                     int column, const extents *all) {
    const char *roles = catalog->column[column].roles;
    array->axis = axis_with(roles, 't');
    array->entry_axis = axis_with(roles, 's');
    array->has_entries = array->entry_axis >= 0 && array->shape.size[array->entry_axis] > 1;
    array->view.ndim = 0;
    for (int axis = 0; roles[axis]; axis++)
        if (roles[axis] == 'c' && array->shape.size[axis] != 1)
            lk_array_add_to_view(array, axis, array->shape.size[axis]);
    int64_t components = lk_shape_count(array->view), stride = lk_max64(options->space_stride, 1);
    lk_shape step = {components != 1, {components}};
    for (int role = 2; sized_roles[role]; role++) {
        int axis = axis_with(roles, sized_roles[role]);
        if (axis < 0 && !(all->size[role] && is_spread(catalog, options, column, components)))
            continue;
        bool is_own = axis >= 0 && array->shape.size[axis] == all->size[role];
        step.size[step.ndim] = lk_divide_up(all->size[role], stride);
        lk_array_add_to_view(array, is_own ? axis : LK_NO_AXIS, step.size[step.ndim++]);
        if (is_own)
            array->skipped[axis] = (int32_t)stride - 1;
    }
    lk_array_set_step(array, step);
}

lk_status lk_roles_apply(lk_catalog *catalog, const lk_dataset_options *options, lk_part *part) {
    extents all = {0};
    LK_TRY(measure_roles(catalog, part, &all));
    lk_shape grid = {0};
    char letters[4] = "";
    for (int role = 2; sized_roles[role]; role++)
        if (all.size[role]) {
            letters[grid.ndim] = sized_roles[role];
            grid.size[grid.ndim++] =
                lk_divide_up(all.size[role], lk_max64(options->space_stride, 1));
        }
    if (part == catalog->part) {
        catalog->grid = grid;
        memcpy(catalog->grid_roles, letters, sizeof letters);
    }
    const lk_array *leader = &part->array[catalog->leader];
    if (grid.ndim == 0 && (options->on_grid || options->space_stride > 1))
        return lk_fail(LK_BAD_INPUT, "%s: %s, of shape %s with the axes %s, lies on no grid",
                       leader->file->path, lk_name_in_part(catalog, part, catalog->leader).text,
                       lk_shape_text(leader->shape).text, catalog->column[catalog->leader].roles);
    part->entries = strchr(catalog->column[catalog->leader].roles, 's') ? all.size[0]
                                                                        : lk_max64(all.size[0], 1);
    for (int column = 0; column < catalog->columns; column++) {
        lk_array *array = &part->array[column];
        if (array->shape.ndim + grid.ndim - grid_axes_in(catalog->column[column].roles) <=
            LK_MAX_AXES)
            set_view(catalog, options, array, column, &all);
        int64_t values = array->step_bytes ? lk_shape_count(array->step) : 0;
        if (values < 1 || values > LK_MAX_ROW_VALUES)
            return lk_fail(LK_BAD_INPUT,
                           "%s: %s, of shape %s, does not have 1 to %d values in a step",
                           array->file->path, lk_name_in_part(catalog, part, column).text,
                           lk_shape_text(array->shape).text, LK_MAX_ROW_VALUES);
    }
    return LK_OK;
}
