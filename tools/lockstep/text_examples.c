#include "tools/lockstep/text_examples.h"

#include "tools/lockstep/json_lines.h"
#include "tools/lockstep/name_set.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char *const chat_keys[] = {"messages", "conversations", "conversation", NULL};
static const char *const text_keys[] = {"text", "content", NULL};
static const char *const prompt_keys[] = {"prompt", "instruction", "question", "input", NULL};
static const char *const answer_keys[] = {"completion", "response", "output", "answer", NULL};

typedef struct {
    const example_options *options;
    json_t *given_text, *given_prompt; /* lists of keys, or NULL */
    json_t *guessed;                   /* the first record's, if it had none of the usual ones */
    json_t *found;                     /* how many records had each form */
    int64_t records, empty;
    /* Of the present record. `texts` owns what the messages point to. */
    json_t *texts;
    lk_message *message;
    size_t count, capacity;
} example_reader;

/* Without regard to case, if it must be. */
static json_t *member(json_t *object, const char *key) {
    json_t *value = json_object_get(object, key), *other;
    const char *name;
    json_object_foreach(value ? NULL : object, name, other) {
        value = strcasecmp(name, key) == 0 ? other : value;
    }
    return value;
}

static bool is_absent(const json_t *value) {
    return !value || json_is_null(value);
}

/* The first with a value, or else the first that is there, or NULL. */
static const char *first_key(json_t *record, const char *const *keys) {
    for (const char *const *key = keys; *key; key++)
        if (!is_absent(member(record, *key)))
            return *key;
    while (*keys && !member(record, *keys))
        keys++;
    return *keys;
}

static json_t *either(json_t *object, const char *key, const char *other) {
    return member(object, key) ? member(object, key) : member(object, other);
}

static bool is_chat(json_t *value) {
    return either(json_array_get(value, 0), "role", "from") != NULL;
}

static bool is_metadata(const char *key) {
    return path_has_word(key, "id url source meta metadata timestamp date lang language role from "
                              "label category");
}

/* All that may hold prose, in the record's order. */
static json_t *guess_keys(json_t *record) {
    json_t *keys = json_array(), *value;
    const char *key;
    json_object_foreach(record, key, value) {
        if ((json_is_string(value) || json_is_array(value)) && !is_metadata(key))
            json_array_append_new(keys, json_string(key));
    }
    return keys;
}

/* Writes the strings in `value`, with a line feed between two. */
static lk_status write_text(FILE *out, json_t *value, const char *key) {
    double number = json_number_value(value);
    if (json_is_array(value)) {
        for (size_t i = 0; i < json_array_size(value); i++)
            LK_TRY(write_text(out, json_array_get(value, i), key));
        return LK_OK;
    }
    if (json_is_object(value) && first_key(value, text_keys))
        return write_text(out, member(value, first_key(value, text_keys)), key);
    if (is_absent(value) || (json_is_string(value) && json_string_length(value) == 0))
        return LK_OK;
    /* Another number's spelling is lost once it is parsed. */
    if (!json_is_string(value) &&
        !(json_is_number(value) && number == floor(number) && fabs(number) < 1e15))
        return lk_fail(LK_BAD_INPUT, "'%s' holds something else than text; put it in quotes",
                       command_printable(key).text);
    fputs(ftell(out) > 0 ? "\n" : "", out);
    if (json_is_string(value))
        fwrite(json_string_value(value), 1, json_string_length(value), out);
    else
        fprintf(out, "%.0f", number);
    return LK_OK;
}

/* Its text is what `object` has under `keys`. */
static lk_status add_message(example_reader *in, const char *role, json_t *object,
                             const json_t *keys, bool learnt) {
    char *bytes = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&bytes, &length);
    lk_status status = LK_OK;
    for (size_t i = 0; out && i < json_array_size(keys) && status == LK_OK; i++) {
        const char *key = json_string_value(json_array_get(keys, i));
        status = write_text(out, member(object, key), key);
    }
    json_t *text = out && fclose(out) == 0 ? json_stringn_nocheck(bytes, length) : NULL;
    free(bytes);
    if (json_array_append_new(in->texts, text) != 0)
        return lk_fail(LK_OUT_OF_MEMORY, "out of memory");
    if (in->count == in->capacity)
        in->message =
            command_resize(in->message, in->capacity = 2 * in->count + 4, sizeof *in->message);
    in->message[in->count++] = (lk_message){role, json_string_value(text), length, learnt};
    return status;
}

