/* Reads an ONNX file with protobuf-c. Nothing in the file is trusted. */
#include "formats/onnx.h"

#include "kernels/math/convert.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <onnx.pb-c.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define TRY(call)                                                                                  \
    do {                                                                                           \
        lk_fault tried = (call);                                                                   \
        if (tried)                                                                                 \
            return tried;                                                                          \
    } while (0)

static const char NO_MEMORY[] = "out of host memory";
static const char DAMAGED[] = "it is cut short or damaged, or is no ONNX model";

struct lk_onnx_storage {
    Onnx__TensorProto *tensor;
    size_t count, element;
    const char *external; /* a path, or NULL */
    int64_t offset;
};

typedef struct block {
    struct block *next;
    max_align_t bytes[];
} block;

typedef struct {
    lk_onnx_file file;
    const char *path;
    Onnx__ModelProto *model;
    block *blocks;
} reader;

/* Zeroed, and freed with the reader. */
static void *allocate(reader *r, size_t count, size_t size) {
    block *made = calloc(1, sizeof *made + count * size);
    if (!made)
        return NULL;
    made->next = r->blocks;
    r->blocks = made;
    return made->bytes;
}

static char *copy_text(reader *r, const char *text) {
    char *copy = allocate(r, strlen(text) + 1, 1);
    return copy ? memcpy(copy, text, strlen(text) + 1) : NULL;
}

static const char *printable(char *text) {
    for (char *c = text; c && *c; c++)
        if ((unsigned char)*c < ' ' || *c == 127)
            *c = '?';
    return text ? text : "";
}

typedef struct {
    const uint8_t *at, *end;
} span;

static bool take_varint(span *bytes, uint64_t *value) {
    *value = 0;
    for (int shift = 0; shift < 64 && bytes->at < bytes->end; shift += 7) {
        *value |= (uint64_t)(*bytes->at & 127) << shift;
        if (*bytes->at++ < 128)
            return true;
    }
    return false;
}

/* Takes a message's next field. `contents` is empty unless the field has a length. */
static bool take_field(span *bytes, unsigned *number, span *contents) {
    uint64_t tag, length;
    if (!take_varint(bytes, &tag) || tag > UINT32_MAX)
        return false;
    *number = (unsigned)(tag >> 3);
    *contents = (span){bytes->at, bytes->at};
    if (tag % 8 == PROTOBUF_C_WIRE_TYPE_VARINT)
        return take_varint(bytes, &length);
    if (tag % 8 == PROTOBUF_C_WIRE_TYPE_64BIT || tag % 8 == PROTOBUF_C_WIRE_TYPE_32BIT)
        length = tag % 8 == PROTOBUF_C_WIRE_TYPE_64BIT ? 8 : 4;
    else if (tag % 8 != PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED || !take_varint(bytes, &length))
        return false;
    if (length > (uint64_t)(bytes->end - bytes->at))
        return false;
    if (tag % 8 == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED)
        *contents = (span){bytes->at, bytes->at + length};
    bytes->at += length;
    return true;
}

/* protobuf-c recurses without a limit, and merges a message that is given again in quadratic time.
 * So both are refused before it sees the bytes. */
// NOLINTNEXTLINE(misc-no-recursion)
static lk_fault check_limits(span bytes, const ProtobufCMessageDescriptor *type, int depth,
                             int *fields) {
    if (depth > LK_ONNX_MOST_NESTING)
        return lk_faultf("its nesting is past the limit of %d", LK_ONNX_MOST_NESTING);
    for (uint64_t seen = 0; bytes.at < bytes.end;) {
        unsigned number;
        span contents;
        if (!take_field(&bytes, &number, &contents))
            return DAMAGED;
        if (++*fields > LK_ONNX_MOST_FIELDS)
            return lk_faultf("it has more fields than the limit of %d", LK_ONNX_MOST_FIELDS);
        const ProtobufCFieldDescriptor *field =
            protobuf_c_message_descriptor_get_field(type, number);
        if (!field || field->type != PROTOBUF_C_TYPE_MESSAGE)
            continue;
        uint64_t bit = UINT64_C(1) << (field - type->fields) % 64;
        if (seen & bit && field->label != PROTOBUF_C_LABEL_REPEATED)
            return lk_faultf("%s: a %s has two of '%s'", DAMAGED, type->short_name, field->name);
        seen |= bit;
        TRY(check_limits(contents, field->descriptor, depth + 1, fields));
    }
    return NULL;
}

