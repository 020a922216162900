/* Imports text as one long row of tokens. Those of JSON records are examples, and get marks. All
 * are made twice: to be counted, and to be written. */
#include "src/data/packing.h"
#include "tools/lockstep/import.h"
#include "tools/lockstep/text_examples.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const import_job *job;
    lk_tokenizer *tokenizer;
    dataset_layout layout;
    row_chooser shares; /* how the training files' tokens, or examples, are divided */
    text_input input;
    dataset_writer *writer;         /* NULL while counting */
    lk_split *splits, split;        /* of each file, and of the one being read */
    int64_t tokens[DATASET_SPLITS]; /* so far, by the split of their file */
    command_progress progress;
    int64_t bytes_before;

    bool has_examples, has_chats;
    lk_split example_split; /* of the one being written */
    int64_t example_start;  /* among its file's split's tokens */
    int64_t *lengths;       /* of the training files' examples */
    size_t examples, capacity;
    int64_t learnt, longest; /* tokens; the latter of examples with a prompt */
} text_pass;

/* Without `learnt`, all are. */
static lk_status write_tokens(text_pass *pass, lk_split split, const int32_t *tokens,
                              const bool *learnt, int64_t count, bool begins) {
    enum { BLOCK = 4096 };
    union {
        uint8_t u8[BLOCK];
        uint16_t u16[BLOCK];
        int32_t i32[BLOCK];
    } narrow;
    uint8_t marks[BLOCK];
    lk_dtype dtype = pass->layout.x.dtype;
    for (int64_t first = 0; first < count; first += BLOCK) {
        int64_t part = lk_min64(BLOCK, count - first);
        for (int64_t i = 0; i < part; i++) {
            if (dtype == LK_U8)
                narrow.u8[i] = (uint8_t)tokens[first + i];
            else if (dtype == LK_U16)
                narrow.u16[i] = (uint16_t)tokens[first + i];
            else
                narrow.i32[i] = tokens[first + i];
            marks[i] = begins && first + i == 0       ? LK_MARK_FIRST
                       : !learnt || learnt[first + i] ? LK_MARK_LEARNT
                                                      : LK_MARK_GIVEN;
            pass->learnt += marks[i] == LK_MARK_LEARNT;
        }
        LK_TRY(dataset_writer_add(pass->writer, split, part, &narrow, marks));
    }
    return LK_OK;
}

/* Plain text means nothing out of order, so what is held out is its end: validation first, and then
 * test. */
static lk_status add_tokens(text_pass *pass, const int32_t *tokens, const bool *learnt,
                            size_t count) {
    static const lk_split order[] = {LK_TRAIN, LK_VALIDATION, LK_TEST};
    int64_t first = pass->tokens[pass->split], last = first + (int64_t)count, start = 0;
    pass->tokens[pass->split] = last;
    if (!pass->writer)
        command_progress_update(&pass->progress, pass->bytes_before + pass->input.file.position);
    if (!pass->writer || count == 0)
        return LK_OK;
    if (pass->has_examples || pass->split != LK_TRAIN)
        return write_tokens(pass, pass->example_split, tokens, learnt, (int64_t)count,
                            first == pass->example_start);
    for (size_t i = 0; i < LK_LENGTH(order); start += pass->shares.left[order[i++]]) {
        int64_t from = lk_max64(start, first),
                to = lk_min64(start + pass->shares.left[order[i]], last);
        LK_TRY(from < to
                   ? write_tokens(pass, order[i], tokens + (from - first), NULL, to - from, false)
                   : LK_OK);
    }
    return LK_OK;
}

static lk_status add_if_any(text_pass *pass, int32_t token) {
    return add_tokens(pass, &token, NULL, token >= 0);
}

static void begin_example(text_pass *pass) {
    bool is_drawn = pass->has_examples && pass->writer && pass->split == LK_TRAIN;
    pass->example_split = is_drawn ? row_chooser_next(&pass->shares) : pass->split;
    pass->example_start = pass->tokens[pass->split];
}

static void end_example(text_pass *pass) {
    if (pass->writer || pass->split != LK_TRAIN)
        return;
    if (pass->examples == pass->capacity)
        pass->lengths = command_resize(pass->lengths, pass->capacity = 2 * pass->examples + 1024,
                                       sizeof *pass->lengths);
    pass->lengths[pass->examples++] = pass->tokens[LK_TRAIN] - pass->example_start;
}

