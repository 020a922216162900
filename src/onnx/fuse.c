/* Prepares a graph for speed: finds the forms of patterns.c, the linear layers, and where blocks
 * for --recompute end. */
#include "src/onnx/patterns.h"

#include <ctype.h>
#include <stdlib.h>

/* Where the part of a form that begins at `text` ends. */
static const char *end_of(const char *text) {
    for (int depth = 0; *text && (depth > 0 || !strchr(",)", *text)); text++)
        depth += (*text == '(') - (*text == ')');
    return text;
}

static bool bind(lk_onnx_fusion *f, char letter, lk_onnx_value *value) {
    lk_onnx_value **place = &f->named[tolower(letter) - 'a'];
    if ((*place && *place != value) || (isupper(letter) && value->from_values))
        return false;
    *place = value;
    return true;
}

static bool is_number(const lk_onnx_value *value, const char *text) {
    if (lk_count(value->known) != 1 || value->known->shape.ndim > 1)
        return false;
    double digits = 0, unit = 1; /* strtod would follow the locale */
    for (bool fraction = false; isdigit(*text) || *text == '.'; text++) {
        digits = *text == '.' ? digits : 10 * digits + (*text - '0');
        unit *= fraction ? 10 : 1;
        fraction |= *text == '.';
    }
    return fabs(lk_item(value->known) - digits / unit) <= 1e-6 * digits / unit;
}

static bool match(lk_onnx_fusion *f, const char *text, lk_onnx_value *value);

/* `text` is at the first of the node's inputs. Leaves the fusion as it was unless they match. */
// NOLINTNEXTLINE(misc-no-recursion)
static bool match_inputs(lk_onnx_fusion *f, const char *text, lk_onnx_node *node, bool swapped) {
    lk_onnx_fusion attempt = *f;
    for (int i = 0; i == 0 || text[-1] == ','; i++, text = end_of(text) + 1)
        if (!match(&attempt, text, lk_onnx_input(node, swapped ? !i : i)))
            return false;
    if (attempt.count == (int)LK_LENGTH(attempt.member))
        return false;
    attempt.member[attempt.count++] = node;
    *f = attempt;
    return true;
}

// NOLINTNEXTLINE(misc-no-recursion)
static bool match(lk_onnx_fusion *f, const char *text, lk_onnx_value *value) {
    if (!value)
        return false;
    if (isdigit(*text))
        return is_number(value, text);
    if (text[1] == '=')
        return match(f, text + 2, value) && bind(f, *text, value);
    if (!isalpha(text[1]))
        return bind(f, *text, value);
    size_t length = strcspn(text, "?(");
    bool optional = text[length] == '?';
    const char *inputs = text + length + optional + 1;
    lk_onnx_node *node = value->producer;
    if (node && node->live && !node->within && !node->fusion && node->output[0] == value &&
        strncmp(node->op->name, text, length) == 0 && !node->op->name[length] &&
        (!optional || value->users == 1)) {
        bool commutes = lk_onnx_is(node, "Add") || lk_onnx_is(node, "Mul");
        if (match_inputs(f, inputs, node, false) ||
            (commutes && match_inputs(f, inputs, node, true)))
            return true;
    }
    return optional && match(f, inputs, value);
}

static int uses_within(const lk_onnx_fusion *f, const lk_onnx_value *value) {
    int uses = 0;
    for (int m = 0; m < f->count; m++)
        for (int i = 0; i < f->member[m]->inputs; i++)
            uses += f->member[m]->input[i] == value;
    return uses;
}

/* Whether nothing else needs what lies inside, not even as one of the form's own inputs. */
static bool is_closed(const lk_onnx_fusion *f) {
    for (int m = 0; m < f->count - 1; m++)
        for (int i = 0; i < f->member[m]->outputs; i++) {
            const lk_onnx_value *value = f->member[m]->output[i];
            if (value && value->users != uses_within(f, value))
                return false;
            for (char l = 'a'; value && l <= 'z'; l++)
                if (f->named[l - 'a'] == value && !strstr(f->pattern->form, (char[]){l, '=', 0}))
                    return false;
        }
    return true;
}

static int by_place(const void *a, const void *b) {
    const lk_onnx_node *first = *(lk_onnx_node *const *)a, *second = *(lk_onnx_node *const *)b;
    return (first > second) - (first < second);
}

static lk_status find_fusion(lk_onnx_node *node) {
    lk_onnx_value *result = node->output[0];
    if (!result || !result->from_values || result->type == LK_ONNX_SEQUENCE ||
        !lk_dtype_is_float((lk_dtype)lk_onnx_dtype(result->type)))
        return LK_OK;
    for (const lk_onnx_pattern *p = lk_onnx_patterns; p->form; p++) {
        lk_onnx_fusion found = {.pattern = p};
        if (!match(&found, p->form, result))
            continue;
        qsort(found.member, (size_t)found.count, sizeof(lk_onnx_node *), by_place);
        if (!is_closed(&found))
            continue;
        if (!(node->fusion = lk_allocate(1, sizeof found)))
            return lk_error_status();
        *node->fusion = found;
        for (int m = 0; m < found.count - 1; m++)
            found.member[m]->within = node;
        break;
    }
    return LK_OK;
}

