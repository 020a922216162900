#include "src/data/packing.h"

#include "src/data/decode.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* An example goes to the fullest of the newest rows that has room. So little is wasted, and yet a
 * row's examples lie close together in the file. */
enum { OPEN_ROWS = 64, TOKENS_AT_ONCE = 1 << 16 };

/* An example, or a part of a long one. Its targets are its inputs, one token later. */
typedef struct {
    int64_t start, row;
    int32_t inputs, place;
} piece;

typedef struct {
    char text[1200];
} marks_name;

struct lk_packing {
    lk_row_form form;
    marks_name marks;
    int64_t tokens, rows;
    size_t count;
    piece piece[]; /* in the file's order */
};

typedef struct {
    lk_row_form form;
    piece *piece;
    size_t count, capacity;
    int64_t rows, used[OPEN_ROWS];
    int64_t examples, cut, lost, longest;
} planner;

/* Places are those of tokens in the file. */
typedef struct {
    int64_t start, last_learnt, last_that_fits;
    bool has_prompt;
} example;

static marks_name marks_beside(const char *tokens) {
    marks_name name;
    const char *slash = strrchr(tokens, '/');
    snprintf(name.text, sizeof name.text, "%.*s" LK_MARKS_ARRAY,
             slash ? (int)(slash + 1 - tokens) : 0, tokens);
    return name;
}

static bool has_marks_beside(const lk_source *source, const char *tokens) {
    return strcmp(basename(tokens), "tokens") == 0 && !source->foreign &&
           lk_h5_exists(source->file, marks_beside(tokens).text);
}

lk_status lk_first_file_has_marks(const char *path, const char *tokens, bool *has_marks) {
    lk_data_files files = {0};
    lk_source source = {0};
    lk_status status = lk_data_files_list(&files, path);
    if (status == LK_OK)
        status = lk_source_open(&source, files.file->path);
    *has_marks = status == LK_OK && has_marks_beside(&source, tokens ? tokens : "/train/tokens");
    lk_source_close(&source);
    lk_data_files_free(&files);
    return status;
}

static lk_status read_range(hid_t dataset, hid_t type, int64_t first, int64_t count, void *to) {
    LK_H5_SCOPED in_file = H5Dget_space(dataset);
    LK_H5_SCOPED in_memory = H5Screate_simple(1, &(hsize_t){(hsize_t)count}, NULL);
    if (H5Sselect_hyperslab(in_file, H5S_SELECT_SET, &(hsize_t){(hsize_t)first}, NULL,
                            &(hsize_t){(hsize_t)count}, NULL) < 0 ||
        H5Dread(dataset, type, in_memory, in_file, H5P_DEFAULT, to) < 0)
        return lk_h5_fail(LK_BAD_INPUT, "cannot read the tokens from %" PRId64 " on", first);
    return LK_OK;
}

static lk_status add_piece(planner *p, int64_t start, int64_t inputs) {
    int64_t row = p->rows, fullest = -1;
    for (int64_t r = lk_max64(p->rows - OPEN_ROWS, 0); r < p->rows && p->form.has_documents; r++) {
        int64_t used = p->used[r % OPEN_ROWS];
        if (used > fullest && used + inputs <= p->form.context) {
            fullest = used;
            row = r;
        }
    }
    int64_t *used = &p->used[row % OPEN_ROWS];
    if (row == p->rows) {
        *used = 0;
        p->rows++;
    }
    LK_TRY(lk_reserve(&p->piece, &p->capacity, p->count + 1, sizeof *p->piece));
    p->piece[p->count++] = (piece){start, row, (int32_t)inputs, (int32_t)*used};
    *used += inputs;
    return LK_OK;
}

/* Long text goes on in further rows. An answer would mean nothing there without its prompt. */
static lk_status add_example(planner *p, example e) {
    int64_t context = p->form.context, end = e.has_prompt ? e.last_that_fits : e.last_learnt;
    p->examples++;
    p->cut += end < e.last_learnt;
    p->lost += end < e.last_learnt && end == e.start;
    if (e.has_prompt)
        p->longest = lk_max64(p->longest, e.last_learnt - e.start);
    for (int64_t start = e.start; start < end; start += context)
        LK_TRY(add_piece(p, start, lk_min64(context, end - start)));
    return LK_OK;
}

