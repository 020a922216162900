/* UTF-8 and its normal form C. A character and the marks after it are normalized on their own, so
 * a text may be cut between any two such runs. */
#include "src/text/words.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

/* Sorting a run's marks takes quadratic time. */
enum { MAX_RUN_BYTES = 1024, FIRST_MARK = 0x300 };

lk_status lk_append_text(lk_text_buffer *buffer, const char *text, size_t length) {
    LK_TRY(lk_reserve(&buffer->bytes, &buffer->capacity, buffer->length + length + 1, 1));
    memcpy(buffer->bytes + buffer->length, text, length);
    buffer->bytes[buffer->length += length] = '\0';
    return LK_OK;
}

/* Its length in bytes, or a negative number. */
static utf8proc_ssize_t read_character(const char *text, size_t length, int32_t *code) {
    if ((*code = (uint8_t)*text) < 0x80)
        return 1;
    return utf8proc_iterate((const uint8_t *)text, (utf8proc_ssize_t)length, code);
}

size_t lk_utf8_length(const char *text, size_t length) {
    size_t at = 0;
    int32_t code;
    for (utf8proc_ssize_t bytes;
         at < length && (bytes = read_character(text + at, length - at, &code)) > 0;)
        at += (size_t)bytes;
    return at;
}

/* Marks, and Hangul's vowels and final consonants, may join the character before them. */
static bool begins_run(int32_t code) {
    if (code < FIRST_MARK)
        return true;
    utf8proc_category_t category = utf8proc_category(code);
    return (category < UTF8PROC_CATEGORY_MN || category > UTF8PROC_CATEGORY_ME) &&
           (code < 0x1160 || code > 0x11ff);
}

size_t lk_last_clean_cut(const char *text, size_t end) {
    size_t cut = end;
    for (int32_t code; cut > 0; cut--) {
        bool is_character = read_character(text + cut, 4, &code) > 0;
        if (is_character && (begins_run(code) || end - cut > MAX_RUN_BYTES + 4))
            break;
        if (end - cut > MAX_RUN_BYTES + 8) /* it is not UTF-8 */
            break;
    }
    return cut;
}

static lk_status append_run(lk_text_buffer *buffer, const char *run, size_t length) {
    if (length > MAX_RUN_BYTES)
        return lk_fail(LK_BAD_INPUT, "a character has more than %d bytes of combining marks",
                       MAX_RUN_BYTES);
    uint8_t *normal;
    utf8proc_ssize_t bytes = utf8proc_map((const uint8_t *)run, (utf8proc_ssize_t)length, &normal,
                                          UTF8PROC_STABLE | UTF8PROC_COMPOSE);
    if (bytes < 0)
        return lk_fail(LK_FAILED, "%s", utf8proc_errmsg(bytes));
    lk_status status = lk_append_text(buffer, (char *)normal, (size_t)bytes);
    free(normal);
    return status;
}

lk_status lk_append_nfc(lk_text_buffer *buffer, const char *text, size_t length) {
    size_t copied = 0;
    for (size_t start = 0, end; start < length; start = end) {
        int32_t first, code;
        size_t bytes = (size_t)read_character(text + start, length - start, &first);
        for (end = start + bytes; end < length;) {
            size_t more = (size_t)read_character(text + end, length - end, &code);
            if (begins_run(code))
                break;
            end += more;
        }
        bool decomposes = utf8proc_get_property(first)->decomp_seqindex != UINT16_MAX;
        if (end == start + bytes && !decomposes)
            continue;
        LK_TRY(lk_append_text(buffer, text + copied, start - copied));
        LK_TRY(append_run(buffer, text + start, end - start));
        copied = end;
    }
    return lk_append_text(buffer, text + copied, length - copied);
}
