/* The tokenizer, on a small vocabulary: byte b is token b, and merge i makes token 256 + i. */
#include "tests/support/unit.h"

#include <stdio.h>
#include <unistd.h>

#define G "\xc4\xa0" /* how the files spell a space */
static const char *const merges[][2] = {
    {"a", "a"}, {G, "t"},   {"h", "e"}, {G "t", "he"}, {"aa", "aa"},
    {G, G},     {"'", "s"}, {"#", "#"}, {"e", "1"},    {"\xc3\x83", "\xc2\xa9"}};
enum { AA = 256, SPACE_T, HE, SPACE_THE, AAAA, TWO_SPACES, APOSTROPHE_S, HASHES, E1, E_ACUTE, END };
enum { MERGES = END - AA };

static void print_vocabulary(FILE *file) {
    for (int byte = 0, hidden = 0; byte < 256; byte++) {
        bool visible = (byte >= 33 && byte <= 126) || (byte >= 161 && byte != 173);
        fprintf(file, "%c\"\\u%04x\": %d", byte ? ',' : '{', visible ? byte : 256 + hidden++, byte);
    }
    for (int i = 0; i < MERGES; i++)
        fprintf(file, ", \"%s%s\": %d", merges[i][0], merges[i][1], AA + i);
    fprintf(file, ", \"<|endoftext|>\": %d}", END);
}

static void write_merges(const char *head, int count, const char *line_end, const char *tail) {
    FILE *file = fopen("merges.txt", "w");
    fputs(head, file);
    for (int i = 0; i < count; i++)
        fprintf(file, "%s %s%s", merges[i][0], merges[i][1], line_end);
    fputs(tail, file);
    fclose(file);
}

static void write_text(const char *path, const char *text) {
    FILE *file = fopen(path, "w");
    fputs(text, file);
    fclose(file);
}

static lk_tokenizer *open_small(void) {
    unlink("tokenizer.json");
    FILE *file = fopen("vocab.json", "w");
    print_vocabulary(file);
    fclose(file);
    write_merges("#version: 0.2\n", MERGES, "\n", "");
    lk_tokenizer *tokenizer = lk_tokenizer_open(".");
    ck_assert_msg(tokenizer, "%s", lk_error());
    return tokenizer;
}

#define ADDED(number, text) "{'id': " #number ", 'content': '" text "'}"
#define BYTE_LEVEL "{'type': 'ByteLevel', 'add_prefix_space': false}"
#define SPLIT_STEP(pattern, behavior)                                                              \
    "{'type': 'Split', 'pattern': {'Regex': '" pattern "'}, 'behavior': '" behavior "'}"

/* Llama 3's kind, with Qwen2's normalizer. */
enum { BEGIN = 300, EOT = 303, SHORT };
static const char llama_3[] =
    "{'normalizer': {'type': 'NFC'}, 'pre_tokenizer': {'type': 'Sequence', 'pretokenizers': ["
    "{'type': 'Split', 'behavior': 'Isolated', 'pattern': {'Regex': '(?i:\\u0027s)|"
    "[^\\\\n\\\\p{L}\\\\p{N}]?\\\\p{L}+|\\\\p{N}{1,3}|\\\\s*\\\\n+|\\\\s+(?!\\\\S)'}},"
    "{'type': 'ByteLevel', 'add_prefix_space': false, 'use_regex': false}]},"
    "'post_processor': {'type': 'TemplateProcessing', 'single': ["
    "{'SpecialToken': {'id': '<|begin_of_text|>'}}, {'Sequence': {'id': 'A'}}]},"
    "'added_tokens': [{'id': 266, 'content': '<|endoftext|>'},"
    "{'id': 300, 'content': '<|begin_of_text|>'}, {'id': 301, 'content': '<|start_header_id|>'},"
    "{'id': 302, 'content': '<|end_header_id|>'}, {'id': 303, 'content': '<|eot_id|>'},"
    "{'id': 304, 'content': '<|eot'}]}";

