#include "tools/lockstep/array_roles.h"

#include "tools/lockstep/archive.h"
#include "tools/lockstep/name_set.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *file;
    char *member; /* NULL unless the file is an archive */
    char *path;
    const char *name; /* within `path`: what may tell its role */
    lk_split split;
    bool is_operand;
} candidate;

typedef struct {
    const import_job *job;
    candidate *all;
    size_t count;
    const candidate *chosen[DATASET_SPLITS][ROLES];
} assignment;

static lk_text role_name(lk_split split, int role) {
    lk_text name;
    snprintf(name.text, sizeof name.text, "%s%s%s", split ? dataset_split_names[split] : "",
             split ? " " : "", role == ROLE_X ? "inputs" : "labels");
    return name;
}

static void add_candidate(assignment *a, candidate added, const char *member) {
    int length = member ? (int)(strlen(member) - strlen(".npy")) : 0;
    added.member = member ? command_format("%s", member) : NULL;
    added.path =
        command_format("%s%s%.*s", added.file, member ? ":" : "", length, member ? member : "");
    added.name = added.path + (member ? strlen(added.file) + 1 : 0);
    if (member && added.is_operand && import_named_split(added.name) != LK_TRAIN)
        added.split = import_named_split(added.name);
    a->all = command_resize(a->all, a->count + 1, sizeof *a->all);
    a->all[a->count++] = added;
}

static lk_status add_file(assignment *a, size_t input) {
    const import_job *job = a->job;
    candidate added = {job->inputs.items[input], .is_operand = input < job->inputs_end[LK_TRAIN]};
    added.split = added.is_operand                   ? import_named_split(added.file)
                  : input < job->inputs_end[LK_TEST] ? LK_TEST
                                                     : LK_VALIDATION;
    char start[4];
    size_t length, before = a->count;
    LK_TRY(input_peek(added.file, start, sizeof start, &length));
    if (!archive_recognize(start, length)) {
        add_candidate(a, added, NULL);
        return LK_OK;
    }
    archive *zip = archive_open(added.file);
    if (!zip)
        return lk_error_status();
    path_list members = {0};
    archive_list(zip, &members);
    for (size_t i = 0; i < members.count; i++)
        if (path_has_extension(members.items[i], "npy"))
            add_candidate(a, added, members.items[i]);
    path_list_free(&members);
    archive_close(zip);
    return a->count > before ? LK_OK : lk_fail(LK_BAD_INPUT, "%s holds no arrays", added.file);
}

/* Whether `name` is `wanted`, perhaps with the word for a split before or after it. */
static bool is_called(const char *name, const char *wanted) {
    return strcmp(name, wanted) == 0 ||
           (path_has_word(name, wanted) &&
            (import_named_split(name) != LK_TRAIN || path_has_word(name, "train training")));
}

/* -1 if the name does not tell. */
static int role_by_name(const import_job *job, const candidate *array) {
    const char *name = array->name;
    if (job->x && is_called(name, job->x))
        return ROLE_X;
    if (array->member && path_has_word(name, "name names"))
        return -1;
    if (job->y ? is_called(name, job->y) : path_has_word(name, "y label labels target targets"))
        return ROLE_Y;
    return !job->x && path_has_word(name, "x images inputs features data") ? ROLE_X : -1;
}

static bool is_gzipped_twin(const char *path, const char *plain) {
    size_t length = strlen(plain);
    return strncmp(path, plain, length) == 0 && strcmp(path + length, ".gz") == 0;
}

/* An archive may hold other arrays too. */
static lk_status assign_by_name(assignment *a) {
    bool named[DATASET_SPLITS] = {0};
    for (const candidate *array = a->all; array < a->all + a->count; array++) {
        int role = role_by_name(a->job, array);
        if (role < 0 && array->member && (a->count > ROLES || a->job->x))
            continue;
        if (role < 0)
            return lk_fail(LK_BAD_INPUT, "the name of %s does not tell what it holds", array->path);
        const candidate **place = &a->chosen[array->split][role];
        if (*place && !is_gzipped_twin(array->path, (*place)->path))
            return lk_fail(LK_BAD_INPUT, "both %s and %s seem to hold the %s", (*place)->path,
                           array->path, role_name(array->split, role).text);
        *place = *place ? *place : array;
        named[array->split] = true;
    }
    lk_split from = named[LK_TEST] && !named[LK_TRAIN] ? LK_TEST : LK_VALIDATION;
    lk_split to = named[LK_TRAIN] ? LK_TEST : LK_TRAIN;
    if (to == LK_TRAIN || import_tests_on_validation(a->job, named[LK_TEST])) {
        memcpy(a->chosen[to], a->chosen[from], sizeof a->chosen[to]);
        memset(a->chosen[from], 0, sizeof a->chosen[from]);
    }
    const candidate *const *train = a->chosen[LK_TRAIN];
    if (a->all->member && (!train[ROLE_X] || (a->job->y && !train[ROLE_Y])))
        return lk_fail(LK_BAD_INPUT, "no array of %s is named as the %s", a->all->file,
                       role_name(LK_TRAIN, train[ROLE_X] ? ROLE_Y : ROLE_X).text);
    return LK_OK;
}

