/* An ONNX graph, ready to run. Loading goes through these files in order:
 *
 *   load.c     resolves names and types, and drops what no output needs
 *   weights.c  sorts the initializers into parameters, statistics and constants
 *   identity.c hashes the graph, so that a run is not continued with another
 *   run.c      folds what depends on constants alone
 *   fuse.c     finds the exported forms of attention, GELU and the norms
 *
 * A forward pass (run.c) then calls each node's function of operators.def. Arithmetic on shapes
 * goes through the same functions, but at once and on the CPU, even while a step is recorded. */
#ifndef LK_ONNX_GRAPH_H
#define LK_ONNX_GRAPH_H

#include "formats/onnx.h"
#include "lockstep/onnx.h"
#include "src/data/names.h"
#include "src/nn/model.h"

typedef struct lk_onnx_call lk_onnx_call;
/* Returns the first output. */
typedef lk_tensor *lk_onnx_function(lk_onnx_call *call);

/* A row of operators.def. */
typedef struct {
    const char *name, *inputs, *outputs, *attributes;
    lk_onnx_function *function;
    lk_tensor *(*unary)(lk_tensor *x);
    lk_tensor *(*binary)(lk_tensor *a, lk_tensor *b);
} lk_onnx_operator;

const lk_onnx_operator *lk_onnx_find_operator(const char *name);
/* The letter of input `index` in the row, in lower case; 0 if there can be no such input. */
char lk_onnx_input_kind(const lk_onnx_operator *op, int index);
/* Whether `word` is in a list between spaces, and if so its place; otherwise -1. */
int lk_onnx_find_word(const char *list, const char *word);

enum { LK_ONNX_SEQUENCE = -1 }; /* beside ONNX's element types */

typedef enum {
    LK_ONNX_UNUSED,
    LK_ONNX_CONSTANT,
    LK_ONNX_STATISTIC,
    LK_ONNX_PARAMETER
} lk_onnx_role;

typedef struct lk_onnx_node lk_onnx_node;

typedef struct {
    const char *name;
    int type;
    lk_onnx_node *producer; /* NULL for an input or an initializer */
    int users;              /* inputs of nodes, and outputs of the graph */
    lk_onnx_node *follower; /* the one node, or fusion, that uses it; or NULL */
    uint64_t needs;         /* as in lk_onnx_port */
    bool from_values;       /* of inputs or weights, rather than of shapes and constants */
    uint64_t hash;          /* of how it is computed, in a graph that trains */

    /* Of an initializer. */
    const lk_onnx_array *array;
    lk_onnx_role role;
    bool is_weight;  /* some layer takes it as such */
    bool is_setting; /* its values are needed on the host */
    double momentum;

    lk_tensor *known;  /* a constant on the CPU */
    lk_tensor *tensor; /* the model's, or `known` on the device once that has been needed */
} lk_onnx_value;

/* Nodes that one kernel can stand for. */
typedef struct {
    const struct lk_onnx_pattern *pattern;
    lk_onnx_value *named['z' - 'a' + 1]; /* by the pattern's letters */
    int count;
    lk_onnx_node *member[24]; /* in the graph's order; the last is the one that has the fusion */
} lk_onnx_fusion;

struct lk_onnx_node {
    const lk_onnx_operator *op;
    const lk_onnx_file_node *source;
    int inputs, outputs;
    lk_onnx_value **input, **output; /* NULL for one left out */
    bool live;                       /* an output needs it, and it has not been folded */
    lk_onnx_fusion *fusion;          /* that ends here */
    lk_onnx_node *within;            /* the end of the fusion that it is a member of */
    bool ends_block;                 /* for --recompute */
    /* Of a product that is a linear layer of the model. */
    lk_layer *layer;
};

struct lk_onnx {
    lk_onnx_info info;
    char *path;
    char doubt[2 * sizeof(lk_text)]; /* a warning that names weights */
    const lk_onnx_format *format;
    lk_onnx_file *file;
    lk_device *device;
    lk_model *model;
    lk_pool pool;            /* holds the constants */
    bool trains;             /* the model is the caller's */
    double dropout;          /* replaces the file's rates, unless it is negative */
    bool has_training_norms; /* then the other batch norms were frozen on purpose */
    bool has_fixed_shapes;   /* some node would go wrong on another number of rows */

    lk_onnx_value *value;
    lk_onnx_node *node;
    size_t values, nodes;
    lk_onnx_value **links; /* the nodes' inputs and outputs */

    struct lk_onnx_end {
        lk_onnx_port port;
        const lk_onnx_file_port *declared;
        lk_onnx_value *value;
        char name[LK_NAME_BYTES];
    } input[LK_MAX_NAMES], output[LK_MAX_NAMES];
    const lk_onnx_port *inputs[LK_MAX_NAMES], *outputs[LK_MAX_NAMES];
};

/* Loops over the nodes that run. */
#define LK_ONNX_EACH_NODE(n, graph)                                                                \
    for (lk_onnx_node *n = (graph)->node; n < (graph)->node + (graph)->nodes; n++)                 \
        if (n->live)

static inline bool lk_onnx_is(const lk_onnx_node *node, const char *op) {
    return node && strcmp(node->op->name, op) == 0;
}

static inline lk_onnx_value *lk_onnx_input(const lk_onnx_node *node, int index) {
    return index < node->inputs ? node->input[index] : NULL;
}

/* Of a node with two inputs, the one that is not `value`. */
static inline lk_onnx_value *lk_onnx_other(const lk_onnx_node *node, const lk_onnx_value *value) {
    return node->input[node->input[0] == value];
}

/* An integer attribute, before any run has checked its kind. */
static inline int64_t lk_onnx_setting(const lk_onnx_node *node, const char *name, int64_t usual) {
    const lk_onnx_attribute *a = lk_onnx_find_attribute(node->source, name);
    return a && a->integers && a->count == 1 ? a->integers[0] : usual;
}

/* load.c. Puts the node's place and name before the present error. */
lk_status lk_onnx_blame(const lk_onnx *graph, const lk_onnx_node *node);

/* weights.c */
lk_status lk_onnx_make_weights(lk_onnx *graph);
/* On the CPU. */
lk_tensor *lk_onnx_read_array(const lk_onnx *graph, const lk_onnx_array *array);

/* identity.c. The first is for a packed tensor on the CPU. The second needs it in each constant's
 * `hash`, and comes before folding, whose bits may depend on the processor. */
uint64_t lk_onnx_hash_constant(lk_tensor *host);
uint64_t lk_onnx_hash_graph(lk_onnx *graph);

/* fuse.c. Also marks the linear layers and the blocks. */
lk_status lk_onnx_fuse(lk_onnx *graph);
/* LK_NONE if the shapes do not allow it. */
lk_tensor *lk_onnx_run_fusion(lk_onnx_call *call);
const char *lk_onnx_fusion_name(const lk_onnx_fusion *fusion);
/* The matrix of the model that a Transpose turns; NULL for any other node. */
lk_onnx_value *lk_onnx_transposed_parameter(const lk_onnx_node *node);

/* run.c */
lk_status lk_onnx_fold_constants(lk_onnx *graph);
/* Gives the declared shape, with the given rows, and the given sizes for those that are open.
 * False if a tensor of the given shape cannot stand for that. */
bool lk_onnx_fit_shape(lk_shape given, lk_shape declared, lk_shape *shape);

/* print.c. Such as [batch, 3, ?]. */
lk_text lk_onnx_shape_text(const lk_onnx_file_port *port);

#endif
