/* Generation: the prompt fills a cache of keys and values, and each new token then costs one pass
 * over the weights. Tokens are drawn on the host, so every device draws alike. */
#include "generate.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { PROMPT_CHUNK = 128 }; /* tokens in one pass, which bounds its memory */

typedef struct {
    float score;
    int32_t token;
} candidate;

typedef struct {
    const language_model *net;
    const prompt *prompt;
    key_cache cache;
    int64_t capacity; /* of the cache */
    int32_t *history;
    int64_t count;      /* of the history, whose end the cache holds */
    int64_t vocabulary; /* the tokenizer's: some models score more tokens than there are */
    float *scores;
    candidate *candidates;
    lk_pool *pass;              /* frees the tensors of each pass */
    unsigned char character[4]; /* the bytes so far of one that is not printed yet */
    size_t held;
} writer;

lk_status read_prompt(prompt *p, const lk_language_config *config) {
    if (lk_tokenizer_encode_prompt(p->tokenizer, p->system, p->text, p->style, &p->tokens,
                                   &p->count) != LK_OK)
        return lk_error_status();
    int64_t size = lk_tokenizer_size(p->tokenizer);
    if (size > config->vocab_size || (is_bytes(p->tokenizer) && size != config->vocab_size))
        return lk_fail(LK_BAD_INPUT,
                       "the model has %lld tokens and the prompt's tokenizer %lld; see --tokenizer",
                       (long long)config->vocab_size, (long long)size);
    if (p->count == 0)
        return lk_fail(LK_BAD_INPUT, "--prompt is empty");
    if (!(p->temperature >= 0))
        return lk_fail(LK_BAD_INPUT, "--temperature must not be negative");
    if (p->length > INT32_MAX)
        return lk_fail(LK_BAD_INPUT, "--generate can be at most 2^31 - 1");
    if (!(p->top_p > 0 && p->top_p <= 1))
        return lk_fail(LK_BAD_INPUT, "--top-p must be above 0 and at most 1");
    if ((int64_t)p->count > config->context)
        fprintf(stderr,
                "warning: the prompt has %zu tokens, and the model sees only the last %lld\n",
                p->count, (long long)config->context);
    return LK_OK;
}

static bool is_likelier(candidate a, candidate b) {
    return a.score > b.score || (a.score == b.score && a.token < b.token);
}

/* In a heap, each candidate is likelier than the two at twice its place. */
static void sift_down(candidate *heap, int64_t count, int64_t place) {
    candidate moved = heap[place];
    for (int64_t child; (child = 2 * place + 1) < count; place = child) {
        child += child + 1 < count && is_likelier(heap[child + 1], heap[child]);
        if (!is_likelier(heap[child], moved))
            break;
        heap[place] = heap[child];
    }
    heap[place] = moved;
}

/* Moves the likeliest to the end of the list, one by one, until there are `most` or their scores
 * add up to `enough`. Returns how many. Sorting all would take as long as a small model's pass. */
static int64_t take_likeliest(candidate *list, int64_t count, int64_t most, double enough) {
    for (int64_t place = count / 2; place-- > 0;)
        sift_down(list, count, place);
    int64_t left = count;
    for (double sum = 0; left > 0 && count - left < most && sum < enough;) {
        candidate best = list[0];
        list[0] = list[--left];
        sift_down(list, left, 0);
        list[left] = best;
        sum += best.score;
    }
    return count - left;
}

static double total_of(const candidate *list, int64_t count) {
    double total = 0;
    for (int64_t i = 0; i < count; i++)
        total += list[i].score;
    return total;
}

/* As in transformers: the temperature, then top-k, then top-p. `chance` is uniform in [0, 1). */
static int32_t draw(const writer *w, float best_score, double chance) {
    candidate *list = w->candidates, *end = list + w->vocabulary;
    for (int32_t token = 0; token < w->vocabulary; token++) {
        float exponent = (float)((w->scores[token] - best_score) / w->prompt->temperature);
        list[token] = (candidate){expf(exponent), token};
    }
    if (w->prompt->top_k > 0)
        list = end - take_likeliest(list, end - list, w->prompt->top_k, INFINITY);
    if (w->prompt->top_p < 1)
        list = end - take_likeliest(list, end - list, INT64_MAX,
                                    w->prompt->top_p * total_of(list, end - list));
    double left = chance * total_of(list, end - list);
    while (list + 1 < end && (left -= list->score) >= 0)
        list++;
    return list->token;
}

static lk_status choose_token(const writer *w, int32_t *token) {
    *token = 0;
    for (int32_t other = 0; other < w->vocabulary; other++) {
        if (!isfinite(w->scores[other]))
            return lk_fail(LK_FAILED, "the model's scores are not finite");
        *token = w->scores[other] > w->scores[*token] ? other : *token;
    }
    if (w->prompt->temperature > 0)
        *token = draw(w, w->scores[*token], lk_item(lk_uniform(LK_SCALAR, LK_F32, 0, 1)));
    return lk_error_status();
}

/* Passes the last `news` tokens of the history through the model, and scores what might follow. */
static lk_status read_tokens(writer *w, int64_t news) {
    if (w->cache.length + news > w->capacity) {
        /* Past its context, GPT-2 reads a whole window again for each token. That would be too
         * slow for the others' long contexts, which start again from the newer half. */
        bool whole = w->cache.length == 0 || w->net->config.family == LK_GPT2;
        news = whole ? w->capacity : (w->capacity + 1) / 2;
        w->cache.length = 0;
    }
    lk_tensor *x = NULL;
    for (int64_t part; news > 0; news -= part, w->cache.length += part) {
        part = news < PROMPT_CHUNK ? news : PROMPT_CHUNK;
        lk_pool_clear(w->pass);
        w->cache.start = lk_full(LK_SHAPE(1), LK_I32, (double)w->cache.length);
        lk_tensor *tokens = lk_from_data(LK_SHAPE(1, part), LK_I32, w->history + w->count - news);
        x = w->net->features(w->net, (language_input){tokens, LK_NONE, &w->cache});
    }
    lk_tensor *scores = language_scores(w->net, lk_slice(x, 1, -1, LK_TO_END));
    return lk_read(lk_slice(scores, 2, 0, w->vocabulary), LK_F32, w->scores);
}