static lk_fault size_of_file(const char *path, int64_t *size) {
    struct stat facts;
    if (stat(path, &facts) != 0)
        return strerror(errno);
    *size = facts.st_size;
    return S_ISREG(facts.st_mode) ? NULL : "it is not a regular file";
}

static lk_fault read_bytes(const char *path, int64_t offset, size_t length, void *bytes) {
    FILE *file = fopen(path, "rbe");
    if (!file)
        return strerror(errno);
    bool whole = fseeko(file, offset, SEEK_SET) == 0 && fread(bytes, 1, length, file) == length;
    fclose(file);
    return whole ? NULL : "it cannot be read, or has become shorter";
}

static lk_fault unpack(reader *r) {
    int64_t size = 0;
    TRY(size_of_file(r->path, &size));
    if (size > INT32_MAX)
        return "it is past protobuf's limit of 2 GiB; export it with external data";
    uint8_t *bytes = malloc((size_t)size + 1);
    lk_fault fault = bytes ? read_bytes(r->path, 0, (size_t)size, bytes) : NO_MEMORY;
    if (!fault && size > 24 && memcmp(bytes, "version https://git-lfs", 23) == 0)
        fault = "it is a Git LFS pointer, and not the model; run git lfs pull";
    if (!fault)
        fault =
            check_limits((span){bytes, bytes + size}, &onnx__model_proto__descriptor, 1, &(int){0});
    if (!fault)
        r->model = onnx__model_proto__unpack(NULL, (size_t)size, bytes);
    free(bytes);
    return fault || (r->model && r->model->graph) ? fault : DAMAGED;
}

static char *look_up(Onnx__StringStringEntryProto **entries, size_t count, const char *key) {
    for (size_t i = 0; i < count; i++)
        if (entries[i]->key && strcmp(entries[i]->key, key) == 0)
            return entries[i]->value;
    return NULL;
}

/* Older schemas lack these lists of metadata, so they are found by their field's number. */
enum { VALUE_INFO_METADATA = 4, NODE_METADATA = 9, GRAPH_METADATA = 16 };

static const char *metadata_of(reader *r, const ProtobufCMessage *message, unsigned list,
                               const char *key) {
    uint8_t *packed = malloc(protobuf_c_message_get_packed_size(message) + 1);
    if (!packed)
        return NULL;
    span bytes = {packed, packed + protobuf_c_message_pack(message, packed)}, field;
    const char *found = NULL;
    for (unsigned number; !found && take_field(&bytes, &number, &field);) {
        if (number != list)
            continue;
        Onnx__StringStringEntryProto *entry =
            onnx__string_string_entry_proto__unpack(NULL, (size_t)(field.end - field.at), field.at);
        const char *value = entry ? look_up(&entry, 1, key) : NULL;
        found = value ? copy_text(r, value) : NULL;
        onnx__string_string_entry_proto__free_unpacked(entry, NULL);
    }
    free(packed);
    return found;
}