static const char *role_named(const char *name) {
    static const char *const roles[][3] = {
        {"system", "developer", ""}, {"user", "human", ""}, {"assistant", "gpt", "model"}};
    for (size_t i = 0; *name && i < LK_LENGTH(roles); i++)
        for (size_t k = 0; k < LK_LENGTH(roles[i]); k++)
            if (strcasecmp(name, roles[i][k]) == 0)
                return roles[i][0];
    return NULL;
}

static lk_status refuse_tools(json_t *object) {
    static const char *const keys[] = {"tools", "functions", "tool_calls", "function_call"};
    for (size_t i = 0; i < LK_LENGTH(keys); i++) {
        const json_t *value = member(object, keys[i]);
        if (json_array_size(value) + json_object_size(value) > 0)
            return lk_fail(LK_BAD_INPUT, "'%s' is not implemented; write the calls as text",
                           keys[i]);
    }
    return LK_OK;
}

static lk_status add_turn(example_reader *in, json_t *turn, bool may_be_learnt) {
    const char *name = json_string_value(either(turn, "role", "from"));
    const char *role = name ? role_named(name) : NULL;
    const char *key = member(turn, "value") ? "value" : first_key(turn, text_keys);
    LK_TRY(refuse_tools(turn));
    if (!name || !key)
        return lk_fail(LK_BAD_INPUT, "a message needs 'role' and 'content'");
    if (!role)
        return lk_fail(LK_BAD_INPUT,
                       "the role '%s' is not implemented; there are system, user and assistant",
                       command_printable(name).text);
    const json_t *weight = member(turn, "weight");
    double share = is_absent(weight) ? 1 : json_is_number(weight) ? json_number_value(weight) : -1;
    if (share != 0 && share != 1)
        return lk_fail(LK_BAD_INPUT, "a message's 'weight' must be 0 or 1");
    json_auto_t *keys = json_pack("[s]", key);
    return add_message(in, role, turn, keys,
                       may_be_learnt && share == 1 && strcmp(role, "assistant") == 0);
}

/* What stands under the first of `keys` may be a list of messages. */
static lk_status add_side(example_reader *in, const char *role, json_t *record, const json_t *keys,
                          bool learnt) {
    json_t *turns = member(record, json_string_value(json_array_get(keys, 0)));
    if (!is_chat(turns))
        return add_message(in, role, record, keys, learnt);
    for (size_t i = 0; i < json_array_size(turns); i++)
        LK_TRY(add_turn(in, json_array_get(turns, i), learnt));
    return LK_OK;
}

/* Sets the keys of a record's prompt, if it has one, and of what is learnt. */
static void choose_keys(example_reader *in, json_t *record, json_t **prompt, json_t **learnt) {
    const char *chat = first_key(record, chat_keys), *text = first_key(record, text_keys);
    const char *asks = first_key(record, prompt_keys), *answers = first_key(record, answer_keys);
    *prompt = json_incref(in->given_prompt);
    if (in->given_text) {
        *learnt = json_incref(in->given_text);
    } else if (in->given_prompt) {
        *learnt = json_pack("[s]", answers ? answers : *answer_keys);
    } else if (chat && (is_chat(member(record, chat)) || (!text && !answers))) {
        *learnt = json_pack("[s]", chat);
    } else if ((asks && answers) || (!text && (asks || answers))) {
        bool has_input = asks && strcmp(asks, "input") != 0 && member(record, "input");
        *prompt = json_pack("[s, s*]", asks ? asks : *prompt_keys, has_input ? "input" : NULL);
        if (member(record, "context")) /* a passage that the question is about */
            json_array_append_new(*prompt, json_string("context"));
        *learnt = json_pack("[s]", answers ? answers : *answer_keys);
    } else {
        if (!text && in->records == 0)
            in->guessed = guess_keys(record);
        *learnt = text || !in->guessed ? json_pack("[s]", text ? text : *text_keys)
                                       : json_incref(in->guessed);
    }
}

