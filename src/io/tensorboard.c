/* An event file is a series of TFRecords, each holding one Event protocol buffer. */
#include "src/io/tensorboard.h"

#include "src/core/c_locale.h"
#include "src/core/error.h"

#include <endian.h>
#include <errno.h>
#include <float.h>
#include <jansson.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { MAX_TAG = 255 };
enum { WIRE_VARINT = 0, WIRE_FIXED64 = 1, WIRE_BYTES = 2, WIRE_FIXED32 = 5 };
/* Field numbers, from TensorBoard's event.proto and summary.proto. */
enum { EVENT_TIME = 1, EVENT_STEP = 2, EVENT_VERSION = 3, EVENT_SUMMARY = 5, EVENT_SESSION = 7 };
enum { SUMMARY_VALUE = 1, SESSION_STATUS = 1, SESSION_START = 1 };
enum { VALUE_TAG = 1, VALUE_SCALAR = 2, VALUE_TENSOR = 8, VALUE_METADATA = 9 };
enum { METADATA_PLUGIN = 1, PLUGIN_NAME = 1, PLUGIN_CONTENT = 2 };
/* From tensor.proto, the hparams plugin's plugin_data.proto, and struct.proto. */
enum { TENSOR_DTYPE = 1, TENSOR_STRINGS = 8, DTYPE_STRING = 7 };
enum { HPARAMS_SESSION = 3, SESSION_HPARAM = 1, ENTRY_KEY = 1, ENTRY_VALUE = 2 };
enum { ANY_NUMBER = 2, ANY_STRING = 3 };

struct lk_tensorboard {
    FILE *file;
    char path[PATH_MAX];
};

typedef struct {
    uint8_t *bytes;
    size_t length, capacity;
    bool incomplete; /* for want of memory */
} message;

static void free_message(message *m) {
    free(m->bytes);
}

#define MESSAGE(name) __attribute__((cleanup(free_message))) message name = {0}

static void put_raw(message *out, const void *bytes, size_t length) {
    out->incomplete |= lk_reserve(&out->bytes, &out->capacity, out->length + length, 1) != LK_OK;
    if (out->incomplete || length == 0)
        return;
    memcpy(out->bytes + out->length, bytes, length);
    out->length += length;
}

static void put_varint(message *out, uint64_t value) {
    for (; value >= 0x80; value >>= 7)
        put_raw(out, &(uint8_t){(uint8_t)(value | 0x80)}, 1);
    put_raw(out, &(uint8_t){(uint8_t)value}, 1);
}

static void put_key(message *out, int field, int wire_type) {
    put_varint(out, (uint64_t)(field << 3 | wire_type));
}

static void put_integer(message *out, int field, int64_t value) {
    put_key(out, field, WIRE_VARINT);
    put_varint(out, (uint64_t)value);
}

static void put_bytes(message *out, int field, const void *bytes, size_t length) {
    put_key(out, field, WIRE_BYTES);
    put_varint(out, length);
    put_raw(out, bytes, length);
}

static void put_text(message *out, int field, const char *text) {
    put_bytes(out, field, text, strlen(text));
}

static void put_message(message *out, int field, const message *inner) {
    out->incomplete |= inner->incomplete;
    put_bytes(out, field, inner->bytes, inner->length);
}

static void put_float(message *out, int field, float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    put_key(out, field, WIRE_FIXED32);
    put_raw(out, &(uint32_t){htole32(bits)}, sizeof bits);
}

static void put_double(message *out, int field, double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    put_key(out, field, WIRE_FIXED64);
    put_raw(out, &(uint64_t){htole64(bits)}, sizeof bits);
}

/* CRC-32C, rotated and offset as TFRecord asks. zlib has only the other polynomial. */
static uint32_t record_checksum(const void *data, size_t length) {
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < length; i++) {
        crc ^= ((const uint8_t *)data)[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0x82F63B78 : 0);
    }
    crc = ~crc;
    return (crc >> 15 | crc << 17) + 0xA282EAD8;
}

static bool write_with_checksum(FILE *file, const void *data, size_t length) {
    uint32_t checksum = htole32(record_checksum(data, length));
    return fwrite(data, length, 1, file) == 1 && fwrite(&checksum, sizeof checksum, 1, file) == 1;
}

static lk_status write_failure(const lk_tensorboard *board) {
    return lk_fail(LK_FAILED, "cannot write %s: %s", board->path, strerror(errno));
}

static lk_status write_event(lk_tensorboard *board, int64_t step, int field,
                             const message *content) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    MESSAGE(event);
    put_double(&event, EVENT_TIME, (double)now.tv_sec + 1e-9 * (double)now.tv_nsec);
    put_integer(&event, EVENT_STEP, step);
    put_message(&event, field, content);
    if (event.incomplete)
        return LK_OUT_OF_MEMORY;
    uint64_t length = htole64(event.length);
    if (!write_with_checksum(board->file, &length, sizeof length) ||
        !write_with_checksum(board->file, event.bytes, event.length))
        return write_failure(board);
    return LK_OK;
}