static bool is_in_folder_of(const char *path, const char *file) {
    char copy[PATH_MAX], folder[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", file);
    if (!realpath(dirname(copy), folder))
        return false;
    size_t length = strcmp(folder, "/") == 0 ? 0 : strlen(folder);
    return strncmp(path, folder, length) == 0 && path[length] == '/';
}

/* If the model is a link, as in Hugging Face's cache, its target's folder counts too. */
static lk_fault resolve_location(reader *r, const char *location, const char **path) {
    static const char outside[] = "it lies outside the model's folder";
    char model[PATH_MAX], joined[2 * PATH_MAX], real[PATH_MAX];
    snprintf(joined, sizeof joined, "/%s/", location);
    if (*location == '/' || strstr(joined, "/../"))
        return outside;
    snprintf(model, sizeof model, "%s", r->path);
    snprintf(joined, sizeof joined, "%s/%s", dirname(model), location);
    if (!realpath(joined, real) || !realpath(r->path, model))
        return strerror(errno);
    if (!is_in_folder_of(real, r->path) && !is_in_folder_of(real, model))
        return outside;
    return (*path = copy_text(r, real)) ? NULL : NO_MEMORY;
}

static bool parse_size(const char *text, int64_t *size) {
    char *end = "";
    *size = text ? strtoll(text, &end, 10) : *size;
    return !*end && end != text && *size >= 0;
}

static lk_fault find_external(reader *r, struct lk_onnx_storage *s) {
    Onnx__StringStringEntryProto **entries = s->tensor->external_data;
    size_t count = s->tensor->n_external_data;
    const char *location = printable(look_up(entries, count, "location"));
    int64_t bytes = (int64_t)(s->count * s->element), length = bytes, size = 0;
    lk_fault fault = resolve_location(r, location, &s->external);
    fault = fault ? fault : size_of_file(s->external, &size);
    if (!fault && (!parse_size(look_up(entries, count, "offset"), &s->offset) ||
                   !parse_size(look_up(entries, count, "length"), &length) || length != bytes))
        fault = "the offset or the length does not fit the shape";
    if (!fault && s->offset > size - bytes)
        fault = "it is cut short";
    return fault ? lk_faultf("the external data '%.200s' of '%.200s': %s", location,
                             printable(s->tensor->name), fault)
                 : NULL;
}

typedef struct {
    const void *values;
    size_t count, element;
} list;

/* Narrow types are kept in a list of wider ones. */
static list typed_values(const Onnx__TensorProto *t) {
    switch (lk_onnx_dtype(t->data_type)) {
    case LK_F32:
        return (list){t->float_data, t->n_float_data, 4};
    case LK_F64:
        return (list){t->double_data, t->n_double_data, 8};
    case LK_I64:
        return (list){t->int64_data, t->n_int64_data, 8};
    case LK_U32:
    case LK_U64:
        return (list){t->uint64_data, t->n_uint64_data, 8};
    default:
        return (list){t->int32_data, t->n_int32_data, 4};
    }
}

static lk_fault convert_array(reader *r, Onnx__TensorProto *t, lk_onnx_array *array) {
    struct lk_onnx_storage *s = allocate(r, 1, sizeof *s);
    *array = (lk_onnx_array){.name = printable(t->name), .type = t->data_type, .storage = s};
    if (!s)
        return NO_MEMORY;
    *s = (struct lk_onnx_storage){.tensor = t, .count = 1};
    if (lk_onnx_dtype(t->data_type) < 0)
        return NULL;
    for (size_t i = 0; i < t->n_dims && i < LK_MAX_AXES; i++) {
        array->shape.size[array->shape.ndim++] = t->dims[i];
        s->count *= (size_t)t->dims[i];
    }
    if (t->n_dims > LK_MAX_AXES || !lk_onnx_shape_fits(array->shape))
        return lk_faultf("the shape of '%.200s' is negative, or past the limits of %d axes, 2^31 "
                         "along one and 2^40 in all",
                         array->name, LK_MAX_AXES);
    s->element = lk_element_size((lk_dtype)lk_onnx_dtype(t->data_type));
    if (t->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL)
        return find_external(r, s);
    if (t->has_raw_data ? t->raw_data.len != s->count * s->element
                        : typed_values(t).count != s->count)
        return lk_faultf("'%.200s' does not hold the %zu values of its shape", array->name,
                         s->count);
    return NULL;
}

static lk_fault read_array(const lk_onnx_array *array, void *values) {
    _Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "ONNX's bytes are taken as they are");
    const struct lk_onnx_storage *s = array->storage;
    if (s->external) {
        lk_fault fault = read_bytes(s->external, s->offset, s->count * s->element, values);
        return fault ? lk_faultf("%.500s: %s", s->external, fault) : NULL;
    }
    list from = s->tensor->has_raw_data ? (list){s->tensor->raw_data.data, s->count, s->element}
                                        : typed_values(s->tensor);
    if (from.element == s->element && from.count > 0)
        memcpy(values, from.values, from.count * s->element);
    for (size_t i = 0; from.element != s->element && i < from.count; i++)
        memcpy((char *)values + i * s->element, (const char *)from.values + i * from.element,
               s->element);
    return NULL;
}

static void forget_array(const lk_onnx_array *array) {
    Onnx__TensorProto *t = array->storage->tensor;
    free(t->raw_data.data);
    t->raw_data = (ProtobufCBinaryData){0};
    t->has_raw_data = false;
}

