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
    sampling how;
    key_cache cache;
    int64_t capacity; /* of the cache */
    int32_t *history;
    int64_t count;      /* of the history, whose end the cache holds */
    int64_t vocabulary; /* the tokenizer's: some models score more tokens than there are */
    float *scores;
    candidate *candidates;
    lk_pool *pass; /* frees the tensors of each pass */
} writer;

lk_status check_generation(const lk_language_config *config, const lk_tokenizer *tokenizer,
                           size_t prompt_count, sampling how) {
    int64_t size = lk_tokenizer_size(tokenizer);
    if (size > config->vocab_size || (size == 256 && config->vocab_size != 256))
        return lk_fail(LK_BAD_INPUT,
                       "the model has %lld tokens and the prompt's tokenizer %lld; see --tokenizer",
                       (long long)config->vocab_size, (long long)size);
    if (prompt_count == 0)
        return lk_fail(LK_BAD_INPUT, "--prompt is empty");
    if (!(how.temperature >= 0) || how.length > INT32_MAX)
        return lk_fail(LK_BAD_INPUT,
                       "--temperature must not be negative, nor --generate above 2^31 - 1");
    if (!(how.top_p > 0 && how.top_p <= 1))
        return lk_fail(LK_BAD_INPUT, "--top-p must be above 0 and at most 1");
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
        float exponent = (float)((w->scores[token] - best_score) / w->how.temperature);
        list[token] = (candidate){expf(exponent), token};
    }
    if (w->how.top_k > 0)
        list = end - take_likeliest(list, end - list, w->how.top_k, INFINITY);
    if (w->how.top_p < 1)
        list = end - take_likeliest(list, end - list, INT64_MAX,
                                    w->how.top_p * total_of(list, end - list));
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
    if (w->how.temperature > 0)
        *token = draw(w, w->scores[*token], lk_item(lk_uniform(LK_SCALAR, LK_F32, 0, 1)));
    return lk_error_status();
}

/* Passes the last `news` tokens of the history through the model, and scores what might follow. */
static lk_status read_tokens(writer *w, int64_t news) {
    if (w->cache.length + news > w->capacity) {
        /* Past its context, the model starts again from the newer half of that. */
        news = w->cache.length == 0 ? w->capacity : (w->capacity + 1) / 2;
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

static bool is_end(const writer *w, const lk_tokenizer *tokenizer, int32_t token) {
    for (int64_t i = 0; i < w->net->config.end_count; i++)
        if (token == w->net->config.end_tokens[i])
            return true;
    return token == lk_tokenizer_end_of_text(tokenizer);
}

static double now(void) {
    struct timespec time;
    timespec_get(&time, TIME_UTC);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static lk_status write_tokens(writer *w, lk_tokenizer *tokenizer, generation_report *report) {
    double began = now();
    for (int64_t news = w->count; report->tokens < w->how.length; news = 1) {
        int32_t *token = &w->history[w->count];
        if (read_tokens(w, news) != LK_OK || choose_token(w, token) != LK_OK)
            return lk_error_status();
        if (is_end(w, tokenizer, *token))
            break;
        const char *text;
        size_t bytes;
        if (lk_tokenizer_decode(tokenizer, token, 1, &text, &bytes) != LK_OK)
            return lk_error_status();
        if (fwrite(text, 1, bytes, stdout) < bytes || fflush(stdout) != 0)
            return lk_fail(LK_FAILED, "cannot write to standard output");
        w->count++;
        if (report->tokens++ == 0)
            report->prompt_seconds = now() - began;
        report->seconds = now() - began - report->prompt_seconds;
    }
    putchar('\n');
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

lk_status generate(const language_model *net, lk_tokenizer *tokenizer, const int32_t *prompt,
                   size_t prompt_count, sampling how, generation_report *report) {
    writer w = {net, how, .count = (int64_t)prompt_count,
                .vocabulary = lk_tokenizer_size(tokenizer)};
    int64_t longest = w.count + how.length;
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

    generation_report done = {0};
    lk_status status;
    if (w.history && w.scores && w.candidates) {
        memcpy(w.history, prompt, prompt_count * sizeof *prompt);
        status = write_tokens(&w, tokenizer, &done);
    } else {
        status = lk_fail(LK_OUT_OF_MEMORY, "--generate is too large");
    }
    if (report)
        *report = done;

    lk_eval_end();
    lk_pool_free(w.pass);
    lk_pool_free(lasting);
    free(w.history);
    free(w.scores);
    free(w.candidates);
    return status;
}