/* A later key replaces an earlier one, so `changes`, with ' for ", override GPT-2's settings. */
static lk_tokenizer *open_json(const char *changes) {
    FILE *file = fopen("tokenizer.json", "w");
    fputs("{\"model\": {\"vocab\": ", file);
    print_vocabulary(file);
    for (int i = 0; i < MERGES; i++)
        fprintf(file, i % 2 ? "%s\"%s %s\"" : "%s[\"%s\", \"%s\"]", i ? "," : ", \"merges\": [",
                merges[i][0], merges[i][1]);
    char rest[2048];
    snprintf(rest, sizeof rest, "]}, 'pre_tokenizer': %s, 'added_tokens': [%s]%s%s", BYTE_LEVEL,
             ADDED(266, "<|endoftext|>"), changes[1] == '}' ? "" : ",", changes + 1);
    for (const char *at = rest; *at; at++)
        fputc(*at == '\'' ? '"' : *at, file);
    fclose(file);
    return lk_tokenizer_open(".");
}

static const int32_t *tokens;
static size_t count;

static lk_status encode(lk_tokenizer *tokenizer, const char *text, bool last) {
    return lk_tokenizer_encode(tokenizer, text, strlen(text), last, &tokens, &count);
}

#define ASSERT_TOKENS(tokenizer, text, ...)                                                        \
    do {                                                                                           \
        const int32_t expected[] = {__VA_ARGS__};                                                  \
        ASSERT_OK(encode(tokenizer, text, true));                                                  \
        ck_assert_uint_eq(count * sizeof *tokens, sizeof expected);                                \
        ck_assert_mem_eq(tokens, expected, sizeof expected);                                       \
    } while (0)

static void assert_known_tokens(lk_tokenizer *t) {
    ck_assert_msg(t, "%s", lk_error());
    ck_assert_int_eq(lk_tokenizer_size(t), END + 1);
    ck_assert_int_eq(lk_tokenizer_end_of_text(t), END);
    ASSERT_TOKENS(t, "the the", 't', HE, SPACE_THE);
    ASSERT_TOKENS(t, "aaaaaaa", AAAA, AA, 'a');
    ASSERT_TOKENS(t, "e1 ##\xc3\xa9", 'e', '1', ' ', HASHES, E_ACUTE); /* no merge across words */
    ASSERT_TOKENS(t, "he's   the  ", HE, APOSTROPHE_S, TWO_SPACES, SPACE_THE, TWO_SPACES);
    ASSERT_TOKENS(t, "a  <|endoftext|><|e", 'a', TWO_SPACES, END, '<', '|', 'e');
    lk_tokenizer_free(t);
}

START_TEST(merges_follow_their_ranks_in_every_form_of_file) {
    assert_known_tokens(open_small());
    write_merges("\xef\xbb\xbf", MERGES, " \r\n", "\r\n\r\n");
    assert_known_tokens(lk_tokenizer_open("."));

    lk_tokenizer *t = open_small();
    ASSERT_OK(lk_tokenizer_save(t, "."));
    char *schema = lk_tokenizer_schema(t, false);
    lk_tokenizer_free(t);
    unlink("vocab.json");
    assert_known_tokens(lk_tokenizer_open("."));
    assert_known_tokens(lk_tokenizer_load(schema, "nowhere"));
    write_text("tokenizer_config.json", "{\"model_max_length\": 1000000000000000019884624838656}");
    assert_known_tokens(open_json("{}"));
    unlink("tokenizer_config.json");
    free(schema);
}