static lk_fault join_texts(reader *r, const ProtobufCBinaryData *texts, lk_onnx_attribute *to) {
    size_t length = 0;
    for (size_t i = 0; i < to->count; i++)
        length += texts[i].len + 1;
    char *joined = allocate(r, length + 1, 1), *end = joined;
    if (!joined)
        return NO_MEMORY;
    for (size_t i = 0; i < to->count; i++) {
        if (i > 0)
            *end++ = ' ';
        if (texts[i].len > 0)
            end = mempcpy(end, texts[i].data, texts[i].len);
    }
    to->text = printable(joined);
    return NULL;
}

static lk_fault convert_attribute(reader *r, Onnx__AttributeProto *a, lk_onnx_attribute *to) {
    *to = (lk_onnx_attribute){.name = printable(a->name), .count = 1};
    switch (a->type) {
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT:
        to->integers = &a->i;
        return NULL;
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOAT:
        to->numbers = &a->f;
        return NULL;
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INTS:
        *to = (lk_onnx_attribute){to->name, a->n_ints, true, .integers = a->ints ? a->ints : &a->i};
        return NULL;
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOATS:
        *to = (lk_onnx_attribute){to->name, a->n_floats, true,
                                  .numbers = a->floats ? a->floats : &a->f};
        return NULL;
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRING:
        return join_texts(r, &a->s, to);
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRINGS:
        to->count = a->n_strings;
        return join_texts(r, a->strings, to);
    default:
        if (!a->t)
            return NULL;
        lk_onnx_array *array = allocate(r, 1, sizeof *array);
        return (to->array = array) ? convert_array(r, a->t, array) : NO_MEMORY;
    }
}

static bool is_standard(const char *domain) {
    return !domain || !*domain || strcmp(domain, "ai.onnx") == 0;
}

static lk_fault convert_node(reader *r, Onnx__NodeProto *node, lk_onnx_file_node *to) {
    *to = (lk_onnx_file_node){
        printable(node->name), printable(node->op_type),
        node->n_input,         node->n_output,
        node->n_attribute,     node->input,
        node->output,          .attribute = allocate(r, node->n_attribute, sizeof *to->attribute)};
    if (!is_standard(node->domain)) {
        char whole[200];
        snprintf(whole, sizeof whole, "%s.%s", printable(node->domain), to->op);
        to->op = copy_text(r, whole);
    }
    if (!to->attribute || !to->op)
        return NO_MEMORY;
    for (size_t i = 0; i < to->inputs; i++)
        printable(to->input[i]);
    for (size_t i = 0; i < to->outputs; i++)
        printable(to->output[i]);
    for (size_t i = 0; i < to->attributes; i++)
        TRY(convert_attribute(r, node->attribute[i], &to->attribute[i]));
    return NULL;
}

static lk_fault convert_port(Onnx__ValueInfoProto *value, lk_onnx_file_port *port) {
    *port = (lk_onnx_file_port){.name = printable(value->name), .shape.ndim = -1};
    if (!value->type || value->type->value_case != ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE)
        return NULL;
    port->type = value->type->tensor_type->elem_type;
    const Onnx__TensorShapeProto *shape = value->type->tensor_type->shape;
    if (shape && shape->n_dim > LK_MAX_AXES)
        return lk_faultf("'%.200s' has more axes than the limit of %d", port->name, LK_MAX_AXES);
    port->shape.ndim = shape ? (int)shape->n_dim : -1;
    for (int axis = 0; axis < port->shape.ndim; axis++) {
        Onnx__TensorShapeProto__Dimension *dim = shape->dim[axis];
        bool fixed = dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
        bool named = dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM;
        port->shape.size[axis] = fixed && dim->dim_value >= 0 ? dim->dim_value : -1;
        port->axis_names[axis] = printable(named ? dim->dim_param : NULL);
    }
    return NULL;
}

static int by_name(const void *a, const void *b) {
    return strcmp(printable((*(Onnx__ValueInfoProto *const *)a)->name),
                  printable((*(Onnx__ValueInfoProto *const *)b)->name));
}

