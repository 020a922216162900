/* Prompts and examples, plain or as a chat. A model's Jinja template is not run: it is only
 * searched for its format and its default system message. */
#include "src/text/tokenizer.h"

#include <string.h>
#include <utf8proc.h>

/* A turn is `open`, the role, `close`, the text, the token `end` and `after`. */
typedef struct {
    const char *mark; /* an added token by which the format is known */
    const char *open, *close, *end, *after;
    bool trims;
} chat_format;

static const chat_format formats[] = {
    {"<|im_start|>", "<|im_start|>", "\n", "<|im_end|>", "\n", false},
    {"<|start_header_id|>", "<|start_header_id|>", "<|end_header_id|>\n\n", "<|eot_id|>", "", true},
};
/* For a tokenizer that has neither's tokens. */
static const chat_format bare = {NULL, "", ":\n", NULL, "", false};

/* Llama 3.1 and later begin each chat with this. The second date is their templates' default. */
#define KNOWLEDGE_DATE "Cutting Knowledge Date: December 2023"
static const char dates[] = KNOWLEDGE_DATE "\nToday Date: 26 Jul 2024\n\n";

typedef struct {
    lk_tokenizer *tokenizer;
    const char *template; /* or NULL */
    const chat_format *format;
    int32_t end;
} writer;

bool lk_tokenizer_is_chat(const lk_tokenizer *tokenizer) {
    return tokenizer && tokenizer->is_chat;
}

bool lk_tokenizer_is_end(const lk_tokenizer *tokenizer, int32_t token) {
    static const char *const ends[] = {"<|endoftext|>", "<|end_of_text|>", "<|im_end|>",
                                       "<|eot_id|>", "<|eom_id|>"};
    if (!tokenizer || token < 0)
        return false;
    bool found = token == tokenizer->end_of_text || (token == 0 && tokenizer->ends_with_zero);
    for (size_t i = 0; i < LK_LENGTH(ends); i++)
        found |= token == lk_added_named(tokenizer, ends[i]);
    return found;
}

static lk_status choose_format(const lk_tokenizer *t, writer *w) {
    w->template = lk_tokenizer_setting(t, "chat_template");
    w->format = &bare;
    for (const chat_format *f = formats; f < formats + LK_LENGTH(formats); f++)
        if (lk_added_named(t, f->mark) >= 0 && lk_added_named(t, f->end) >= 0 &&
            (!w->template || strstr(w->template, f->mark)))
            w->format = f;
    if (w->template &&
        (w->format == &bare || strstr(w->template, "<think>") || strstr(w->template, "<|im_sep|>")))
        return lk_fail(LK_BAD_INPUT, "the tokenizer's chat_template is not implemented: it is "
                                     "neither plain ChatML nor Llama 3's");
    if (w->format->end)
        w->end = lk_added_named(t, w->format->end);
    return LK_OK;
}

static const char *text_of_added(const lk_tokenizer *t, int32_t token) {
    for (const lk_added_token *added = t->added; added < t->added + t->added_count; added++)
        if (added->token == token)
            return added->text;
    return NULL;
}

lk_status lk_add_chat_template(const lk_tokenizer *tokenizer, json_t *config) {
    writer w = {0};
    LK_TRY(choose_format(tokenizer, &w));
    const chat_format *f = w.format;
    if (w.template || f == &bare)
        return LK_OK;
    const char *begin = text_of_added(tokenizer, tokenizer->begin_of_text);
    if (begin)
        json_object_set_new(config, "bos_token", json_string(begin));
    json_object_set_new(config, "eos_token", json_string(f->end));
    json_object_set_new(
        config, "chat_template",
        json_sprintf("%s{%% for turn in messages %%}"
                     "{{ '%s' + turn.role + '%s' + turn.content%s + '%s%s' }}{%% endfor %%}"
                     "{%% if add_generation_prompt %%}{{ '%sassistant%s' }}{%% endif %%}",
                     begin ? "{{ bos_token }}" : "", f->open, f->close, f->trims ? "|trim" : "",
                     f->end, f->after, f->open, f->close));
    return LK_OK;
}