START_TEST(each_step_of_a_definition_is_followed) {
    lk_tokenizer *t = open_json(llama_3);
    ck_assert(lk_tokenizer_begin_of_text(t) == BEGIN && lk_tokenizer_end_of_text(t) == END);
    ASSERT_TOKENS(t, "HE'S\n#the", 'H', 'E', '\'', 'S', '\n', '#', 't', HE);
    ASSERT_TOKENS(t, "<|eot_id|><|eot<|eot_id", EOT, SHORT, SHORT, '_', 'i', 'd');
    ASSERT_TOKENS(t, "e\xcc\x81 \xe2\x84\xaa", E_ACUTE, ' ', 'K'); /* the Kelvin sign */
    ASSERT_TOKENS(t, "<|eot_id|>\xcc\xb8", EOT, 0xcc, 0xb8);       /* and not U+226F */
    lk_tokenizer_free(t);

    t = open_json("{'pre_tokenizer': {'type': 'Sequence', 'pretokenizers': [{'type': 'Digits', "
                  "'individual_digits': true}, " BYTE_LEVEL "]}}");
    ASSERT_TOKENS(t, "a  12", 'a', TWO_SPACES, '1', '2');
    lk_tokenizer_free(t);

#define SMALL "{'model': {'vocab': {'a': 0, 'b': 1, 'ab': 2, 'ba': 3, '?': 4}, 'merges': ['a b']"
    t = open_json(SMALL "}, 'added_tokens': []}");
    ASSERT_TOKENS(t, "axb\nba", 2, 1, 0); /* bytes without a token are dropped before merging */
    lk_tokenizer_free(t);
    t = open_json(SMALL ", 'ignore_merges': true, 'unk_token': '?', 'fuse_unk': true}}");
    ASSERT_TOKENS(t, "axxb\nba", 0, 4, 1, 4, 3);
    lk_tokenizer_free(t);
}

