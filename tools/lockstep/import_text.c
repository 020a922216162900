/* Imports text as one long row of tokens. They are made twice: to be counted, and to be written. */
#include "tools/lockstep/import.h"
#include "tools/lockstep/json_lines.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const import_job *job;
    lk_tokenizer *tokenizer;
    dataset_layout layout;
    row_chooser shares; /* how the training files' tokens are divided */
    text_input input;
    dataset_writer *writer;         /* NULL while counting */
    lk_split *splits, split;        /* of each file, and of the one being read */
    int64_t tokens[DATASET_SPLITS]; /* so far, by the split of their file */
    command_progress progress;
    int64_t bytes_before;
} text_pass;

static lk_status write_tokens(text_pass *pass, lk_split split, const int32_t *tokens,
                              int64_t count) {
    enum { BLOCK = 4096 };
    union {
        uint8_t u8[BLOCK];
        uint16_t u16[BLOCK];
    } narrow;
    lk_dtype dtype = pass->layout.x.dtype;
    if (dtype == LK_I32)
        return dataset_writer_add(pass->writer, split, count, tokens, NULL);
    for (int64_t first = 0; first < count; first += BLOCK) {
        int64_t part = lk_min64(BLOCK, count - first);
        for (int64_t i = 0; i < part; i++) {
            if (dtype == LK_U8)
                narrow.u8[i] = (uint8_t)tokens[first + i];
            else
                narrow.u16[i] = (uint16_t)tokens[first + i];
        }
        LK_TRY(dataset_writer_add(pass->writer, split, part, &narrow, NULL));
    }
    return LK_OK;
}

/* Tokens mean nothing out of order, so what is held out is the end of the text: validation first,
 * and then test. */
static lk_status add_tokens(text_pass *pass, const int32_t *tokens, size_t count) {
    static const lk_split order[] = {LK_TRAIN, LK_VALIDATION, LK_TEST};
    int64_t first = pass->tokens[pass->split], last = first + (int64_t)count, start = 0;
    pass->tokens[pass->split] = last;
    if (!pass->writer || count == 0)
        return LK_OK;
    if (pass->split != LK_TRAIN)
        return write_tokens(pass, pass->split, tokens, (int64_t)count);
    for (size_t i = 0; i < LK_LENGTH(order); start += pass->shares.left[order[i++]]) {
        int64_t from = lk_max64(start, first),
                to = lk_min64(start + pass->shares.left[order[i]], last);
        LK_TRY(from < to ? write_tokens(pass, order[i], tokens + (from - first), to - from)
                         : LK_OK);
    }
    return LK_OK;
}

static lk_status encode(text_pass *pass, const char *text, size_t length, bool is_last) {
    const int32_t *tokens;
    size_t count;
    if (lk_tokenizer_encode(pass->tokenizer, text, length, is_last, &tokens, &count))
        return lk_fail(lk_error_status(), "%s: %s", pass->input.file.path, lk_error());
    if (!pass->writer)
        command_progress_update(&pass->progress, pass->bytes_before + pass->input.file.position);
    return add_tokens(pass, tokens, count);
}

static lk_status begin_document(text_pass *pass) {
    int32_t end_of_text = lk_tokenizer_end_of_text(pass->tokenizer);
    return add_tokens(pass, &end_of_text, end_of_text >= 0 && pass->tokens[pass->split] > 0);
}

/* Without a token for the end of a text, a line feed follows each. */
static lk_status add_document(void *context, const char *text, size_t length) {
    text_pass *pass = context;
    LK_TRY(begin_document(pass));
    LK_TRY(encode(pass, text, length, false));
    return encode(pass, "\n", lk_tokenizer_end_of_text(pass->tokenizer) < 0, true);
}

static lk_status next_piece(const text_pass *pass, text_input *input, int64_t *line,
                            const char **piece, size_t *length) {
    if (!pass->job->tokenizer) { /* bytes, just as they are */
        *piece = input->text;
        return input_read(&input->file, input->text, TEXT_INPUT_BLOCK, length);
    }
    LK_TRY(text_input_read(input, *line, piece, length));
    for (size_t i = 0; i < *length; i++)
        *line += (*piece)[i] == '\n';
    return LK_OK;
}

static lk_status add_text(text_pass *pass) {
    LK_TRY(begin_document(pass));
    int64_t line = 1;
    for (size_t length = 1; length > 0;) {
        const char *piece;
        LK_TRY(next_piece(pass, &pass->input, &line, &piece, &length));
        LK_TRY(encode(pass, piece, length, length == 0));
    }
    return LK_OK;
}

static lk_status add_file(text_pass *pass, size_t index) {
    const import_job *job = pass->job;
    const char *path = job->inputs.items[index];
    bool is_json = job->text_field || path_has_extension(path, "jsonl ndjson");
    text_input *input = &pass->input;
    pass->split = pass->splits[index];
    if (job->tokenizer || is_json) {
        LK_TRY(text_input_open(input, path, job->format.encoding));
    } else {
        LK_TRY(input_open(&input->file, path));
        input->text = command_allocate(TEXT_INPUT_BLOCK, 1);
    }
    lk_status status =
        is_json ? json_lines_read(input, job->text_field, pass->writer != NULL, add_document, pass)
                : add_text(pass);
    text_input_close(input);
    pass->bytes_before += input_size(path);
    if (pass->writer && pass->split != LK_TRAIN)
        printf("%s text: %s\n", dataset_split_names[pass->split], path);
    return status;
}

static lk_status add_files(text_pass *pass) {
    memset(pass->tokens, 0, sizeof pass->tokens);
    for (size_t i = 0; i < pass->job->inputs.count; i++)
        LK_TRY(add_file(pass, i));
    return LK_OK;
}

static lk_status import_with(text_pass *pass) {
    lk_status status = add_files(pass);
    command_progress_end(&pass->progress);
    LK_TRY(status);
    if (pass->tokens[LK_TRAIN] < 2)
        return lk_fail(LK_BAD_INPUT, "%s is empty, or has a single token",
                       pass->job->inputs.items[0]);

    dataset_layout *layout = &pass->layout;
    memcpy(layout->rows, pass->tokens, sizeof layout->rows);
    pass->shares = row_chooser_begin(layout);
    layout->rows[LK_TRAIN] = pass->shares.left[LK_TRAIN];
    for (lk_split split = LK_TEST; split <= LK_VALIDATION; split++) {
        if (pass->tokens[split] > 0)
            continue; /* the writer then refuses a share */
        layout->rows[split] = pass->shares.left[split];
        layout->held[split] = 0;
    }
    int64_t size = lk_tokenizer_size(pass->tokenizer);
    lk_dtype dtype = size <= 1 << 8 ? LK_U8 : size <= 1 << 16 ? LK_U16 : LK_I32;
    layout->x = (dataset_array){"tokens", dtype, LK_SCALAR, .vocab_size = size};
    pass->writer = dataset_writer_open(layout);
    return pass->writer ? dataset_writer_close(pass->writer, add_files(pass)) : lk_error_status();
}

lk_status import_text(const import_job *job) {
    lk_tokenizer *tokenizer =
        job->tokenizer ? lk_tokenizer_open(job->tokenizer) : lk_tokenizer_bytes();
    if (!tokenizer)
        return lk_error_status();
    text_pass pass = {job, tokenizer, import_layout(job), .splits = import_splits(job),
                      .progress = command_progress_begin("reading", import_total_bytes(job))};
    lk_status status = import_with(&pass);
    free(pass.splits);
    lk_tokenizer_free(tokenizer);
    return status;
}