static lk_status add_tokens(lk_tokenizer *t, const int32_t *tokens, size_t count, bool learnt) {
    LK_TRY(lk_reserve(&t->learnt, &t->learnt_capacity, t->example.count + count + 1, 1));
    memset(t->learnt + t->example.count, learnt, count);
    return lk_append_tokens(&t->example, tokens, count);
}

static lk_status add_piece(lk_tokenizer *t, const char *text, size_t length, bool last,
                           bool learnt) {
    const int32_t *tokens;
    size_t count;
    LK_TRY(lk_tokenizer_encode(t, text, length, last, &tokens, &count));
    return add_tokens(t, tokens, count, learnt);
}

static lk_status add_end(const writer *w, bool learnt) {
    if (w->end == LK_NO_TOKEN)
        return lk_fail(LK_BAD_INPUT, "the tokenizer has no token that ends a text; name one as "
                                     "eos_token in its tokenizer_config.json");
    return add_tokens(w->tokenizer, &w->end, 1, learnt);
}

static lk_status add_header(const writer *w, const char *role, bool last) {
    const char *parts[] = {w->format->open, role, w->format->close};
    for (size_t i = 0; i < LK_LENGTH(parts); i++)
        LK_TRY(add_piece(w->tokenizer, parts[i], strlen(parts[i]),
                         last && i + 1 == LK_LENGTH(parts), false));
    return LK_OK;
}

/* As Python's strip does. */
static lk_message trimmed(lk_message message) {
    const uint8_t *text = (const uint8_t *)message.text;
    size_t start = message.length, end = 0;
    for (size_t at = 0, next; at < message.length; at = next) {
        int32_t code;
        next = at +
               (size_t)lk_max64(
                   utf8proc_iterate(text + at, (utf8proc_ssize_t)(message.length - at), &code), 1);
        const utf8proc_property_t *property = utf8proc_get_property(code);
        if (property->category == UTF8PROC_CATEGORY_ZS ||
            (property->bidi_class >= UTF8PROC_BIDI_CLASS_B &&
             property->bidi_class <= UTF8PROC_BIDI_CLASS_WS))
            continue;
        start = at < start ? at : start;
        end = next;
    }
    message.text += start;
    message.length = end > start ? end - start : 0;
    return message;
}

/* A text's first white space may join the header's last, so they are encoded together. What is
 * learnt begins where that differs from the header alone. */
static lk_status add_turn(const writer *w, const char *preamble, lk_message message) {
    lk_tokenizer *t = w->tokenizer;
    message = w->format->trims ? trimmed(message) : message;
    size_t start = t->example.count;
    LK_TRY(add_header(w, message.role, true));
    size_t header = t->example.count - start;
    LK_TRY(add_header(w, message.role, false));
    LK_TRY(add_piece(t, preamble, strlen(preamble), false, false));
    LK_TRY(add_piece(t, message.text, message.length, true, false));
    int32_t *alone = t->example.token + start, *joined = alone + header;
    size_t count = (t->example.count -= header) - start, same = 0;
    while (same < header && same < count && alone[same] == joined[same])
        same++;
    memmove(alone, joined, count * sizeof *alone);
    memset(t->learnt + start + same, message.learnt, count - same);
    LK_TRY(add_end(w, message.learnt));
    return add_piece(t, w->format->after, strlen(w->format->after), true, false);
}

/* A system turn that the template spells out in one string. Its `text` is NULL if there is none. */
static lk_message default_system(const char *template) {
    static const char header[] = "<|im_start|>system";
    for (const char *at = template; at && (at = strstr(at, header));) {
        at += strlen(header);
        const char *text = at + (*at == '\n' ? 1 : strncmp(at, "\\n", 2) == 0 ? 2 : 0);
        const char *end = strstr(text, "<|im_end|>");
        if (end && text > at && strcspn(text, "{}+~\\") >= (size_t)(end - text))
            return (lk_message){"system", text, (size_t)(end - text), false};
    }
    return (lk_message){.role = "system"};
}

