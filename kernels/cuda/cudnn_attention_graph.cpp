/* cuDNN's fused attention. This alone is C++: cuDNN recognises attention only as a graph of some
 * thirty nodes that differs from version to version, and NVIDIA's frontend knows each one's. */
#include "kernels/cuda/cudnn_graphs.h"

#define CUDNN_FRONTEND_SKIP_JSON_LIB
#include <cudnn_frontend.h>

namespace {

namespace frontend = cudnn_frontend;
using frontend::DataType_t;
using frontend::graph::Graph;
using frontend::graph::Tensor_attributes;
using Tensor = std::shared_ptr<Tensor_attributes>;

void check(frontend::error_t status) {
    if (status.is_bad())
        throw std::runtime_error(status.get_message());
}

int64_t identifier(int array) {
    return array + 1;
}

void describe(Tensor_attributes &tensor, const lk_cudnn_problem &problem, int index) {
    const lk_cudnn_array &array = problem.array[index];
    tensor.set_uid(identifier(index))
        .set_dim({array.shape, array.shape + array.axes})
        .set_stride({array.stride, array.stride + array.axes})
        .set_alignment(array.alignment)
        .set_data_type(array.type == CUDNN_DATA_BFLOAT16 ? DataType_t::BFLOAT16
                       : array.type == CUDNN_DATA_HALF   ? DataType_t::HALF
                       : array.type == CUDNN_DATA_INT32  ? DataType_t::INT32
                                                         : DataType_t::FLOAT);
}

void add_attention(Graph &graph, const lk_cudnn_problem &problem) {
    auto has = [&](int index) { return problem.array[index].axes > 0; };
    auto input = [&](int index) {
        Tensor_attributes tensor;
        describe(tensor, problem, index);
        return graph.tensor(tensor);
    };
    auto output = [&](const Tensor &tensor, int index) {
        describe(tensor->set_output(true), problem, index);
    };
    auto with_options = [&](auto attributes) {
        attributes.set_attn_scale(static_cast<float>(problem.scale))
            .set_causal_mask(problem.causal);
        if (has(LK_CUDNN_KEY_COUNTS))
            attributes.set_padding_mask(true)
                .set_seq_len_q(input(LK_CUDNN_QUERY_COUNTS))
                .set_seq_len_kv(input(LK_CUDNN_KEY_COUNTS));
        return attributes;
    };

    Tensor q = input(LK_CUDNN_Q), k = input(LK_CUDNN_K), v = input(LK_CUDNN_V);
    graph.set_io_data_type(q->get_data_type())
        .set_intermediate_data_type(DataType_t::FLOAT)
        .set_compute_data_type(DataType_t::FLOAT);
    if (!has(LK_CUDNN_DOUT)) {
        auto options = with_options(frontend::graph::SDPA_attributes()).set_generate_stats(true);
        auto [out, log_sum] = graph.sdpa(q, k, v, options);
        output(out, LK_CUDNN_OUT);
        output(log_sum, LK_CUDNN_LOG_SUM);
        return;
    }
    auto options =
        with_options(frontend::graph::SDPA_backward_attributes()).set_deterministic_algorithm(true);
    auto [dq, dk, dv] = graph.sdpa_backward(q, k, v, input(LK_CUDNN_OUT), input(LK_CUDNN_DOUT),
                                            input(LK_CUDNN_LOG_SUM), options);
    output(dq, LK_CUDNN_DQ);
    output(dk, LK_CUDNN_DK);
    output(dv, LK_CUDNN_DV);
}

void aim(Graph &graph, const lk_cudnn_target &target) {
    graph.set_sm_version(target.capability);
    if (target.handle)
        return;
    auto device = std::make_shared<frontend::DeviceProperties>();
    check(device->deserialize({target.description, strchr(target.description, 0)}));
    graph.set_device_properties(device);
}

/* No exception may reach the C code. */
template <typename Work> bool attempt(lk_cudnn_plan *plan, Work work) {
    try {
        work();
        return true;
    } catch (const std::exception &error) {
        const char *reason = strstr(error.what(), "Reason: "); /* it may follow a long preamble */
        snprintf(plan->complaint, sizeof plan->complaint, "%s", reason ? reason : error.what());
        return false;
    }
}

void build(const lk_cudnn_target *target, const lk_cudnn_problem *problem, lk_cudnn_plan *plan) {
    attempt(plan, [&] {
        auto graph = std::make_unique<Graph>();
        aim(*graph, *target);
        add_attention(*graph, *problem);
        check(graph->validate());
        check(graph->build_operation_graph(target->handle));
        check(graph->create_execution_plans({frontend::HeurMode_t::A}));
        graph->deselect_numeric_notes({frontend::NumericalNote_t::NONDETERMINISTIC});
        check(graph->check_support());
        check(graph->build_plans());
        check(graph->get_workspace_size(plan->workspace));
        plan->graph = graph.release();
    });
}

bool run(cudnnHandle_t handle, lk_cudnn_plan *plan, void *const data[], void *workspace) {
    return attempt(plan, [&] {
        std::unordered_map<int64_t, void *> addresses;
        for (int index = 0; index < LK_CUDNN_ARRAYS; index++)
            if (data[index])
                addresses[identifier(index)] = data[index];
        check(static_cast<Graph *>(plan->graph)->execute(handle, addresses, workspace));
    });
}

void destroy(void *graph) {
    delete static_cast<Graph *>(graph);
}

} // namespace

const lk_cudnn_planner lk_cudnn_attention_planner = {build, run, destroy};
