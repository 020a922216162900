/* Reads the formulas that graph.h describes. They are all the library's own, never a file's. */
#include "src/core/c_locale.h"
#include "src/export/graph.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    lk_onnx_graph *g;
    const char *at;
} reader;

typedef struct {
    char text[40];
} word;

static json_t *fault(reader *r) {
    if (r->g->status == LK_OK)
        r->g->status = lk_fail(LK_UNSUPPORTED, "its formula has no ONNX form at '%.40s'", r->at);
    return NULL;
}

static bool accept(reader *r, const char *token) {
    r->at += strspn(r->at, " ");
    bool found = r->g->status == LK_OK && strncmp(r->at, token, strlen(token)) == 0;
    r->at += found ? strlen(token) : 0;
    return found;
}

static void expect(reader *r, const char *token) {
    if (!accept(r, token))
        fault(r);
}

static word read_word(reader *r) {
    word w = {""};
    r->at += strspn(r->at, " ");
    for (size_t i = 0; i + 1 < sizeof w.text && (isalnum(*r->at) || *r->at == '_'); i++)
        w.text[i] = *r->at++;
    return w;
}

/* NAME= if that comes next, and otherwise an empty word. */
static word read_label(reader *r) {
    reader ahead = *r;
    word name = read_word(&ahead);
    if (!name.text[0] || accept(&ahead, "==") || !accept(&ahead, "="))
        return (word){""};
    *r = ahead;
    return name;
}

static json_t *unary(reader *r, const char *op, json_t *x) {
    return lk_onnx_node(r->g, op, json_pack("[O]", x), json_object());
}

static json_t *binary(reader *r, const char *op, json_t *x, json_t *y) {
    return json_is_null(y) ? x : lk_onnx_node(r->g, op, json_pack("[OO]", x, y), json_object());
}

static json_t *expression(reader *r);

/* Functions of C that ONNX has under another name, or not at all. */
static json_t *call(reader *r, word name, json_t *inputs, json_t *attributes) {
    json_t *x = json_array_get(inputs, 0), *y = json_array_get(inputs, 1);
    json_t *one = lk_onnx_keep(r->g, json_real(1));
    if (strcmp(name.text, "expm1") == 0)
        return binary(r, "Sub", unary(r, "Exp", x), one);
    if (strcmp(name.text, "log1p") == 0)
        return unary(r, "Log", binary(r, "Add", x, one));
    if (strcmp(name.text, "hypot") == 0)
        return unary(r, "Sqrt", binary(r, "Add", binary(r, "Mul", x, x), binary(r, "Mul", y, y)));
    name.text[0] = (char)toupper(name.text[0]);
    const char *op = !strcmp(name.text, "Fabs")   ? "Abs"
                     : !strcmp(name.text, "Rint") ? "Round"
                                                  : name.text;
    return lk_onnx_node(r->g, op, json_incref(inputs), json_incref(attributes));
}

static json_t *read_call(reader *r, word name) {
    json_auto_t *inputs = json_array(), *attributes = json_object();
    do {
        word label = read_label(r);
        json_t *value = expression(r);
        if (label.text[0] ? json_object_set(attributes, label.text, value)
                          : json_array_append(inputs, value))
            fault(r);
    } while (accept(r, ","));
    expect(r, ")");
    return call(r, name, inputs, attributes);
}

static json_t *as_integer(json_t *number) {
    return json_is_real(number) ? json_integer((json_int_t)json_real_value(number))
                                : json_incref(number);
}

static json_t *read_list(reader *r) {
    json_t *list = lk_onnx_keep(r->g, json_array());
    do {
        json_array_append_new(list, as_integer(expression(r)));
    } while (accept(r, ","));
    expect(r, "]");
    return list;
}

static json_t *operand(reader *r) {
    accept(r, "(real)");
    if (accept(r, "-")) {
        json_t *x = operand(r);
        return json_is_real(x) ? lk_onnx_keep(r->g, json_real(-json_real_value(x)))
                               : unary(r, "Neg", x);
    }
    if (accept(r, "#"))
        return lk_onnx_keep(r->g, as_integer(operand(r)));
    if (accept(r, "["))
        return read_list(r);
    bool quoted = accept(r, "'");
    if (quoted || accept(r, "(")) {
        json_t *inner = quoted ? lk_onnx_keep(r->g, json_string(read_word(r).text)) : expression(r);
        expect(r, quoted ? "'" : ")");
        return inner;
    }
    if (isdigit(*r->at))
        return lk_onnx_keep(r->g, json_real(strtod(r->at, (char **)&r->at)));
    word name = read_word(r);
    if (accept(r, "("))
        return read_call(r, name);
    json_t *value = json_object_get(r->g->variables, name.text);
    return value ? value : fault(r);
}

static json_t *operation(reader *r, int least_precedence) {
    static const struct {
        const char *token, *op;
        int precedence;
    } operators[] = {{"||", "Or", 1},    {"&&", "And", 2},         {"==", "Equal", 3},
                     {"!=", "Equal", 3}, {"<=", "LessOrEqual", 4}, {">=", "GreaterOrEqual", 4},
                     {"<", "Less", 4},   {">", "Greater", 4},      {"+", "Add", 5},
                     {"-", "Sub", 5},    {"*", "Mul", 6},          {"/", "Div", 6}};
    json_t *left = operand(r);
    for (size_t i = 0; i < LK_LENGTH(operators);) {
        if (operators[i].precedence < least_precedence || !accept(r, operators[i].token)) {
            i++;
            continue;
        }
        left = binary(r, operators[i].op, left, operation(r, operators[i].precedence + 1));
        left = operators[i].token[0] == '!' ? unary(r, "Not", left) : left;
        i = 0;
    }
    return left;
}

static json_t *expression(reader *r) {
    json_t *condition = operation(r, 0);
    if (!accept(r, "?"))
        return condition;
    json_t *yes = expression(r);
    expect(r, ":");
    json_t *no = expression(r);
    return lk_onnx_node(r->g, "Where", json_pack("[OOO]", condition, yes, no), json_object());
}

json_t *lk_onnx_formula(lk_onnx_graph *graph, const char *format, ...) {
    LK_C_LOCALE;
    va_list arguments;
    va_start(arguments, format);
    reader r = {graph, json_string_value(lk_onnx_keep(graph, json_vsprintf(format, arguments)))};
    va_end(arguments);
    if (!r.at)
        return NULL;
    json_t *value;
    do {
        word variable = read_label(&r);
        value = expression(&r);
        if (variable.text[0])
            lk_onnx_set(graph, variable.text, json_incref(value));
    } while (accept(&r, ";"));
    return *r.at ? fault(&r) : value;
}