static lk_status add_example(void *context, const lk_message *messages, size_t message_count,
                             bool is_chat) {
    text_pass *pass = context;
    const int32_t *tokens;
    const bool *learnt;
    size_t count;
    LK_TRY(lk_tokenizer_encode_example(pass->tokenizer, messages, message_count,
                                       is_chat ? LK_PROMPT_CHAT : LK_PROMPT_PLAIN, &tokens, &learnt,
                                       &count));
    while (count > 1 && !learnt[count - 1]) /* nothing learnt would see these */
        count--;
    pass->has_chats |= is_chat;
    if (is_chat || message_count > 1)
        pass->longest = lk_max64(pass->longest, (int64_t)count);
    begin_example(pass);
    LK_TRY(add_tokens(pass, tokens, learnt, count));
    end_example(pass);
    return LK_OK;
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

/* Among examples, a file of plain text is one more. */
static lk_status add_text(text_pass *pass) {
    int32_t end_of_text = lk_tokenizer_end_of_text(pass->tokenizer);
    begin_example(pass);
    LK_TRY(!pass->has_examples && pass->tokens[pass->split] > 0 ? add_if_any(pass, end_of_text)
                                                                : LK_OK);
    LK_TRY(add_if_any(pass, lk_tokenizer_begin_of_text(pass->tokenizer)));
    int64_t line = 1;
    for (size_t length = 1, count; length > 0;) {
        const char *piece;
        const int32_t *tokens;
        LK_TRY(next_piece(pass, &pass->input, &line, &piece, &length));
        if (lk_tokenizer_encode(pass->tokenizer, piece, length, length == 0, &tokens, &count))
            return lk_fail(lk_error_status(), "%s: %s", pass->input.file.path, lk_error());
        LK_TRY(add_tokens(pass, tokens, NULL, count));
    }
    LK_TRY(pass->has_examples ? add_if_any(pass, end_of_text) : LK_OK);
    end_example(pass);
    return LK_OK;
}

bool import_reads_json(const import_job *job, const char *path) {
    return job->text_field || job->prompt_field || job->chat ||
           path_has_extension(path, "jsonl ndjson json");
}

static lk_status add_file(text_pass *pass, size_t index) {
    const import_job *job = pass->job;
    const char *path = job->inputs.items[index];
    bool is_json = import_reads_json(job, path);
    text_input *input = &pass->input;
    pass->split = pass->splits[index];
    if (job->tokenizer || is_json) {
        LK_TRY(text_input_open(input, path, job->format.encoding));
    } else {
        LK_TRY(input_open(&input->file, path));
        input->text = command_allocate(TEXT_INPUT_BLOCK, 1);
    }
    example_options options = {job->text_field,      job->prompt_field, job->chat,
                               pass->writer != NULL, add_example,       pass};
    lk_status status = is_json ? text_examples_read(input, &options) : add_text(pass);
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

/* Examples are drawn one by one, so here the draws are made a first time. */
static lk_status count_splits(text_pass *pass) {
    dataset_layout *layout = &pass->layout;
    memcpy(layout->rows, pass->tokens, sizeof layout->rows);
    if (pass->has_examples)
        layout->rows[LK_TRAIN] = (int64_t)pass->examples;
    row_chooser draws = pass->shares = row_chooser_begin(layout);
    int64_t tokens[DATASET_SPLITS] = {0};
    for (size_t i = 0; pass->has_examples && i < pass->examples; i++)
        tokens[row_chooser_next(&draws)] += pass->lengths[i];
    for (lk_split split = LK_TRAIN; split <= LK_VALIDATION; split++) {
        if (split != LK_TRAIN && pass->tokens[split] > 0)
            continue; /* the writer then refuses a share */
        if (pass->has_examples && layout->held[split] > 0 && tokens[split] == 0)
            return lk_fail(LK_BAD_INPUT, "%zu examples are too few to hold some out",
                           pass->examples);
        layout->rows[split] = pass->has_examples ? tokens[split] : pass->shares.left[split];
        layout->held[split] = 0;
    }
    return LK_OK;
}

static json_t *make_schema(const text_pass *pass) {
    char *text = lk_tokenizer_schema(pass->tokenizer, pass->has_chats);
    json_t *schema = text ? json_loads(text, 0, NULL) : NULL;
    free(text);
    return schema;
}

static void report_examples(const text_pass *pass) {
    if (pass->longest == 0)
        return;
    printf("%" PRId64 " of %" PRId64 " tokens are learnt; --context %" PRId64
           " holds the longest example\n",
           pass->learnt,
           pass->tokens[LK_TRAIN] + pass->tokens[LK_TEST] + pass->tokens[LK_VALIDATION],
           pass->longest - 1);
    if (!pass->has_chats && lk_tokenizer_is_chat(pass->tokenizer))
        printf("The prompts are plain text; --chat would put them in the model's chat format\n");
}

static lk_status import_with(text_pass *pass) {
    lk_status status = add_files(pass);
    command_progress_end(&pass->progress);
    LK_TRY(status);
    if (pass->tokens[LK_TRAIN] < 2)
        return lk_fail(LK_BAD_INPUT, "%s %s", pass->job->inputs.items[0],
                       pass->has_examples ? "is empty, or has no text or answer to learn"
                                          : "is empty, or has a single token");
    LK_TRY(count_splits(pass));
    dataset_layout *layout = &pass->layout;
    int64_t size = lk_tokenizer_size(pass->tokenizer);
    lk_dtype dtype = size <= 1 << 8 ? LK_U8 : size <= 1 << 16 ? LK_U16 : LK_I32;
    layout->x = (dataset_array){"tokens", dtype, LK_SCALAR, .vocab_size = size};
    if (pass->has_examples)
        layout->y = (dataset_array){LK_MARKS_ARRAY, LK_U8, .row = LK_SCALAR};
    bool has_schema = pass->has_examples || pass->job->tokenizer;
    json_auto_t *schema = has_schema ? make_schema(pass) : NULL;
    if (has_schema && !schema)
        return lk_fail(LK_OUT_OF_MEMORY, "out of memory");
    layout->schema = schema;
    if (!(pass->writer = dataset_writer_open(layout)))
        return lk_error_status();
    LK_TRY(dataset_writer_close(pass->writer, add_files(pass)));
    report_examples(pass);
    return LK_OK;
}

lk_status import_text(const import_job *job) {
    lk_tokenizer *tokenizer = lk_tokenizer_load(NULL, job->tokenizer);
    if (!tokenizer)
        return lk_error_status();
    text_pass pass = {job, tokenizer, import_layout(job), .splits = import_splits(job),
                      .progress = command_progress_begin("reading", import_total_bytes(job))};
    for (size_t i = 0; i < job->inputs.count; i++)
        pass.has_examples |= import_reads_json(job, job->inputs.items[i]);
    lk_status status = import_with(&pass);
    free(pass.splits);
    free(pass.lengths);
    lk_tokenizer_free(tokenizer);
    return status;
}
