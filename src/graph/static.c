/* A static graph is a tape that is kept, with the program that it was recorded into. */
#include "lockstep/graph.h"
#include "src/core/program.h"
#include "src/core/writes.h"
#include "src/graph/walk.h"

#include <stdlib.h>

struct lk_graph {
    lk_pool *pool;
    lk_program *program;
    lk_arena arena;
    int64_t forward_length; /* the commands after these are the backward pass */
    lk_tensor *output, *upstream;
    bool keeps_all, ready_for_backward;
    lk_walk walk;
    int *backward_uses; /* per tensor of the walk: the backward commands that use its storage */
    uint64_t forward_moment;
};

static _Thread_local lk_graph *unfinished;

void lk_graph_free(lk_graph *graph) {
    if (!graph)
        return;
    lk_program_free(graph->program);
    lk_release(graph->output);
    lk_pool_free(graph->pool);
    lk_arena_free(&graph->arena);
    lk_walk_free(&graph->walk);
    free(graph->backward_uses);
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

static lk_status keep_all(const lk_walk *walk) {
    for (size_t i = walk->leaves; i < walk->count; i++) {
        LK_TRY(lk_keep(walk->tensor[i]) ? LK_OK : lk_error_status());
        for (int slot = 0; slot < LK_MAX_SAVED; slot++)
            if (walk->tensor[i]->node->saved[slot])
                LK_TRY(lk_storage_make_real(walk->tensor[i]->node->saved[slot]->storage));
    }
    return LK_OK;
}

static void count_uses(lk_graph *graph, int sign) {
    for (size_t i = 0; i < graph->walk.count; i++)
        if (graph->walk.tensor[i]->storage)
            graph->backward_uses[i] += sign * graph->walk.tensor[i]->storage->pins;
}

static lk_status record_backward(lk_graph *graph) {
    lk_tensor *output = graph->output;
    LK_TRY(lk_check_values(output));
    LK_TRY(lk_walk_graph(&graph->walk, output, false));
    LK_TRY(graph->keeps_all ? keep_all(&graph->walk) : LK_OK);
    LK_TRY(lk_storage_make_real(output->storage));
    graph->forward_length = lk_program_length(graph->program);
    if (!output->requires_grad)
        return LK_OK;
    if (!(graph->backward_uses = lk_allocate(graph->walk.count, sizeof(int))))
        return LK_OUT_OF_MEMORY;
    graph->upstream = lk_new_lasting_zeros(output->device, output->shape, output->dtype);
    count_uses(graph, -1);
    lk_status status = lk_backward_from(output, graph->upstream, 0);
    count_uses(graph, 1);
    return status;
}

static lk_status check_unchanged(const lk_graph *graph) {
    for (size_t i = 0; i < graph->walk.count; i++) {
        const lk_tensor *tensor = graph->walk.tensor[i];
        LK_TRY(lk_check_unsealed("lk_graph_backward", tensor->grad ? tensor->grad->storage : NULL));
        if (graph->backward_uses[i] == 0 || !tensor->storage || !tensor->storage->writes)
            continue;
        lk_view view = lk_view_of(tensor);
        const char *overwriter = lk_overwriter(tensor->storage, &view, graph->forward_moment);
        if (overwriter)
            return lk_fail_overwritten(tensor->name, tensor->shape, overwriter);
    }
    return LK_OK;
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
    if (status == LK_OK)
        status = lk_program_chain(graph->program, &graph->forward_length, false);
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
    graph->forward_moment = lk_next_moment();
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
    LK_TRY(check_unchanged(graph));
    LK_TRY(upstream == LK_NONE ? lk_fill(graph->upstream, 1)
                               : lk_assign(graph->upstream, upstream));
    graph->ready_for_backward = graph->keeps_all;
    return lk_program_run(graph->program, graph->forward_length, lk_program_length(graph->program));
}
