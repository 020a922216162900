/* An ONNX file in plain structs, as the module `onnx` reads it. The module exports
 * `lk_onnx_format_table`, and calls nothing in the library. It checks all that needs no knowledge
 * of operators. Texts are printable, and never NULL unless that is stated. */
#ifndef LK_FORMATS_ONNX_H
#define LK_FORMATS_ONNX_H

#include "kernels/backend.h"

#include <string.h>

enum {
    LK_ONNX_MOST_NESTING = 32,
    LK_ONNX_MOST_FIELDS = 1 << 24, /* of all messages together */
    LK_ONNX_MOST_NODES = 1 << 18,  /* and as many initializers */
};

/* ONNX's numbers for the element types that need more than lk_onnx_dtype. */
enum { LK_ONNX_FLOAT = 1, LK_ONNX_INT64 = 7, LK_ONNX_BOOL = 9 };

/* -1 for a type that no tensor of ours can hold. A bool is a uint8. */
static inline int lk_onnx_dtype(int64_t type) {
    static const int dtypes[] = {-1,    LK_F32, LK_U8,  LK_I8,  LK_U16, LK_I16, LK_I32, LK_I64, -1,
                                 LK_U8, LK_F16, LK_F64, LK_U32, LK_U64, -1,     -1,     LK_BF16};
    return type > 0 && type < (int64_t)(sizeof dtypes / sizeof *dtypes) ? dtypes[type] : -1;
}

/* The limit on every shape, so that arithmetic on sizes cannot overflow. */
static inline bool lk_onnx_shape_fits(lk_shape shape) {
    double count = 1;
    for (int axis = 0; axis < shape.ndim; axis++) {
        if (shape.size[axis] < 0 || shape.size[axis] > INT32_MAX)
            return false;
        count *= shape.size[axis] ? (double)shape.size[axis] : 1;
    }
    return count <= 0x1p40;
}

typedef struct {
    const char *name;
    int type;
    lk_shape shape;          /* only if we can hold the type */
    const char *folded_from; /* names in quotes, if PyTorch's optimizer made it; or NULL */
    struct lk_onnx_storage *storage;
} lk_onnx_array;

/* At most one of the last four is set, and none for a graph or a sparse tensor. */
typedef struct {
    const char *name;
    size_t count;
    bool is_list;
    const int64_t *integers;
    const float *numbers;
    const char *text; /* a list's are joined by spaces */
    const lk_onnx_array *array;
} lk_onnx_attribute;

typedef struct {
    const char *name, *op; /* an operator of another domain is DOMAIN.NAME */
    size_t inputs, outputs, attributes;
    char **input, **output; /* "" for one left out */
    lk_onnx_attribute *attribute;
    /* What an Identity was, by the notes of PyTorch's newer exporter. */
    bool was_detach, was_dropout;
} lk_onnx_file_node;

typedef struct {
    const char *name;
    int type;       /* 0 if it is no tensor */
    lk_shape shape; /* -1 for a size, or a number of axes, that is left open */
    const char *axis_names[LK_MAX_AXES];
} lk_onnx_file_port;

typedef struct {
    int64_t opset;
    const char *producer, *producer_version;
    /* These three may be NULL, and may hold any bytes. */
    const char *signature;       /* PyTorch's list of parameters and buffers */
    const char *schema, *fields; /* what `lockstep export` notes */
    size_t nodes, arrays, inputs, outputs;
    lk_onnx_file_node *node;
    lk_onnx_array *array;
    lk_onnx_file_port *input, *output;
} lk_onnx_file;

typedef struct {
    /* `close` follows even after a fault, which does not name the path. */
    lk_fault (*open)(const char *path, lk_onnx_file **file);
    /* All its values, row-major and in its lk_onnx_dtype. */
    lk_fault (*read)(const lk_onnx_array *array, void *values);
    /* Frees the array's bytes, after which it cannot be read. */
    void (*forget)(const lk_onnx_array *array);
    void (*close)(lk_onnx_file *file); /* accepts NULL */
} lk_onnx_format;

static inline const lk_onnx_attribute *lk_onnx_find_attribute(const lk_onnx_file_node *node,
                                                              const char *name) {
    for (size_t i = 0; i < node->attributes; i++)
        if (strcmp(node->attribute[i].name, name) == 0)
            return &node->attribute[i];
    return NULL;
}

#endif