/* X, X Y or X Y TEST_X TEST_Y as operands, and X or X Y after each flag. */
static bool assign_by_order(assignment *a) {
    size_t taken[DATASET_SPLITS] = {0};
    memset(a->chosen, 0, sizeof a->chosen);
    for (const candidate *array = a->all; array < a->all + a->count; array++) {
        lk_split split = !array->is_operand        ? array->split
                         : taken[LK_TRAIN] < ROLES ? LK_TRAIN
                                                   : LK_TEST;
        /* Only what NumPy has numbered stands in an order that the user chose. */
        bool ordered = !array->member || a->count == 1 || strncmp(array->name, "arr_", 4) == 0;
        if (taken[split] == ROLES || !ordered)
            return false;
        a->chosen[split][taken[split]++] = array;
    }
    return taken[LK_TEST] == 0 || taken[LK_TEST] == taken[LK_TRAIN];
}

static lk_status refuse_names(const assignment *a) {
    if (!a->all->member)
        return lk_fail(LK_BAD_INPUT, "%s; give the files in the order X Y [TEST_X TEST_Y]",
                       lk_error());
    json_auto_t *names = json_array();
    for (size_t i = 0; i < a->count; i++)
        json_array_append_new(names, json_string_nocheck(a->all[i].name));
    return lk_fail(LK_BAD_INPUT, "%s; give --x and --y, from: %s", lk_error(),
                   names_text(names).text);
}

static lk_status assign(assignment *a) {
    const import_job *job = a->job;
    for (size_t i = 0; i < job->inputs.count; i++)
        LK_TRY(add_file(a, i));
    bool by_flag = job->x || job->y, alone = a->count == 1 && !by_flag;
    if (alone)
        assign_by_order(a);
    else if (assign_by_name(a) != LK_OK && (job->from_folder || by_flag || !assign_by_order(a)))
        return refuse_names(a);
    bool labels = false;
    for (lk_split split = LK_TRAIN; split <= LK_VALIDATION; split++)
        labels |= a->chosen[split][ROLE_Y] != NULL;
    for (lk_split split = LK_TRAIN; split <= LK_VALIDATION; split++) {
        const candidate *const *pair = a->chosen[split];
        bool exists = split == LK_TRAIN || pair[ROLE_X] || pair[ROLE_Y];
        for (int role = 0; exists && role <= labels; role++)
            if (!pair[role])
                return lk_fail(LK_BAD_INPUT, "no file holds the %s", role_name(split, role).text);
    }
    return LK_OK;
}

static lk_status write_piece(void *file, const char *bytes, size_t length) {
    if (fwrite(bytes, 1, length, file) == length && (length > 0 || fflush(file) == 0))
        return LK_OK;
    return lk_fail(LK_FAILED, "cannot unpack an array beside the output: %s", strerror(errno));
}

/* Arrays are read more than once, and those in Fortran's order not from start to end. */
static lk_status unpack(const candidate *array, const char *output) {
    FILE *copy = input_stand_in(array->path, output);
    archive *zip = copy ? archive_open(array->file) : NULL;
    lk_status status =
        zip ? archive_read(zip, array->member, write_piece, copy) : lk_error_status();
    archive_close(zip);
    return status;
}

lk_status array_roles_assign(array_roles *roles, const import_job *job) {
    *roles = (array_roles){0};
    assignment a = {.job = job};
    lk_status status = assign(&a);
    for (size_t i = 0; i < a.count && status == LK_OK; i++) {
        const candidate *array = &a.all[i];
        lk_text shown = {"left out"};
        for (int slot = 0; slot < DATASET_SPLITS * ROLES; slot++) {
            if (a.chosen[slot / ROLES][slot % ROLES] != array)
                continue;
            shown = role_name(slot / ROLES, slot % ROLES);
            roles->path[slot / ROLES][slot % ROLES] = command_format("%s", array->path);
            status = array->member ? unpack(array, job->output) : LK_OK;
        }
        printf("%s: %s\n", shown.text, array->path);
    }
    for (size_t i = 0; i < a.count; i++) {
        free(a.all[i].member);
        free(a.all[i].path);
    }
    free(a.all);
    return status;
}

void array_roles_free(array_roles *roles) {
    for (int slot = 0; slot < DATASET_SPLITS * ROLES; slot++)
        free(roles->path[slot / ROLES][slot % ROLES]);
}