static lk_status plan_rows(planner *p, hid_t marks, int64_t tokens) {
    uint8_t mark[TOKENS_AT_ONCE];
    example e = {0};
    for (int64_t at = 0; at < tokens; at++) {
        if (at % TOKENS_AT_ONCE == 0)
            LK_TRY(read_range(marks, H5T_NATIVE_UINT8, at, lk_min64(TOKENS_AT_ONCE, tokens - at),
                              mark));
        uint8_t own = mark[at % TOKENS_AT_ONCE];
        if (own > LK_MARK_FIRST || (at == 0 && own != LK_MARK_FIRST))
            return lk_fail(LK_BAD_INPUT,
                           "mark %" PRId64 " is %d; each must be 0, 1 or 2, and the first 2", at,
                           own);
        if (own == LK_MARK_FIRST) {
            LK_TRY(at > 0 ? add_example(p, e) : LK_OK);
            e = (example){at, at, at, false};
        } else if (own == LK_MARK_LEARNT) {
            e.last_learnt = at;
            e.last_that_fits = at - e.start <= p->form.context ? at : e.last_that_fits;
        } else {
            e.has_prompt = true;
        }
    }
    return tokens > 0 ? add_example(p, e) : LK_OK;
}

static lk_status keep_plan(lk_array *array, const planner *p, marks_name marks) {
    struct lk_packing *packing = lk_allocate(1, sizeof *packing + p->count * sizeof(piece));
    if (!(array->packing = packing))
        return lk_error_status();
    *packing = (struct lk_packing){p->form, marks, array->shape.size[0], p->rows, p->count};
    if (p->count > 0)
        memcpy(packing->piece, p->piece, p->count * sizeof(piece));
    array->shape = LK_SHAPE(p->rows * lk_row_values(p->form));
    array->encoding = (lk_encoding){LK_I32, .scale = 1};
    array->chunk[0] = 1;
    array->file_offset = -1;
    return LK_OK;
}

lk_status lk_packing_plan(lk_array *array, const lk_source *source, const char *name,
                          lk_row_form form, lk_warnings *warnings) {
    if (has_marks_beside(source, name) != (form.context > 0))
        return lk_fail(LK_BAD_INPUT,
                       "%s: %s is %s, and the first file is not; import them together",
                       source->path, name, form.context ? "plain text" : "made of examples");
    if (form.context == 0)
        return LK_OK;
    marks_name marks_at = marks_beside(name);
    LK_H5_SCOPED marks = H5Dopen2(source->file, marks_at.text, H5P_DEFAULT);
    lk_shape shape = {0};
    if (marks < 0 || lk_h5_shape(marks, &shape) != LK_OK || shape.ndim != 1 ||
        !lk_shape_equal(shape, array->shape) || lk_dtype_is_float(array->encoding.dtype))
        return lk_fail(LK_BAD_INPUT, "%s: %s and %s must be integers on one axis, and as long",
                       source->path, name, marks_at.text);
    planner p = {.form = form};
    lk_status status = plan_rows(&p, marks, shape.size[0]);
    if (status == LK_OK && p.rows == 0)
        status = p.lost ? lk_fail(LK_BAD_INPUT,
                                  "no answer begins within %" PRId64 " tokens; --context %" PRId64
                                  " would hold every example",
                                  form.context, p.longest)
                        : lk_fail(LK_BAD_INPUT, "no token is marked as learnt");
    status = status == LK_OK ? keep_plan(array, &p, marks_at)
                             : lk_fail(status, "%s: %s: %s", source->path, name, lk_error());
    free(p.piece);
    if (p.cut > 0)
        lk_warnings_add(warnings,
                        "%.900s: %.200s: %" PRId64 " of %" PRId64
                        " examples are cut short after %" PRId64 " tokens, and %" PRId64
                        " of them lose all their answer; --context %" PRId64
                        " would hold every one",
                        source->path, name, p.cut, p.examples, form.context, p.lost, p.longest);
    return status;
}