START_TEST(what_is_not_implemented_is_refused_by_name) {
#define SPLIT(pattern, behavior) "{'pre_tokenizer': " SPLIT_STEP(pattern, behavior) "}"
    static const char *const cases[][2] = {
        {"{'normalizer': {'type': 'Sequence', 'normalizers': [{'type': 'NFKC'}]}}", "NFKC"},
        {"{'pre_tokenizer': {'type': 'Metaspace'}}", "tokenizer.json: the pre-tokenizer Metaspace"},
        {"{'pre_tokenizer': null}", "without ByteLevel"},
        {"{'pre_tokenizer': {'type': 'ByteLevel', 'add_prefix_space': true}}", "add_prefix_space"},
        {SPLIT("a", "Removed"), "Removed"},
        {SPLIT("(?<=a)b", "Isolated"), "'(?<='"},
        {SPLIT("[a&&b]", "Isolated"), "'&&b]'"},
        {SPLIT("(a", "Isolated"), "parenthesis"},
        {"{'model': {'type': 'Unigram'}}", "the model Unigram"},
        {"{'model': {'byte_fallback': true}}", "byte_fallback"},
        {"{'post_processor': {'type': 'BertProcessing'}}", "BertProcessing"},
        {"{'added_tokens': [{'id': 5, 'content': 'other'}]}", "shares the number 5"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        ASSERT_ERROR(!open_json(cases[i][0]), cases[i][1]);
    lk_tokenizer *t =
        open_json("{'added_tokens': [{'id': 300, 'content': '<m>', 'lstrip': true}]}");
    ASSERT_TOKENS(t, "<m", '<', 'm');
    ASSERT_ERROR(encode(t, "a\n<m>", true),
                 "line 2, byte 2 of the text: the added token <m> has lstrip");
    lk_tokenizer_free(t);
}

/* The example's text, with what is learnt in brackets. */
static void assert_example(lk_tokenizer *t, lk_prompt_style style, const char *expected) {
    const lk_message turns[] = {{"user", "the", 3, false},
                                {"assistant", " aa ", 4, true},
                                {"user", "b", 1, false},
                                {"assistant", "c", 1, true}};
    const bool *learnt;
    ASSERT_OK(lk_tokenizer_encode_example(t, turns, 4, style, &tokens, &learnt, &count));
    char shown[1024], *end = shown;
    for (size_t i = 0; i < count; i++) {
        const char *text;
        ASSERT_OK(lk_tokenizer_decode(t, &tokens[i], 1, &text, &(size_t){0}));
        end += sprintf(end, "%s%s%s", learnt[i] && !learnt[i - 1] ? "[" : "", text,
                       learnt[i] && (i + 1 == count || !learnt[i + 1]) ? "]" : "");
        if (learnt[i] && (i + 1 == count || !learnt[i + 1]) && style != LK_PROMPT_PLAIN)
            ck_assert(lk_tokenizer_is_end(t, tokens[i]));
    }
    ck_assert_str_eq(shown, expected);
}

static void assert_prompt(lk_tokenizer *t, const char *system, const char *expected) {
    const char *text;
    ASSERT_OK(lk_tokenizer_encode_prompt(t, system, "q", LK_PROMPT_AS_TRAINED, &tokens, &count));
    ASSERT_OK(lk_tokenizer_decode(t, tokens, count, &text, &count));
    ck_assert_str_eq(text, expected);
    lk_tokenizer_free(t);
}

START_TEST(chats_have_the_models_format_and_only_answers_are_learnt) {
#define HEAD(role) "<|start_header_id|>" role "<|end_header_id|>\n\n"
    lk_tokenizer *t = open_json(llama_3);
    assert_example(t, LK_PROMPT_PLAIN, "<|begin_of_text|>the[ aa ]b[c<|endoftext|>]");
    assert_example(
        t, LK_PROMPT_CHAT,
        "<|begin_of_text|>" HEAD("user") "the<|eot_id|>" HEAD("assistant") "[aa<|eot_id|>]" HEAD(
            "user") "b<|eot_id|>" HEAD("assistant") "[c<|eot_id|>]");
    char *schema = lk_tokenizer_schema(t, true);
    assert_prompt(t, NULL, "<|begin_of_text|>q");
    t = lk_tokenizer_load(schema, NULL);
    free(schema);
    ASSERT_OK(lk_tokenizer_save(t, "."));
    const char *prompt = "<|begin_of_text|>" HEAD("user") "q<|eot_id|>" HEAD("assistant");
    assert_prompt(t, NULL, prompt);
    assert_prompt(lk_tokenizer_open("."), NULL, prompt);
    unlink("tokenizer_config.json");

    write_text("chat_template.jinja", "{{ '<|im_start|>system\\n' + s + '<|im_end|>' }}"
                                      "{{ '<|im_start|>system\\nBe brief.<|im_end|>\\n' }}");
    t = open_json(
        "{'added_tokens': [" ADDED(300, "<|im_start|>") "," ADDED(301, "<|im_end|>") "]}");
    assert_example(t, LK_PROMPT_AS_TRAINED,
                   "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nthe<|im_end|>\n"
                   "<|im_start|>assistant\n[ aa <|im_end|>]\n<|im_start|>user\nb<|im_end|>\n"
                   "<|im_start|>assistant\n[c<|im_end|>]\n");
    assert_prompt(t, "s",
                  "<|im_start|>system\ns<|im_end|>\n<|im_start|>user\nq<|im_end|>\n"
                  "<|im_start|>assistant\n");
    write_text("chat_template.jinja", "[INST]");
    t = lk_tokenizer_open(".");
    ASSERT_ERROR(lk_tokenizer_encode_prompt(t, NULL, "q", LK_PROMPT_CHAT, &tokens, &count),
                 "chat_template is not implemented");
    lk_tokenizer_free(t);
    unlink("chat_template.jinja");
}

START_TEST(pieces_give_the_whole_texts_tokens_and_decode_to_it) {
    static const char *const parts[] = {"a",
                                        "aa",
                                        " ",
                                        "  ",
                                        "\n",
                                        "the",
                                        "'",
                                        "s",
                                        "'ll",
                                        "1",
                                        "#",
                                        "\xc3\xa9",
                                        "\xe3\x80\x80",
                                        "\xf0\x9f\x99\x82",
                                        "<|endoftext|>",
                                        "<|endof",
                                        "text|>",
                                        "<|eot",
                                        "_id|>",
                                        "e",
                                        "\xcc\x81"};
    lk_tokenizer *both[] = {open_small(), open_json(llama_3)};
    unsigned seed = 1;
    for (int trial = 0; trial < 500; trial++) {
        lk_tokenizer *t = both[trial % 2];
        char text[512] = "", *end = text;
        for (int i = 0; i < 30; i++)
            end = stpcpy(end, parts[rand_r(&seed) % (sizeof parts / sizeof *parts)]);
        int32_t streamed[512];
        size_t total = 0, length;
        for (const char *at = text; at < end; at += length, total += count) {
            length = (size_t)fmin(rand_r(&seed) % 9, (double)(end - at));
            if (lk_tokenizer_encode(t, at, length, at + length == end, &tokens, &count) != LK_OK)
                ck_abort_msg("%s", lk_error());
            memcpy(streamed + total, tokens, count * sizeof *tokens);
        }
        ASSERT_OK(encode(t, text, true));
        ck_assert_msg(total == count && !memcmp(streamed, tokens, count * sizeof *tokens), "%s",
                      text);
        const char *decoded;
        ASSERT_OK(lk_tokenizer_decode(t, tokens, count, &decoded, &length));
        if (t == both[0] || !strstr(text, "\xcc\x81")) /* or else it is normalized */
            ck_assert_str_eq(decoded, text);
    }
    lk_tokenizer_free(both[0]);
    lk_tokenizer_free(both[1]);
}

START_TEST(a_long_word_in_small_pieces_is_encoded_up_to_the_limit) {
    lk_tokenizer *t = open_small();
    lk_status status = LK_OK;
    for (int i = 0; i < 1 << 15 && status == LK_OK; i++)
        status = encode(t, "aaaaaaaa", false);
    ASSERT_OK(status);
    ASSERT_OK(encode(t, "", true));
    ck_assert_uint_eq(count, 1 << 16);
    ck_assert(tokens[0] == AAAA && tokens[count - 1] == AAAA);

    for (int i = 0; i < 1 << 20 && status == LK_OK; i++)
        status = encode(t, i ? "aaaaaaaaaaaaaaaa" : "one\ntwo\n", false);
    ck_assert_str_eq(
        lk_error(),
        "line 3, byte 8 of the text: a word or a run of white space is longer than 4 MiB");
    lk_tokenizer_free(t);
}

START_TEST(bad_text_tokens_and_files_are_refused) {
    lk_tokenizer *t = open_small();
    ASSERT_OK(encode(t, "a first line, and then\n", false));
    ASSERT_ERROR(encode(t, "caf\xe9 au lait", true),
                 "line 2, byte 26 of the text: it is not UTF-8");
    ASSERT_ERROR(encode(t, "caf\xc3", true), "line 1, byte 3");
    const char *text;
    ASSERT_ERROR(lk_tokenizer_decode(t, (int32_t[]){1, END + 1}, 2, &text, &count),
                 "267, at place 1");
    lk_tokenizer_free(t);

    write_merges("", MERGES - 1, "\n", "");
    ASSERT_ERROR(!lk_tokenizer_open("."), "merges.txt lacks the merge that makes token 265");
    write_merges("", MERGES, "\n", "a b\n");
    ASSERT_ERROR(!lk_tokenizer_open("."), "line 11: the merged token is not in the vocabulary");
    write_merges("", 2, "\r\n", "abc");
    ASSERT_ERROR(!lk_tokenizer_open("."), "line 3: not two tokens");
    ASSERT_ERROR(!lk_tokenizer_open("nowhere"), "nowhere/tokenizer.json");
}

START_TEST(bytes_are_their_own_tokens) {
    lk_tokenizer *t = lk_tokenizer_bytes();
    ck_assert(lk_tokenizer_size(t) == 256 && lk_tokenizer_end_of_text(t) == -1);
    ASSERT_TOKENS(t, "a\xff", 'a', 255);
    const char *text;
    ASSERT_OK(lk_tokenizer_decode(t, (int32_t[]){200, 0, 'z'}, 3, &text, &count));
    ck_assert(count == 3 && memcmp(text, "\xc8\0z", 4) == 0);
    lk_tokenizer_free(t);
}

TEST_MAIN(merges_follow_their_ranks_in_every_form_of_file, each_step_of_a_definition_is_followed,
          what_is_not_implemented_is_refused_by_name,
          chats_have_the_models_format_and_only_answers_are_learnt,
          pieces_give_the_whole_texts_tokens_and_decode_to_it,
          a_long_word_in_small_pieces_is_encoded_up_to_the_limit,
          bad_text_tokens_and_files_are_refused, bytes_are_their_own_tokens)