static bool is_end(const writer *w, int32_t token) {
    return is_end_token(&w->net->config, token) || lk_tokenizer_is_end(w->prompt->tokenizer, token);
}

static size_t character_length(unsigned char first) {
    return first < 0x80   ? 1
           : first < 0xc2 ? 0
           : first < 0xe0 ? 2
           : first < 0xf0 ? 3
           : first < 0xf5 ? 4
                          : 0;
}

/* UTF-8 has no overlong forms, no surrogates and nothing past U+10FFFF. */
static bool continues_character(const writer *w, unsigned char byte) {
    unsigned char first = w->held == 1 ? *w->character : 0;
    return byte >= (first == 0xe0   ? 0xa0
                    : first == 0xf0 ? 0x90
                                    : 0x80) &&
           byte <= (first == 0xed   ? 0x9f
                    : first == 0xf4 ? 0x8f
                                    : 0xbf);
}

/* Prints the character, or as transformers does U+FFFD if it is broken. */
static void end_character(writer *w) {
    if (w->held > 0 && w->held == character_length(*w->character))
        fwrite(w->character, 1, w->held, stdout);
    else if (w->held > 0)
        fputs("\xef\xbf\xbd", stdout);
    w->held = 0;
}

/* A token may end inside a character. Only a model of bytes may write other things than UTF-8. */
static lk_status print_token(writer *w, int32_t token) {
    const char *text;
    size_t bytes;
    if (lk_tokenizer_decode(w->prompt->tokenizer, &token, 1, &text, &bytes) != LK_OK)
        return lk_error_status();
    bool is_raw = is_bytes(w->prompt->tokenizer);
    if (is_raw)
        fwrite(text, 1, bytes, stdout);
    for (size_t i = 0; i < bytes && !is_raw; i++) {
        if (!continues_character(w, (unsigned char)text[i]))
            end_character(w);
        w->character[w->held++] = (unsigned char)text[i];
        if (w->held >= character_length(*w->character))
            end_character(w);
    }
    return fflush(stdout) != 0 || ferror(stdout)
               ? lk_fail(LK_FAILED, "cannot write to standard output")
               : LK_OK;
}

static double now(void) {
    struct timespec time;
    timespec_get(&time, TIME_UTC);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static lk_status write_tokens(writer *w, generation_report *report) {
    const prompt *p = w->prompt;
    memcpy(w->history, p->tokens, p->count * sizeof *p->tokens);
    if (p->style == LK_PROMPT_AS_TRAINED ? !lk_tokenizer_is_chat(p->tokenizer)
                                         : p->style == LK_PROMPT_PLAIN)
        fputs(p->text, stdout);
    double began = now();
    for (int64_t added = 0; added < p->length; added++, w->count++) {
        int32_t *token = &w->history[w->count];
        if (read_tokens(w, added == 0 ? w->count : 1) != LK_OK || choose_token(w, token) != LK_OK)
            return lk_error_status();
        double first = added == 0 ? now() - began : report->prompt_seconds;
        *report = (generation_report){first, added, now() - began - first};
        if (is_end(w, *token))
            break;
        if (print_token(w, *token) != LK_OK)
            return lk_error_status();
    }
    end_character(w);
    putchar('\n');
    fflush(stdout);
    return LK_OK;
}

/* The cache has the dtype that attention computes with, so that it is read as it lies. */
static void make_cache(writer *w) {
    const lk_language_config *config = &w->net->config;
    lk_precision precision = lk_set_precision(LK_PRECISION_FP32);
    lk_set_precision(precision);
    lk_dtype dtype = precision == LK_PRECISION_BF16 ? LK_BF16 : LK_F32;
    lk_shape shape = LK_SHAPE(1, w->capacity, config->key_heads, config->head_size);
    for (int64_t i = 0; i < config->layers; i++) {
        w->cache.keys[i] = lk_zeros(shape, dtype);
        w->cache.values[i] = lk_zeros(shape, dtype);
    }
}

lk_status generate(const language_model *net, const prompt *p, generation_report *report) {
    writer w = {net, p, .count = (int64_t)p->count, .vocabulary = lk_tokenizer_size(p->tokenizer)};
    int64_t longest = w.count + p->length;
    w.capacity = longest < net->config.context ? longest : net->config.context;
    w.history = calloc((size_t)longest, sizeof *w.history);
    w.scores = calloc((size_t)w.vocabulary, sizeof *w.scores);
    w.candidates = calloc((size_t)w.vocabulary, sizeof *w.candidates);
    w.pass = lk_pool_new();
    lk_pool *lasting = lk_pool_new();
    lk_pool_enter(lasting);
    make_cache(&w);
    lk_pool_enter(w.pass);
    lk_eval_begin();
    lk_random_position(0, 0, 0);

    *report = (generation_report){0};
    lk_status status = w.history && w.scores && w.candidates
                           ? write_tokens(&w, report)
                           : lk_fail(LK_OUT_OF_MEMORY, "out of host memory for so many tokens");

    lk_eval_end();
    lk_pool_free(w.pass);
    lk_pool_free(lasting);
    free(w.history);
    free(w.scores);
    free(w.candidates);
    return status;
}