/* A stretch of the file's tokens and marks. */
typedef struct {
    hid_t tokens, marks;
    int64_t first, count, capacity;
    int32_t *token;
    uint8_t *mark;
} window;

static lk_status move_window(window *w, const lk_array *array, const piece *p) {
    if (p->start + p->inputs < w->first + w->count)
        return LK_OK;
    w->first = p->start;
    w->count = lk_min64(w->capacity, array->packing->tokens - p->start);
    LK_TRY(read_range(w->tokens, H5T_NATIVE_INT32, w->first, w->count, w->token));
    for (int64_t i = 0; i < w->count; i++)
        if (w->token[i] < 0 || (array->classes > 0 && w->token[i] >= array->classes))
            return lk_fail(LK_BAD_INPUT, "token %" PRId64 " is %d, which is out of range",
                           w->first + i, w->token[i]);
    return read_range(w->marks, H5T_NATIVE_UINT8, w->first, w->count, w->mark);
}

static void place_piece(lk_row_form form, const window *w, const piece *p, int32_t *row) {
    const int32_t *token = w->token + (p->start - w->first);
    const uint8_t *mark = w->mark + (p->start - w->first);
    int32_t *documents = row + form.context, *y = row + lk_row_values(form) - form.context;
    memcpy(row + p->place, token, (size_t)p->inputs * sizeof *token);
    for (int32_t i = 0; form.has_documents && i < p->inputs; i++)
        documents[p->place + i] = p->place;
    for (int32_t i = 0; form.has_targets && i < p->inputs; i++)
        if (mark[i + 1] == LK_MARK_LEARNT)
            y[p->place + i] = token[i + 1];
}

/* What no example fills is token 0, without a target, each in a document of its own. */
static void clear_row(lk_row_form form, int32_t *row) {
    memset(row, 0, (size_t)form.context * sizeof *row);
    for (int32_t i = 0; form.has_documents && i < form.context; i++)
        row[form.context + i] = i;
    for (int64_t i = 1; form.has_targets && i <= form.context; i++)
        row[lk_row_values(form) - i] = (int32_t)LK_IGNORED_LABEL;
}

static lk_status fill_rows(const lk_array *array, window *w, int64_t first, int64_t count,
                           int32_t *rows) {
    const struct lk_packing *packing = array->packing;
    int64_t values = lk_row_values(packing->form);
    for (int64_t row = 0; row < count; row++)
        clear_row(packing->form, rows + row * values);
    /* The pieces' rows rise, but for steps back of less than OPEN_ROWS. */
    const piece *p = packing->piece, *end = p + packing->count;
    for (size_t left = packing->count; left > 1; left -= left / 2)
        p += p[left / 2].row + OPEN_ROWS <= first ? left / 2 : 0;
    for (; p < end && p->row < first + count + OPEN_ROWS; p++) {
        if (p->row < first || p->row >= first + count)
            continue;
        LK_TRY(move_window(w, array, p));
        place_piece(packing->form, w, p, rows + (p->row - first) * values);
    }
    return LK_OK;
}

lk_status lk_packing_read(const lk_array *array, const lk_source *source, hid_t tokens,
                          int64_t first, int64_t count, char *steps) {
    lk_row_form form = array->packing->form;
    LK_H5_SCOPED marks = H5Dopen2(source->file, array->packing->marks.text, H5P_DEFAULT);
    window w = {tokens, marks, .capacity = form.context + TOKENS_AT_ONCE};
    w.token = lk_allocate((size_t)w.capacity, sizeof *w.token);
    w.mark = lk_allocate((size_t)w.capacity, sizeof *w.mark);
    lk_status status = w.token && w.mark ? fill_rows(array, &w, first / lk_row_values(form),
                                                     count / lk_row_values(form), (void *)steps)
                                         : lk_error_status();
    free(w.token);
    free(w.mark);
    return status;
}
