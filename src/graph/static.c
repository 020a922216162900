/* A static graph is a tape that is kept, with the program that it was recorded into. */
#include "lockstep/graph.h"
#include "src/core/program.h"
#include "src/graph/walk.h"

#include <stdlib.h>

struct lk_graph {
    lk_pool *pool;
    lk_program *program;
    lk_arena arena;
    int64_t forward_length; /* the commands after these are the backward pass */
    lk_tensor *output, *upstream;
    bool keeps_all, ready_for_backward;
};

static _Thread_local lk_graph *unfinished;

void lk_graph_free(lk_graph *graph) {
    if (!graph)
        return;
    lk_program_free(graph->program);
    lk_release(graph->output);
    lk_pool_free(graph->pool);
    lk_arena_free(&graph->arena);
    free(graph);
}

lk_status lk_graph_begin(void) {
    if (lk_recording())
        return lk_fail(LK_BAD_INPUT, "lk_graph_begin: a graph is already being recorded");
    lk_graph *graph = lk_allocate(1, sizeof *graph);
    if (!graph || !(graph->pool = lk_pool_new()) || !(graph->program = lk_program_new()) ||
        lk_pool_enter(graph->pool) != LK_OK) {
        lk_graph_free(graph);
        return lk_error_status();
    }
    lk_record_into(graph->program);
    unfinished = graph;
    return LK_OK;
}

static lk_status keep_all(lk_graph *graph) {
    lk_walk walk = {0};
    lk_status status = lk_walk_graph(&walk, graph->output, false);
    for (size_t i = walk.leaves; status == LK_OK && i < walk.count; i++) {
        status = lk_keep(walk.tensor[i]) ? LK_OK : lk_error_status();
        for (int slot = 0; status == LK_OK && slot < LK_MAX_SAVED; slot++)
            if (walk.tensor[i]->node->saved[slot])
                status = lk_storage_make_real(walk.tensor[i]->node->saved[slot]->storage);
    }
    lk_walk_free(&walk);
    return status;
}

static lk_status record_backward(lk_graph *graph) {
    lk_tensor *output = graph->output;
    LK_TRY(lk_check_values(output));
    LK_TRY(graph->keeps_all ? keep_all(graph) : LK_OK);
    LK_TRY(lk_storage_make_real(output->storage));
    graph->forward_length = lk_program_length(graph->program);
    if (!output->requires_grad)
        return LK_OK;
    graph->upstream = lk_new_lasting_zeros(output->device, output->shape, output->dtype);
    return lk_backward_from(output, graph->upstream, 0);
}

lk_graph *lk_graph_end(lk_tensor *output, unsigned flags) {
    lk_graph *graph = unfinished;
    if (!graph)
        return LK_FAIL_NULL(LK_BAD_INPUT, "lk_graph_end: no graph is being recorded");
    unfinished = NULL;
    graph->output = lk_retain(output);
    graph->keeps_all = flags & LK_GRAPH_KEEP_ALL;
    lk_status status = record_backward(graph);
    lk_record_into(NULL);
    lk_pool_leave();
    if (status == LK_OK && lk_program_plan(graph->program, &graph->arena) == LK_OK)
        return graph;
    lk_graph_free(graph);
    return NULL;
}

lk_tensor *lk_graph_output(const lk_graph *graph) {
    return graph ? graph->output : NULL;
}

lk_status lk_graph_forward(lk_graph *graph) {
    if (!graph)
        return lk_null_argument();
    lk_status status = lk_program_run(graph->program, 0, graph->forward_length);
    graph->ready_for_backward = status == LK_OK;
    return status;
}

lk_status lk_graph_backward(lk_graph *graph, lk_tensor *upstream) {
    if (!graph || !upstream)
        return lk_null_argument();
    if (!graph->upstream)
        return lk_fail(LK_BAD_INPUT, "lk_graph_backward: nothing in the graph requires a gradient");
    if (!graph->ready_for_backward)
        return lk_fail(LK_BAD_INPUT, "lk_graph_backward: call lk_graph_forward first");
    if (upstream != LK_NONE && !lk_shape_equal(upstream->shape, graph->output->shape))
        return lk_fail(LK_BAD_INPUT, "lk_graph_backward: the upstream gradient is %s, not %s",
                       lk_shape_text(upstream->shape).text,
                       lk_shape_text(graph->output->shape).text);
    LK_TRY(upstream == LK_NONE ? lk_fill(graph->upstream, 1)
                               : lk_assign(graph->upstream, upstream));
    graph->ready_for_backward = graph->keeps_all;
    return lk_program_run(graph->program, graph->forward_length, lk_program_length(graph->program));
}