lk_tensor *lk_onnx_run_fusion(lk_onnx_call *call) {
    return call->node->fusion->pattern->function(call);
}

const char *lk_onnx_fusion_name(const lk_onnx_fusion *fusion) {
    return fusion->pattern->name;
}

/* Leaves the last user of every value as its follower. */
static void find_last_users(lk_onnx *graph) {
    LK_ONNX_EACH_NODE (node, graph) {
        lk_onnx_node *user = node->within ? node->within : node;
        for (int i = 0; i < node->inputs; i++)
            if (node->input[i] && (!node->input[i]->follower || node->input[i]->follower < user))
                node->input[i]->follower = user;
    }
}

/* A block ends where one activation alone goes on, as between a transformer's layers. About
 * sqrt(n) blocks of sqrt(n) nodes keep the fewest values at a time. */
static lk_status mark_blocks(lk_onnx *graph) {
    bool *is_learnt = lk_allocate(graph->values, sizeof *is_learnt);
    int *ending = lk_allocate(graph->nodes, sizeof *ending), alive = 0, length = 0, total = 0;
    LK_ONNX_EACH_NODE (node, graph)
        total += node->output[0] && node->output[0]->from_values;
    LK_ONNX_EACH_NODE (node, graph) {
        if (!is_learnt || !ending)
            break;
        bool learnt = false;
        for (int i = 0; i < node->inputs; i++)
            learnt |= node->input[i] && (node->input[i]->role == LK_ONNX_PARAMETER ||
                                         is_learnt[node->input[i] - graph->value]);
        int made = 0;
        for (int i = 0; i < node->outputs; i++) {
            const lk_onnx_value *value = node->output[i];
            if (!value || !value->from_values)
                continue;
            is_learnt[value - graph->value] = learnt;
            if (learnt && value->needs && value->follower && !node->within) {
                made++;
                ending[value->follower - graph->node]++;
            }
        }
        alive += made - ending[node - graph->node];
        length += node->output[0] && node->output[0]->from_values;
        node->ends_block = made == 1 && alive == 1 && (int64_t)length * length >= total;
        length = node->ends_block ? 0 : length;
    }
    lk_status status = is_learnt && ending ? LK_OK : lk_error_status();
    free(is_learnt);
    free(ending);
    return status;
}

static void keep_only_followers(lk_onnx *graph) {
    for (lk_onnx_value *v = graph->value; v < graph->value + graph->values; v++) {
        const lk_onnx_node *user = v->follower;
        if (user && v->users != (user->fusion ? uses_within(user->fusion, v) : 1))
            v->follower = NULL;
    }
}

static bool is_parameter(const lk_onnx_value *value, int ndim) {
    return value && value->role == LK_ONNX_PARAMETER && value->tensor &&
           value->type == LK_ONNX_FLOAT && value->tensor->shape.ndim == ndim;
}

lk_onnx_value *lk_onnx_transposed_parameter(const lk_onnx_node *node) {
    if (!lk_onnx_is(node, "Transpose") || !is_parameter(node->input[0], 2))
        return NULL;
    const lk_onnx_attribute *order = lk_onnx_find_attribute(node->source, "perm");
    bool swaps = !order || (order->integers && order->count == 2 && order->integers[0] == 1);
    return swaps ? node->input[0] : NULL;
}

static bool is_one(const lk_onnx_node *node, const char *attribute) {
    const lk_onnx_attribute *a = lk_onnx_find_attribute(node->source, attribute);
    return !a || (a->numbers && a->count == 1 && a->numbers[0] == 1);
}

/* The model must know its linear layers to give them adapters. */
static lk_status find_layer(lk_onnx *graph, lk_onnx_node *node) {
    bool is_gemm = lk_onnx_is(node, "Gemm");
    if (!is_gemm && !lk_onnx_is(node, "MatMul"))
        return LK_OK;
    lk_onnx_value *weight = lk_onnx_setting(node, "transB", 0)
                                ? node->input[1]
                                : lk_onnx_transposed_parameter(node->input[1]->producer);
    const lk_onnx_value *bias = lk_onnx_input(node, 2);
    if (!is_parameter(weight, 2) || node->within || node->fusion || !is_one(node, "alpha") ||
        !is_one(node, "beta") || (bias && !is_parameter(bias, 1)))
        return LK_OK;
    node->layer = lk_linear_layer_of(graph->model, weight->tensor, LK_NONE);
    return node->layer ? LK_OK : lk_error_status();
}

lk_status lk_onnx_fuse(lk_onnx *graph) {
    for (lk_onnx_node *node = graph->node + graph->nodes; node-- > graph->node;)
        LK_TRY(node->live && !node->within ? find_fusion(node) : LK_OK);
    find_last_users(graph);
    LK_TRY(mark_blocks(graph));
    keep_only_followers(graph);
    LK_ONNX_EACH_NODE (node, graph)
        LK_TRY(graph->trains ? find_layer(graph, node) : LK_OK);
    return LK_OK;
}