static lk_status require_one(json_t *record, const json_t *keys, const char *flag) {
    for (size_t i = 0; i < json_array_size(keys); i++)
        if (member(record, json_string_value(json_array_get(keys, i))))
            return LK_OK;
    return lk_fail(LK_BAD_INPUT, "the record has no text%s%s; name its key with %s",
                   json_array_size(keys) ? " under " : "", names_text(keys).text, flag);
}

static void count_form(example_reader *in, const json_t *prompt, const json_t *learnt, bool chat) {
    char form[600];
    snprintf(form, sizeof form, "%s under %s%s%s",
             chat     ? "chats"
             : prompt ? "prompts"
                      : "texts",
             names_text(prompt ? prompt : learnt).text, prompt ? ", with answers under " : "",
             prompt ? names_text(learnt).text : "");
    json_int_t count = json_integer_value(json_object_get(in->found, form));
    json_object_set_new_nocheck(in->found, form, json_integer(count + 1));
}

static lk_status take_object(example_reader *in, json_t *record) {
    json_auto_t *prompt = NULL, *learnt = NULL;
    choose_keys(in, record, &prompt, &learnt);
    LK_TRY(prompt ? require_one(record, prompt, "--prompt-field") : LK_OK);
    LK_TRY(require_one(record, learnt, "--text-field"));
    bool chat = is_chat(member(record, json_string_value(json_array_get(learnt, 0)))) ||
                (prompt && (in->options->pairs_are_chats ||
                            is_chat(member(record, json_string_value(json_array_get(prompt, 0))))));
    if (in->options->pairs_are_chats && !chat)
        return lk_fail(LK_BAD_INPUT, "--chat needs a prompt; name its key with --prompt-field");
    json_array_clear(in->texts);
    in->count = 0;
    LK_TRY(chat ? refuse_tools(record) : LK_OK);
    if ((chat || prompt) && json_string_length(member(record, "system")) > 0) {
        if (!chat)
            return lk_fail(LK_BAD_INPUT, "'system' has a place only in a chat; add --chat");
        json_auto_t *keys = json_pack("[s]", "system");
        LK_TRY(add_message(in, "system", record, keys, false));
    }
    LK_TRY(prompt ? add_side(in, "user", record, prompt, false) : LK_OK);
    LK_TRY(add_side(in, "assistant", record, learnt, true));
    bool learns = false;
    for (lk_message *message = in->message; message < in->message + in->count; message++)
        learns |= message->learnt &= message->length > 0;
    in->records++;
    in->empty += !learns;
    if (learns && in->options->report)
        count_form(in, prompt, learnt, chat);
    return learns ? in->options->visit(in->options->context, in->message, in->count, chat) : LK_OK;
}

/* A bare string is a text, and a bare list of messages a chat. */
static lk_status take_record(void *context, json_t *record) {
    if (!json_is_string(record) && !is_chat(record) && !json_is_object(record))
        return lk_fail(LK_BAD_INPUT, "a record must be an object, a string or a list of messages");
    json_auto_t *object =
        json_is_object(record)
            ? json_incref(record)
            : json_pack("{s:O}", json_is_string(record) ? *text_keys : *chat_keys, record);
    return take_object(context, object);
}

static json_t *split_keys(const char *keys) {
    json_t *list = keys ? json_array() : NULL;
    for (const char *key = keys, *end; key; key = *end ? end + 1 : NULL) {
        end = strchrnul(key, ',');
        json_array_append_new(list, json_stringn_nocheck(key, (size_t)(end - key)));
    }
    return list;
}

lk_status text_examples_read(text_input *input, const example_options *options) {
    example_reader in = {options, split_keys(options->text_keys), split_keys(options->prompt_keys),
                         .found = json_object(), .texts = json_array()};
    lk_status status = json_lines_read(input, is_chat, take_record, &in);
    const char *form;
    json_t *count;
    json_object_foreach(status == LK_OK ? in.found : NULL, form, count) {
        printf("%s: %" JSON_INTEGER_FORMAT " %s\n", input->file.path, json_integer_value(count),
               form);
    }
    if (status == LK_OK && options->report && in.empty)
        printf("%s: %" PRId64 " records have nothing to learn, and are left out\n",
               input->file.path, in.empty);
    json_t *owned[] = {in.given_text, in.given_prompt, in.guessed, in.found, in.texts};
    for (size_t i = 0; i < LK_LENGTH(owned); i++)
        json_decref(owned[i]);
    free(in.message);
    return status;
}