static lk_status add_chat(const writer *w, const lk_message *messages, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const char *role = messages[i].role ? messages[i].role : "";
        if (strcmp(role, "system") != 0 && strcmp(role, "user") != 0 &&
            strcmp(role, "assistant") != 0)
            return lk_fail(LK_BAD_INPUT,
                           "the role '%.40s' is not implemented; there are system, user and "
                           "assistant",
                           role);
    }
    bool has_system = count > 0 && strcmp(messages->role, "system") == 0;
    bool dated = w->template && strstr(w->template, KNOWLEDGE_DATE);
    lk_message system = has_system ? messages[0] : default_system(w->template);
    if (dated && !system.text)
        system.text = "";
    LK_TRY(system.text ? add_turn(w, dated ? dates : "", system) : LK_OK);
    for (size_t i = has_system; i < count; i++)
        LK_TRY(add_turn(w, "", messages[i]));
    return LK_OK;
}

/* Leaves the tokens in `example`. A prompt stops where the answer would begin. */
static lk_status render(lk_tokenizer *t, const lk_message *messages, size_t count, bool chat,
                        bool is_prompt) {
    writer w = {t, .end = t->definition ? t->end_of_text : 0};
    LK_TRY(chat ? choose_format(t, &w) : LK_OK);
    int32_t begin = t->begin_of_text;
    if (w.template)
        begin = strstr(w.template, "bos_token")
                    ? lk_added_named(t, lk_tokenizer_setting(t, "bos_token"))
                    : LK_NO_TOKEN;
    t->example.count = 0;
    LK_TRY(add_tokens(t, &begin, begin != LK_NO_TOKEN, false));
    if (chat) {
        LK_TRY(add_chat(&w, messages, count));
        return is_prompt ? add_header(&w, "assistant", true) : LK_OK;
    }
    for (size_t i = 0; i < count; i++)
        LK_TRY(add_piece(t, messages[i].text, messages[i].length, true, messages[i].learnt));
    return is_prompt ? LK_OK : add_end(&w, count > 0 && messages[count - 1].learnt);
}

static bool means_chat(const lk_tokenizer *t, lk_prompt_style style) {
    return style == LK_PROMPT_AS_TRAINED ? t->is_chat : style == LK_PROMPT_CHAT;
}

lk_status lk_tokenizer_encode_prompt(lk_tokenizer *tokenizer, const char *system,
                                     const char *prompt, lk_prompt_style style,
                                     const int32_t **tokens, size_t *count) {
    if (!tokenizer || !prompt || !tokens || !count)
        return lk_null_argument();
    bool chat = means_chat(tokenizer, style);
    if (system && !chat)
        return lk_fail(LK_BAD_INPUT, "a system message is for a chat, and this prompt is plain");
    const lk_message messages[] = {{"system", system, system ? strlen(system) : 0, false},
                                   {"user", prompt, strlen(prompt), false}};
    LK_TRY(render(tokenizer, messages + !system, system ? 2 : 1, chat, true));
    *tokens = tokenizer->example.token;
    *count = tokenizer->example.count;
    return LK_OK;
}

lk_status lk_tokenizer_encode_example(lk_tokenizer *tokenizer, const lk_message *messages,
                                      size_t message_count, lk_prompt_style style,
                                      const int32_t **tokens, const bool **learnt, size_t *count) {
    if (!tokenizer || !messages || !tokens || !learnt || !count)
        return lk_null_argument();
    for (size_t i = 0; i < message_count; i++)
        if (!messages[i].text)
            return lk_null_argument();
    LK_TRY(render(tokenizer, messages, message_count, means_chat(tokenizer, style), false));
    *tokens = tokenizer->example.token;
    *learnt = tokenizer->learnt;
    *count = tokenizer->example.count;
    return LK_OK;
}
