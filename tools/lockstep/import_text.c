/* Imports text as one long row of tokens. They are made twice: to be counted, and to be written. */
#include "tools/lockstep/import.h"
#include "tools/lockstep/text_input.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
    const import_job *job;
    lk_tokenizer *tokenizer;
    dataset_layout layout;
    dataset_writer *writer; /* NULL while counting */
    int64_t tokens[2];      /* so far, by the split of their file */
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

/* Tokens mean nothing out of order, so what is held out is the end of the text. */
static lk_status add_tokens(text_pass *pass, lk_split split, const int32_t *tokens, size_t count) {
    int64_t room = lk_max64(pass->layout.rows[split] - pass->tokens[split], 0);
    int64_t kept = lk_min64((int64_t)count, room);
    pass->tokens[split] += (int64_t)count;
    if (!pass->writer || count == 0)
        return LK_OK;
    LK_TRY(write_tokens(pass, split, tokens, kept));
    return write_tokens(pass, LK_TEST, tokens + kept, (int64_t)count - kept);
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

static lk_status add_text(text_pass *pass, text_input *input, lk_split split) {
    int64_t line = 1;
    for (size_t length = 1; length > 0;) {
        const char *piece;
        const int32_t *tokens;
        size_t count;
        LK_TRY(next_piece(pass, input, &line, &piece, &length));
        if (lk_tokenizer_encode(pass->tokenizer, piece, length, length == 0, &tokens, &count))
            return lk_fail(lk_error_status(), "%s: %s", input->file.path, lk_error());
        LK_TRY(add_tokens(pass, split, tokens, count));
        if (!pass->writer)
            command_progress_update(&pass->progress, pass->bytes_before + input->file.position);
    }
    return LK_OK;
}

static lk_status add_file(text_pass *pass, size_t index) {
    const char *path = pass->job->inputs.items[index];
    lk_split split = import_split(pass->job, index);
    int32_t end_of_text = lk_tokenizer_end_of_text(pass->tokenizer);
    if (end_of_text >= 0 && pass->tokens[split] > 0)
        LK_TRY(add_tokens(pass, split, &end_of_text, 1));
    text_input input = {0};
    if (pass->job->tokenizer) {
        LK_TRY(text_input_open(&input, path, pass->job->format.encoding));
    } else {
        LK_TRY(input_open(&input.file, path));
        input.text = command_allocate(TEXT_INPUT_BLOCK, 1);
    }
    lk_status status = add_text(pass, &input, split);
    text_input_close(&input);
    pass->bytes_before += input_size(path);
    if (pass->writer && split == LK_TEST)
        printf("test text: %s\n", path);
    return status;
}

static lk_status add_files(text_pass *pass) {
    pass->tokens[LK_TRAIN] = pass->tokens[LK_TEST] = 0;
    for (size_t i = 0; i < pass->job->inputs.count; i++)
        LK_TRY(add_file(pass, i));
    return LK_OK;
}

static lk_status import_with(const import_job *job, lk_tokenizer *tokenizer) {
    text_pass pass = {job, tokenizer, import_layout(job),
                      .progress = command_progress_begin("reading", import_total_bytes(job))};
    lk_status status = add_files(&pass);
    command_progress_end(&pass.progress);
    LK_TRY(status);
    if (pass.tokens[LK_TRAIN] < 2)
        return lk_fail(LK_BAD_INPUT, "%s is empty, or has a single token", job->inputs.items[0]);

    dataset_layout *layout = &pass.layout;
    int64_t size = lk_tokenizer_size(tokenizer), held_out = 0;
    if (pass.tokens[LK_TEST] == 0) { /* or else the writer refuses a holdout */
        held_out = dataset_held_out(pass.tokens[LK_TRAIN], job->holdout);
        layout->holdout = 0;
    }
    layout->rows[LK_TRAIN] = pass.tokens[LK_TRAIN] - held_out;
    layout->rows[LK_TEST] = pass.tokens[LK_TEST] + held_out;
    lk_dtype dtype = size <= 1 << 8 ? LK_U8 : size <= 1 << 16 ? LK_U16 : LK_I32;
    layout->x = (dataset_array){"tokens", dtype, LK_SCALAR, .vocab_size = size};
    pass.writer = dataset_writer_open(layout);
    return pass.writer ? dataset_writer_close(pass.writer, add_files(&pass)) : lk_error_status();
}

lk_status import_text(const import_job *job) {
    lk_tokenizer *tokenizer =
        job->tokenizer ? lk_tokenizer_open(job->tokenizer) : lk_tokenizer_bytes();
    if (!tokenizer)
        return lk_error_status();
    lk_status status = import_with(job, tokenizer);
    lk_tokenizer_free(tokenizer);
    return status;
}
