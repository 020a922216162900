/* A tokenizer in a Hugging Face folder or in a schema. What could not be followed to the letter is
 * refused. */
#include "src/io/plain_file.h"
#include "src/text/tokenizer.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_TEMPLATE_MIB = 1 };

static const char *text_at(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

static bool has_type(const json_t *step, const char *type) {
    return text_at(step, "type") && strcmp(text_at(step, "type"), type) == 0;
}

static lk_status refuse_step(const char *kind, const json_t *step) {
    const char *type = text_at(step, "type");
    return lk_fail(LK_BAD_INPUT, "the %s %.40s is not implemented", kind, type ? type : "null");
}

static int compare_added(const void *a, const void *b) {
    const lk_added_token *left = a, *right = b;
    if (left->length != right->length)
        return left->length < right->length ? -1 : 1;
    return memcmp(left->text, right->text, left->length);
}

const lk_added_token *lk_find_added(const lk_tokenizer *tokenizer, const char *text,
                                    size_t length) {
    if (length > LK_MAX_ADDED_BYTES || !tokenizer->is_added_length[length])
        return NULL;
    return bsearch(&(lk_added_token){.text = text, .length = length}, tokenizer->added,
                   tokenizer->added_count, sizeof *tokenizer->added, compare_added);
}

int32_t lk_added_named(const lk_tokenizer *tokenizer, const char *text) {
    const lk_added_token *added = text ? lk_find_added(tokenizer, text, strlen(text)) : NULL;
    return added ? added->token : LK_NO_TOKEN;
}

/* A special token is named by its text, or by an object that holds it. */
const char *lk_tokenizer_setting(const lk_tokenizer *tokenizer, const char *name) {
    const json_t *value = json_object_get(json_object_get(tokenizer->definition, "config"), name);
    return json_is_object(value) ? text_at(value, "content") : json_string_value(value);
}

static lk_status read_added(lk_tokenizer *t) {
    static const char *const settings[] = {"lstrip", "rstrip", "single_word"};
    const json_t *list = json_object_get(t->definition, "added_tokens");
    if (!(t->added = lk_allocate(json_array_size(list), sizeof *t->added)))
        return lk_error_status();
    for (; t->added_count < json_array_size(list); t->added_count++) {
        const json_t *entry = json_array_get(list, t->added_count);
        const char *text = text_at(entry, "content");
        size_t length = text ? strlen(text) : 0;
        if (length == 0 || length > LK_MAX_ADDED_BYTES)
            return lk_fail(LK_BAD_INPUT, "an added token must have 1 to %d bytes",
                           LK_MAX_ADDED_BYTES);
        lk_added_token *added = &t->added[t->added_count];
        *added = (lk_added_token){text, length,
                                  (int32_t)json_integer_value(json_object_get(entry, "id")), NULL};
        for (size_t i = 0; i < LK_LENGTH(settings); i++)
            if (json_is_true(json_object_get(entry, settings[i])))
                added->unimplemented = settings[i];
        t->begins_added[(uint8_t)*text] = t->is_added_length[length] = true;
        t->longest_added = length > t->longest_added ? length : t->longest_added;
    }
    qsort(t->added, t->added_count, sizeof *t->added, compare_added);
    return LK_OK;
}

static lk_status read_normalizer(lk_tokenizer *t, const json_t *step) {
    const json_t *steps = json_object_get(step, "normalizers");
    for (size_t i = 0; i < json_array_size(steps); i++)
        LK_TRY(read_normalizer(t, json_array_get(steps, i)));
    t->normalizes |= has_type(step, "NFC");
    bool known = !json_is_object(step) || has_type(step, "NFC") || has_type(step, "Sequence");
    return known ? LK_OK : refuse_step("normalizer", step);
}

/* Only what goes before a text matters: what ends it is the caller's choice. */
static lk_status read_post_processor(lk_tokenizer *t, json_t *step) {
    const json_t *steps = json_object_get(step, "processors");
    for (size_t i = 0; i < json_array_size(steps); i++)
        LK_TRY(read_post_processor(t, json_array_get(steps, i)));
    const char *first = NULL, *second = NULL;
    if (has_type(step, "TemplateProcessing")) {
        json_unpack(step, "{s:[{s:{s:s}}, {s:{s:s}}]}", "single", "SpecialToken", "id", &first,
                    "SpecialToken", "id", &second);
    } else if (has_type(step, "RobertaProcessing")) {
        json_unpack(step, "{s:[s]}", "cls", &first);
    } else if (json_is_object(step) && !has_type(step, "Sequence") &&
               !has_type(step, "ByteLevel")) {
        return refuse_step("post-processor", step);
    }
    if (first && (second || (t->begin_of_text = lk_added_named(t, first)) == LK_NO_TOKEN))
        return lk_fail(LK_BAD_INPUT, "a post-processor that puts more than one added token before "
                                     "a text is not implemented");
    return LK_OK;
}

static lk_status check_model(const json_t *definition) {
    static const char *const settings[] = {"byte_fallback", "dropout", "continuing_subword_prefix",
                                           "end_of_word_suffix"};
    const json_t *model = json_object_get(definition, "model");
    if (json_object_get(model, "type") && !has_type(model, "BPE"))
        return refuse_step("model", model);
    for (size_t i = 0; i < LK_LENGTH(settings); i++) {
        const json_t *value = json_object_get(model, settings[i]);
        if (json_is_true(value) || json_number_value(value) != 0 || json_string_length(value) > 0)
            return lk_fail(LK_BAD_INPUT, "%s is not implemented", settings[i]);
    }
    const json_t *decoder = json_object_get(definition, "decoder");
    return json_is_object(decoder) && !has_type(decoder, "ByteLevel")
               ? refuse_step("decoder", decoder)
               : LK_OK;
}

static lk_status read_steps(lk_tokenizer *t) {
    json_t *definition = t->definition;
    LK_TRY(check_model(definition));
    LK_TRY(read_normalizer(t, json_object_get(definition, "normalizer")));
    LK_TRY(lk_splitter_read(&t->splitter, json_object_get(definition, "pre_tokenizer")));
    LK_TRY(read_added(t));
    if (json_is_true(json_object_get(json_object_get(definition, "config"), "add_bos_token")))
        t->begin_of_text = lk_added_named(t, lk_tokenizer_setting(t, "bos_token"));
    const char *ends[] = {lk_tokenizer_setting(t, "eos_token"), "<|endoftext|>", "<|end_of_text|>"};
    for (size_t i = 0; i < LK_LENGTH(ends) && t->end_of_text == LK_NO_TOKEN; i++)
        t->end_of_text = lk_added_named(t, ends[i]);
    return read_post_processor(t, json_object_get(definition, "post_processor"));
}

static lk_status define(lk_tokenizer *t, const char *path, const char *merges_path) {
    if (read_steps(t) != LK_OK)
        return lk_fail(lk_error_status(), "%s: %s", path, lk_error());
    return lk_bpe_read(&t->bpe, t->definition, path, merges_path);
}

static lk_status read_template(json_t *config, const char *path) {
    char *text = lk_input_text(path, MAX_TEMPLATE_MIB);
    if (!text)
        return lk_error_status();
    bool is_utf8 = json_object_set_new(config, "chat_template", json_string(text)) == 0;
    free(text);
    return is_utf8 ? LK_OK : lk_fail(LK_BAD_INPUT, "%s is not UTF-8", path);
}

/* One template, or the default among several with names. */
static json_t *template_in(const json_t *config) {
    json_t *value = json_object_get(config, "chat_template");
    for (size_t i = 0; i < json_array_size(value); i++) {
        const char *name = text_at(json_array_get(value, i), "name");
        if (name && strcmp(name, "default") == 0)
            return json_object_get(json_array_get(value, i), "template");
    }
    return value;
}

/* Both files list added tokens, and either may lack some. */
static void merge_added(json_t *definition, const json_t *config) {
    json_auto_t *by_number = json_object();
    json_object_update(by_number, json_object_get(config, "added_tokens_decoder"));
    json_t *list = json_array(), *entry;
    json_array_extend(list, json_object_get(definition, "added_tokens"));
    size_t i;
    json_array_foreach(list, i, entry) {
        char number[32];
        snprintf(number, sizeof number, "%lld",
                 (long long)json_integer_value(json_object_get(entry, "id")));
        json_object_del(by_number, number);
    }
    const char *number;
    json_object_foreach(by_number, number, entry) {
        json_object_set_new(entry, "id", json_integer(strtoll(number, NULL, 10)));
        json_array_append(list, entry);
    }
    json_object_set_new(definition, "added_tokens", list);
}

/* What tokenizer.json would say of GPT-2's two files, but for the merges. */
static json_t *define_as_gpt2(const char *path, const json_t *config) {
    const char *class = text_at(config, "tokenizer_class");
    if (class && strncmp(class, "Qwen", 4) == 0)
        return LK_FAIL_NULL(LK_BAD_INPUT, "%s: %.40s needs its tokenizer.json", path, class);
    json_t *vocabulary = lk_input_json(path);
    if (!vocabulary)
        return NULL;
    json_t *end = json_object_get(vocabulary, "<|endoftext|>");
    json_auto_t *bytes = json_pack("{s:s, s:b, s:b}", "type", "ByteLevel", "add_prefix_space",
                                   false, "trim_offsets", true);
    return json_pack("{s:O, s:O, s:{s:s, s:o, s:[]}, s:[o*]}", "pre_tokenizer", bytes, "decoder",
                     bytes, "model", "type", "BPE", "vocab", vocabulary, "merges", "added_tokens",
                     end ? json_pack("{s:O, s:s, s:b, s:b, s:b, s:b, s:b}", "id", end, "content",
                                     "<|endoftext|>", "special", true, "normalized", false,
                                     "lstrip", false, "rstrip", false, "single_word", false)
                         : NULL);
}

static bool exists(const lk_path *path) {
    return access(path->text, F_OK) == 0;
}

static lk_status read_folder(lk_tokenizer *t, const char *folder) {
    lk_path whole = lk_path_in(folder, "tokenizer.json");
    lk_path settings = lk_path_in(folder, "tokenizer_config.json");
    lk_path template = lk_path_in(folder, "chat_template.jinja");
    lk_path vocabulary = lk_path_in(folder, "vocab.json");
    bool separate = !exists(&whole) && exists(&vocabulary);
    json_auto_t *config = exists(&settings) ? lk_input_json(settings.text) : json_object();
    if (!config)
        return lk_error_status();
    LK_TRY(exists(&template) ? read_template(config, template.text) : LK_OK);
    t->definition = separate ? define_as_gpt2(vocabulary.text, config) : lk_input_json(whole.text);
    if (!t->definition)
        return lk_error_status();
    merge_added(t->definition, config);
    json_object_del(config, "added_tokens_decoder");
    json_object_set(config, "chat_template", template_in(config));
    json_object_set(t->definition, "config", config);
    const json_t *chat = json_object_get(config, LK_CHAT_SETTING);
    t->is_chat = chat ? json_is_true(chat) : lk_tokenizer_setting(t, "chat_template") != NULL;
    return separate ? define(t, vocabulary.text, lk_path_in(folder, "merges.txt").text)
                    : define(t, whole.text, NULL);
}

/* The definition is one string in a schema, so that those who only pass it on need not parse it. */
static lk_status read_schema(lk_tokenizer *t, const json_t *schema) {
    const char *text = text_at(schema, "tokenizer");
    t->is_chat = json_is_true(json_object_get(schema, "chat"));
    if ((t->ends_with_zero = !text))
        return LK_OK;
    if (!(t->definition = json_loads(text, 0, NULL)))
        return lk_fail(LK_BAD_INPUT, "the tokenizer in the schema is not JSON");
    return define(t, "the tokenizer in the schema", NULL);
}

lk_tokenizer *lk_tokenizer_load(const char *schema, const char *folder) {
    lk_tokenizer *t = lk_allocate(1, sizeof *t);
    if (!t)
        return NULL;
    t->begin_of_text = t->end_of_text = LK_NO_TOKEN;
    json_auto_t *parsed = schema ? json_loads(schema, 0, NULL) : NULL;
    lk_status status = json_object_get(parsed, "chat") ? read_schema(t, parsed)
                       : folder                        ? read_folder(t, folder)
                                                       : LK_OK;
    if (status == LK_OK)
        return t;
    lk_tokenizer_free(t);
    return NULL;
}

lk_tokenizer *lk_tokenizer_open(const char *folder) {
    return folder ? lk_tokenizer_load(NULL, folder) : (lk_null_argument(), NULL);
}

lk_tokenizer *lk_tokenizer_bytes(void) {
    return lk_tokenizer_load(NULL, NULL);
}

char *lk_tokenizer_schema(const lk_tokenizer *tokenizer, bool chat) {
    if (!tokenizer)
        return lk_null_argument(), NULL;
    char *definition = json_dumps(tokenizer->definition, JSON_COMPACT);
    json_auto_t *schema = json_pack("{s:b, s:s*}", "chat", chat, "tokenizer", definition);
    char *text = !definition == !tokenizer->definition ? json_dumps(schema, JSON_COMPACT) : NULL;
    free(definition);
    return text ? text : LK_FAIL_NULL(LK_OUT_OF_MEMORY, "out of host memory");
}

lk_status lk_tokenizer_save(const lk_tokenizer *tokenizer, const char *folder) {
    if (!tokenizer || !folder)
        return lk_null_argument();
    if (!tokenizer->definition)
        return LK_OK;
    json_auto_t *definition = json_copy(tokenizer->definition);
    json_auto_t *config = json_copy(json_object_get(definition, "config"));
    json_object_del(definition, "config");
    json_object_set_new(config, LK_CHAT_SETTING, json_boolean(tokenizer->is_chat));
    LK_TRY(tokenizer->is_chat ? lk_add_chat_template(tokenizer, config) : LK_OK);
    LK_TRY(lk_output_json(lk_path_in(folder, "tokenizer.json").text, definition, JSON_COMPACT));
    return lk_output_json(lk_path_in(folder, "tokenizer_config.json").text, config, JSON_INDENT(2));
}

void lk_tokenizer_free(lk_tokenizer *tokenizer) {
    if (!tokenizer)
        return;
    json_decref(tokenizer->definition);
    lk_bpe_free(&tokenizer->bpe);
    lk_splitter_free(&tokenizer->splitter);
    free(tokenizer->added);
    free(tokenizer->cache);
    free(tokenizer->raw.bytes);
    free(tokenizer->pending.bytes);
    free(tokenizer->tokens.token);
    free(tokenizer->decoded.bytes);
    free(tokenizer->example.token);
    free(tokenizer->learnt);
    free(tokenizer);
}
