#include "tests/fuzz/fuzz.h"

enum { ROWS = 2, OPEN_SIZE = 4, MOST_VALUES = 1 << 12, MOST_PORTS = 64 };

static lk_tensor *input_for(const lk_onnx_port *port) {
    lk_shape shape = port->shape.ndim < 0 ? LK_SHAPE(ROWS, OPEN_SIZE) : port->shape;
    for (int axis = 0; axis < shape.ndim; axis++)
        shape.size[axis] = shape.size[axis] >= 0 ? shape.size[axis] : axis ? OPEN_SIZE : ROWS;
    int64_t count = lk_shape_count(shape);
    return count >= 0 && count <= MOST_VALUES ? lk_ones(shape, port->dtype) : NULL;
}

/* The pass is only recorded, which checks every op without the time and memory that a valid but
 * huge model would take. */
static bool record(lk_onnx *graph) {
    const lk_onnx_info *info = lk_onnx_describe(graph);
    lk_tensor *inputs[MOST_PORTS], *outputs[MOST_PORTS];
    for (int i = 0; i < info->input_count; i++)
        if (!(inputs[i] = input_for(info->inputs[i])))
            return true;
    lk_graph_begin();
    bool ran = lk_onnx_forward(graph, inputs, outputs) == LK_OK;
    lk_graph_end(NULL, 0);
    return ran;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static FILE *nowhere;
    nowhere = nowhere ? nowhere : fopen("/dev/null", "w");
    const char *path = fuzz_file(data, size);
    lk_use_device(lk_cpu());
    lk_pool *pool = lk_pool_new();
    lk_pool_enter(pool);
    lk_model *model = size % 2 ? lk_model_new() : NULL;
    lk_onnx *graph = lk_onnx_load(path, model);
    lk_onnx_print(graph, nowhere);
    if (!graph || !record(graph))
        assert(lk_error_status() != LK_OK && strstr(lk_error(), path));
    lk_error_clear();
    lk_pool_free(pool);
    lk_model_free(model);
    lk_onnx_free(graph);
    return 0;
}
