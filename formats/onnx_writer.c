#include "formats/onnx_writer.h"

#include <limits.h>
#include <onnx.pb-c.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

typedef union allocation {
    union allocation *next;
    max_align_t alignment;
} allocation;

static void *take(allocation **all, size_t bytes) {
    allocation *made = calloc(1, sizeof *made + bytes);
    if (!made)
        return NULL;
    made->next = *all;
    *all = made;
    return made + 1;
}

typedef union {
    int32_t small;
    int64_t large;
    float real;
    const char *text;
    ProtobufCBinaryData bytes;
    ProtobufCMessage *message;
} element;

static ProtobufCMessage *convert(allocation **all, const ProtobufCMessageDescriptor *kind,
                                 json_t *json);

/* Returns the element's size, or 0 after a failure. */
static size_t convert_element(allocation **all, const ProtobufCFieldDescriptor *field, json_t *json,
                              element *e) {
    switch (field->type) {
    case PROTOBUF_C_TYPE_INT32:
    case PROTOBUF_C_TYPE_ENUM:
        return e->small = (int32_t)json_integer_value(json), sizeof e->small;
    case PROTOBUF_C_TYPE_INT64:
        return e->large = json_integer_value(json), sizeof e->large;
    case PROTOBUF_C_TYPE_FLOAT:
        return e->real = (float)json_number_value(json), sizeof e->real;
    case PROTOBUF_C_TYPE_STRING:
        return (e->text = json_string_value(json)) ? sizeof e->text : 0;
    case PROTOBUF_C_TYPE_BYTES:
        e->bytes = (ProtobufCBinaryData){json_string_length(json), (void *)json_string_value(json)};
        if (json_is_array(json))
            e->bytes = (ProtobufCBinaryData){
                (size_t)json_integer_value(json_array_get(json, 1)),
                (void *)(intptr_t)json_integer_value(json_array_get(json, 0))};
        return sizeof e->bytes;
    case PROTOBUF_C_TYPE_MESSAGE:
        return (e->message = convert(all, field->descriptor, json)) ? sizeof e->message : 0;
    default:
        return 0;
    }
}

static bool convert_field(allocation **all, const ProtobufCFieldDescriptor *field, json_t *json,
                          char *message) {
    char *place = message + field->offset, *quantifier = message + field->quantifier_offset;
    bool repeated = field->label == PROTOBUF_C_LABEL_REPEATED;
    size_t count = repeated ? json_array_size(json) : 1;
    if (repeated) {
        *(size_t *)quantifier = count;
        place = *(char **)place = take(all, count * sizeof(element));
    } else if (field->quantifier_offset) {
        *(uint32_t *)quantifier = field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF ? field->id : true;
    }
    for (size_t i = 0; place && i < count; i++) {
        element e;
        size_t size = convert_element(all, field, repeated ? json_array_get(json, i) : json, &e);
        place = size ? mempcpy(place, &e, size) : NULL;
    }
    return place;
}

static ProtobufCMessage *convert(allocation **all, const ProtobufCMessageDescriptor *kind,
                                 json_t *json) {
    ProtobufCMessage *message = take(all, kind->sizeof_message);
    if (!message)
        return NULL;
    protobuf_c_message_init(kind, message);
    const char *name;
    json_t *value;
    json_object_foreach(json, name, value) {
        const ProtobufCFieldDescriptor *field =
            protobuf_c_message_descriptor_get_field_by_name(kind, name);
        if (!field || !convert_field(all, field, value, (char *)message))
            return NULL;
    }
    return message;
}

typedef struct {
    ProtobufCBuffer base;
    FILE *stream;
} sink;

static void append(ProtobufCBuffer *buffer, size_t length, const uint8_t *data) {
    if (length > 0)
        fwrite(data, 1, length, ((sink *)buffer)->stream);
}

__attribute__((visibility("default"))) lk_onnx_writer lk_write_onnx;

const char *lk_write_onnx(json_t *model, FILE *stream) {
    allocation *all = NULL;
    ProtobufCMessage *message = convert(&all, &onnx__model_proto__descriptor, model);
    const char *fault = message ? NULL : "out of memory, or a field that the schema lacks";
    if (message && protobuf_c_message_get_packed_size(message) > INT_MAX)
        fault = "it is past protobuf's limit of 2 GiB";
    if (!fault)
        protobuf_c_message_pack_to_buffer(message, &(sink){{append}, stream}.base);
    for (allocation *next; all; all = next) {
        next = all->next;
        free(all);
    }
    return fault;
}
