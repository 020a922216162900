#include "tools/lockstep/text_input.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static lk_status refill(text_input *input) {
    memmove(input->raw, input->next, input->left);
    input->next = input->raw;
    size_t length;
    LK_TRY(input_read(&input->file, input->raw + input->left, TEXT_INPUT_BLOCK - input->left,
                      &length));
    input->left += length;
    return LK_OK;
}

static bool begins_with(const text_input *input, const char *mark) {
    return input->left >= strlen(mark) && memcmp(input->next, mark, strlen(mark)) == 0;
}

static lk_status start(text_input *input, const char *encoding) {
    LK_TRY(refill(input));
    if (begins_with(input, "\xef\xbb\xbf")) {
        input->next += 3;
        input->left -= 3;
        encoding = NULL;
    }
    bool utf16 = begins_with(input, "\xff\xfe") || begins_with(input, "\xfe\xff");
    input->encoding = encoding ? encoding : utf16 ? "UTF-16" : "UTF-8";
    iconv_t converter = iconv_open("UTF-8", input->encoding);
    if (converter == (iconv_t)-1)
        return lk_fail(LK_BAD_INPUT, "--encoding '%s' is unknown; 'iconv --list' has the names",
                       command_printable(input->encoding).text);
    input->converter = converter;
    return LK_OK;
}

lk_status text_input_open(text_input *input, const char *path, const char *encoding) {
    *input = (text_input){0};
    LK_TRY(input_open(&input->file, path));
    input->raw = input->next = command_allocate(TEXT_INPUT_BLOCK, 1);
    input->text = command_allocate(TEXT_INPUT_BLOCK, 1);
    lk_status status = start(input, encoding);
    if (status != LK_OK)
        text_input_close(input);
    return status;
}

lk_status text_input_read(text_input *input, int64_t line, const char **text, size_t *length) {
    LK_TRY(refill(input));
    char *end = input->text;
    size_t room = TEXT_INPUT_BLOCK;
    iconv(input->converter, &input->next, &input->left, &end, &room);
    *text = input->text;
    *length = TEXT_INPUT_BLOCK - room;
    if (*length > 0 || input->left == 0)
        return LK_OK;
    return lk_fail(LK_BAD_INPUT,
                   "%s, line %" PRId64 ": the byte 0x%02X is not %s text; save the file as UTF-8, "
                   "or name its encoding, as in --encoding windows-1252",
                   input->file.path, line, (unsigned char)*input->next, input->encoding);
}

void text_input_close(text_input *input) {
    input_close(&input->file);
    if (input->converter)
        iconv_close(input->converter);
    free(input->raw);
    free(input->text);
    *input = (text_input){0};
}