static void read_pytorch_notes(reader *r, Onnx__GraphProto *graph) {
    Onnx__GraphProto notes = *graph;
    notes.n_node = notes.n_initializer = notes.n_value_info = 0;
    r->file.signature = metadata_of(r, &notes.base, GRAPH_METADATA,
                                    "pkg.torch.export.ExportedProgram.graph_signature");
    for (size_t i = 0; r->file.signature && i < r->file.nodes; i++) {
        lk_onnx_file_node *node = &r->file.node[i];
        const char *origin = strcmp(node->op, "Identity") != 0
                                 ? NULL
                                 : metadata_of(r, &graph->node[i]->base, NODE_METADATA,
                                               "pkg.torch.onnx.class_hierarchy");
        node->was_detach = origin && strstr(origin, "'aten.detach.");
        node->was_dropout = origin && strstr(origin, "'torch.nn.modules.dropout.");
    }
    if (!r->file.signature || graph->n_value_info == 0)
        return;
    qsort(graph->value_info, graph->n_value_info, sizeof(void *), by_name);
    for (size_t i = 0; i < r->file.arrays; i++) {
        Onnx__ValueInfoProto *wanted = &(Onnx__ValueInfoProto){.name = graph->initializer[i]->name};
        Onnx__ValueInfoProto **found =
            bsearch(&wanted, graph->value_info, graph->n_value_info, sizeof(void *), by_name);
        if (!found)
            continue;
        r->file.array[i].folded_from = metadata_of(r, &(*found)->base, VALUE_INFO_METADATA,
                                                   "pkg.onnxscript.optimizer.folded_from");
    }
}

static lk_fault convert_graph(reader *r, Onnx__GraphProto *graph) {
    lk_onnx_file *file = &r->file;
    if (graph->n_sparse_initializer > 0)
        return "it has sparse initializers, which are not supported";
    if (graph->n_node > LK_ONNX_MOST_NODES || graph->n_initializer > LK_ONNX_MOST_NODES ||
        graph->n_input + graph->n_output > LK_ONNX_MOST_NODES)
        return lk_faultf("it has more nodes, initializers or inputs than the limit of %d",
                         LK_ONNX_MOST_NODES);
    file->node = allocate(r, graph->n_node, sizeof *file->node);
    file->array = allocate(r, graph->n_initializer, sizeof *file->array);
    file->input = allocate(r, graph->n_input, sizeof *file->input);
    file->output = allocate(r, graph->n_output, sizeof *file->output);
    if (!file->node || !file->array || !file->input || !file->output)
        return NO_MEMORY;
    for (; file->nodes < graph->n_node; file->nodes++)
        TRY(convert_node(r, graph->node[file->nodes], &file->node[file->nodes]));
    for (; file->arrays < graph->n_initializer; file->arrays++)
        TRY(convert_array(r, graph->initializer[file->arrays], &file->array[file->arrays]));
    for (; file->inputs < graph->n_input; file->inputs++)
        TRY(convert_port(graph->input[file->inputs], &file->input[file->inputs]));
    for (; file->outputs < graph->n_output; file->outputs++)
        TRY(convert_port(graph->output[file->outputs], &file->output[file->outputs]));
    read_pytorch_notes(r, graph);
    return NULL;
}

static lk_fault open_file(const char *path, lk_onnx_file **opened) {
    reader *r = calloc(1, sizeof *r);
    *opened = (lk_onnx_file *)r;
    if (!r)
        return NO_MEMORY;
    r->path = path;
    TRY(unpack(r));
    Onnx__ModelProto *model = r->model;
    for (size_t i = 0; i < model->n_opset_import; i++)
        if (is_standard(model->opset_import[i]->domain))
            r->file.opset = model->opset_import[i]->version;
    r->file.producer = printable(model->producer_name);
    r->file.producer_version = printable(model->producer_version);
    r->file.schema = look_up(model->metadata_props, model->n_metadata_props, "lockstep.schema");
    r->file.fields = look_up(model->metadata_props, model->n_metadata_props, "lockstep.fields");
    return convert_graph(r, model->graph);
}

static void close_file(lk_onnx_file *file) {
    reader *r = (reader *)file;
    if (!r)
        return;
    onnx__model_proto__free_unpacked(r->model, NULL);
    for (block *next; r->blocks; r->blocks = next) {
        next = r->blocks->next;
        free(r->blocks);
    }
    free(r);
}

LK_EXPORT const lk_onnx_format lk_onnx_format_table = {open_file, read_array, forget_array,
                                                       close_file};