static lk_status start_file(lk_tensorboard *board, const char *folder, int64_t first_step) {
    /* TensorBoard reads a folder's files in the order of their names. */
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    if (snprintf(board->path, PATH_MAX, "%s/events.out.tfevents.%010lld.%09ld.%d", folder,
                 (long long)now.tv_sec, now.tv_nsec, (int)getpid()) >= PATH_MAX)
        return lk_fail(LK_BAD_INPUT, "cannot write in %.200s...: the path is too long", folder);
    if (mkdir(folder, 0777) != 0 && errno != EEXIST)
        return write_failure(board);
    board->file = fopen(board->path, "wbxe");
    if (!board->file)
        return write_failure(board);

    MESSAGE(version);
    MESSAGE(session);
    put_raw(&version, "brain.Event:2", strlen("brain.Event:2"));
    LK_TRY(write_event(board, 0, EVENT_VERSION, &version));
    put_integer(&session, SESSION_STATUS, SESSION_START);
    LK_TRY(write_event(board, first_step, EVENT_SESSION, &session));
    return lk_tensorboard_flush(board);
}

lk_tensorboard *lk_tensorboard_open(const char *folder, int64_t first_step) {
    lk_tensorboard *board = lk_allocate(1, sizeof *board);
    if (board && start_file(board, folder, first_step) != LK_OK) {
        lk_tensorboard_close(board);
        return NULL;
    }
    return board;
}

static lk_status write_value(lk_tensorboard *board, int64_t step, const message *value) {
    MESSAGE(summary);
    put_message(&summary, SUMMARY_VALUE, value);
    return write_event(board, step, EVENT_SUMMARY, &summary);
}

lk_status lk_tensorboard_scalar(lk_tensorboard *board, const char *tag, int64_t step,
                                double value) {
    if (!board || !tag)
        return lk_null_argument();
    if (strlen(tag) > MAX_TAG)
        return lk_fail(LK_BAD_INPUT, "the TensorBoard tag '%.40s...' is longer than %d bytes", tag,
                       MAX_TAG);
    /* Narrowing it would raise an overflow, which a host program may trap. */
    if (isgreater(fabs(value), FLT_MAX))
        value = copysign(INFINITY, value);
    MESSAGE(scalar);
    put_text(&scalar, VALUE_TAG, tag);
    put_float(&scalar, VALUE_SCALAR, (float)value);
    return write_value(board, step, &scalar);
}

static lk_status write_for_plugin(lk_tensorboard *board, int64_t step, const char *tag,
                                  const char *plugin_name, const message *content,
                                  const message *text) {
    MESSAGE(plugin);
    MESSAGE(metadata);
    MESSAGE(tensor);
    MESSAGE(value);
    put_text(&plugin, PLUGIN_NAME, plugin_name);
    put_message(&plugin, PLUGIN_CONTENT, content);
    put_message(&metadata, METADATA_PLUGIN, &plugin);
    put_integer(&tensor, TENSOR_DTYPE, DTYPE_STRING);
    put_message(&tensor, TENSOR_STRINGS, text);
    put_text(&value, VALUE_TAG, tag);
    put_message(&value, VALUE_TENSOR, &tensor);
    put_message(&value, VALUE_METADATA, &metadata);
    return write_value(board, step, &value);
}

static void put_hparam(message *session, const char *name, const char *text) {
    LK_C_LOCALE;
    MESSAGE(value);
    MESSAGE(entry);
    char *end;
    double number = strtod(text, &end);
    if (!*end && isfinite(number))
        put_double(&value, ANY_NUMBER, number);
    else
        put_text(&value, ANY_STRING, text);
    put_text(&entry, ENTRY_KEY, name);
    put_message(&entry, ENTRY_VALUE, &value);
    put_message(session, SESSION_HPARAM, &entry);
}

/* Protocol buffers refuse text that is no UTF-8, and Markdown ends a line at a return. */
static void make_plain(char *line) {
    json_auto_t *valid = json_string(line);
    for (unsigned char *c = (unsigned char *)line; *c; c++)
        *c = *c < ' ' || (*c > 127 && !valid) ? '?' : *c;
}

lk_status lk_tensorboard_settings(lk_tensorboard *board, int64_t step, char *settings) {
    MESSAGE(session);
    MESSAGE(hparams);
    MESSAGE(page);
    for (char *line; (line = strsep(&settings, "\n"));) {
        char *equals = strchr(line, '=');
        if (!equals || !equals[1])
            continue;
        make_plain(line);
        put_raw(&page, "    --", 6); /* indented, so that Markdown takes it as it is */
        put_raw(&page, line, strlen(line));
        put_raw(&page, "\n", 1);
        *equals = '\0';
        put_hparam(&session, line, equals + 1);
    }
    put_message(&hparams, HPARAMS_SESSION, &session);
    LK_TRY(write_for_plugin(board, step, "flags", "text", &(message){0}, &page));
    return write_for_plugin(board, step, "_hparams_/session_start_info", "hparams", &hparams,
                            &(message){0});
}

lk_status lk_tensorboard_flush(lk_tensorboard *board) {
    if (!board)
        return lk_null_argument();
    return fflush(board->file) == 0 ? LK_OK : write_failure(board);
}

void lk_tensorboard_close(lk_tensorboard *board) {
    if (board && board->file)
        fclose(board->file);
    free(board);
}
