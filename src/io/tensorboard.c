/* An event file is a series of TFRecords, each holding one Event protocol buffer. */
#include "src/io/tensorboard.h"

#include "src/core/error.h"

#include <endian.h>
#include <errno.h>
#include <float.h>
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
enum { SUMMARY_VALUE = 1, VALUE_TAG = 1, VALUE_SCALAR = 2, SESSION_STATUS = 1, SESSION_START = 1 };

struct lk_tensorboard {
    FILE *file;
    char path[PATH_MAX];
};

typedef struct {
    size_t length;
    uint8_t bytes[MAX_TAG + 64]; /* the largest event */
} message;

static void put_raw(message *out, const void *bytes, size_t length) {
    memcpy(out->bytes + out->length, bytes, length);
    out->length += length;
}

static void put_varint(message *out, uint64_t value) {
    for (; value >= 0x80; value >>= 7)
        out->bytes[out->length++] = (uint8_t)(value | 0x80);
    out->bytes[out->length++] = (uint8_t)value;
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

static lk_status write_event(lk_tensorboard *board, int64_t step, int field, const void *content,
                             size_t content_length) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    message event = {0};
    put_double(&event, EVENT_TIME, (double)now.tv_sec + 1e-9 * (double)now.tv_nsec);
    put_integer(&event, EVENT_STEP, step);
    put_bytes(&event, field, content, content_length);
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

    const char *version = "brain.Event:2";
    LK_TRY(write_event(board, 0, EVENT_VERSION, version, strlen(version)));
    message session = {0};
    put_integer(&session, SESSION_STATUS, SESSION_START);
    LK_TRY(write_event(board, first_step, EVENT_SESSION, session.bytes, session.length));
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
    message scalar = {0}, summary = {0};
    put_bytes(&scalar, VALUE_TAG, tag, strlen(tag));
    put_float(&scalar, VALUE_SCALAR, (float)value);
    put_bytes(&summary, SUMMARY_VALUE, scalar.bytes, scalar.length);
    return write_event(board, step, EVENT_SUMMARY, summary.bytes, summary.length);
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
