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

static lk_tokenizer *open_small(void) {
    FILE *file = fopen("vocab.json", "w");
    print_vocabulary(file);
    fclose(file);
    write_merges("#version: 0.2\n", MERGES, "\n", "");
    lk_tokenizer *tokenizer = lk_tokenizer_open(".");
    ck_assert_msg(tokenizer, "%s", lk_error());
    return tokenizer;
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

    FILE *file = fopen("tokenizer.json", "w");
    fputs("{\"normalizer\": null, \"pre_tokenizer\": {\"type\": \"ByteLevel\", "
          "\"add_prefix_space\": false}, \"model\": {\"vocab\": ",
          file);
    print_vocabulary(file);
    for (int i = 0; i < MERGES; i++)
        fprintf(file, i % 2 ? "%s\"%s %s\"" : "%s[\"%s\", \"%s\"]", i ? "," : ", \"merges\": [",
                merges[i][0], merges[i][1]);
    fputs("]}}", file);
    fclose(file);
    unlink("vocab.json");
    assert_known_tokens(lk_tokenizer_open("."));
    unlink("tokenizer.json");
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
                                        "text|>"};
    lk_tokenizer *t = open_small();
    unsigned seed = 1;
    for (int trial = 0; trial < 500; trial++) {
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
        ck_assert_str_eq(decoded, text);
    }
    lk_tokenizer_free(t);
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
    ASSERT_ERROR(!lk_tokenizer_open("nowhere"), "nowhere/vocab.json");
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

TEST_MAIN(merges_follow_their_ranks_in_every_form_of_file,
          pieces_give_the_whole_texts_tokens_and_decode_to_it,
          a_long_word_in_small_pieces_is_encoded_up_to_the_limit,
          bad_text_tokens_and_files_are_refused, bytes_are_their_own_tokens)
