/* Tensors and graphs as text. Values are read as long double, which holds every dtype. */
#include "lockstep/print.h"
#include "lockstep/inspect.h"
#include "src/core/c_locale.h"
#include "src/graph/walk.h"

#include <errno.h>
#include <math.h>
#include <string.h>

enum { MOST_ELEMENTS = 1000, ENDS_SHOWN = 3, LONGEST_NAME = 200 };

typedef enum { PLAIN, GRAPHVIZ } style;

/* A name stays on its line, cannot steer a terminal, and is no markup to Graphviz. */
static void print_name(FILE *file, const char *name, style how) {
    const unsigned char *next = (const unsigned char *)name;
    for (int length = 0; *next; next++, length++) {
        bool within_character = (*next & 0xc0) == 0x80;
        if (length >= LONGEST_NAME + (within_character ? 3 : 0)) {
            fputs("...", file);
            return;
        }
        if (*next < ' ' || *next == 0x7f)
            fprintf(file, "%sx%02x", how == GRAPHVIZ ? "\\\\" : "\\", *next);
        else if (*next == '"' || *next == '\\')
            fprintf(file, "\\%c", *next);
        else if (*next == '&' && how == GRAPHVIZ)
            fputs("&amp;", file);
        else
            fputc(*next, file);
    }
}

static void print_type(FILE *file, const lk_tensor *tensor) {
    fprintf(file, "%s %s on %s", lk_dtype_name(tensor->dtype), lk_shape_text(tensor->shape).text,
            tensor->device->name);
}

static void print_origin(FILE *file, const lk_tensor *tensor, style how) {
    if (tensor->node)
        print_name(file, lk_op_name(tensor), how);
    else
        fputs(tensor->requires_grad ? "variable" : "constant", file);
}

static void print_quoted_name(FILE *file, const lk_tensor *tensor) {
    if (!*lk_name_of(tensor))
        return;
    fputc('"', file);
    print_name(file, tensor->name, PLAIN);
    fputs("\" ", file);
}

static void print_heading(FILE *file, const lk_tensor *tensor) {
    print_quoted_name(file, tensor);
    print_type(file, tensor);
    fputs(tensor->node ? ", from " : ", ", file);
    print_origin(file, tensor, PLAIN);
}

static void print_number(FILE *file, long double value, lk_dtype dtype) {
    if (isnan(value))
        fputs("nan", file);
    else if (!lk_dtype_is_float(dtype))
        fprintf(file, "%.0Lf", value);
    else
        fprintf(file, "%.*Lg", lk_dtype_size(dtype) > 4 ? 12 : 6, value);
}

static lk_status finish(const char *call, FILE *file) {
    if (fflush(file) != 0 || ferror(file))
        return lk_fail(LK_FAILED, "%s: cannot write: %s", call, strerror(errno));
    return LK_OK;
}

/* The part of `tensor` at `offset` that has the axes from `axis` on. */
static lk_status print_values(FILE *file, lk_tensor *tensor, int axis, int64_t offset) {
    int axes_left = tensor->shape.ndim - axis;
    if (axes_left == 0) {
        long double value;
        lk_tensor *element = lk_strided(tensor, LK_SCALAR, NULL, offset);
        lk_status status = lk_read(element, LK_LONG_DOUBLE, &value);
        lk_free(element);
        if (status == LK_OK)
            print_number(file, value, tensor->dtype);
        return status;
    }
    int64_t size = tensor->shape.size[axis];
    bool shortened = lk_count(tensor) > MOST_ELEMENTS && size > 2 * ENDS_SHOWN;
    fputc('[', file);
    for (int64_t i = 0; i < size; i++) {
        if (i > 0 && axes_left == 1)
            fputs(", ", file);
        else if (i > 0)
            fprintf(file, ",\n%s%*s", axes_left > 2 ? "\n" : "", axis + 1, "");
        if (shortened && i == ENDS_SHOWN) {
            fputs("...", file);
            i = size - ENDS_SHOWN - 1;
        } else {
            LK_TRY(print_values(file, tensor, axis + 1, offset + i * tensor->stride[axis]));
        }
    }
    fputc(']', file);
    return LK_OK;
}

static lk_status check_printable(FILE *file, lk_tensor *tensor) {
    size_t offset;
    if (!file)
        return lk_null_argument();
    return lk_buffer(tensor, &offset) ? LK_OK : lk_error_status();
}

lk_status lk_print(FILE *file, lk_tensor *tensor) {
    LK_TRY(check_printable(file, tensor));
    LK_C_LOCALE;
    print_heading(file, tensor);
    fputs(lk_count(tensor) ? "\n" : "\n[]", file);
    LK_TRY(lk_count(tensor) ? print_values(file, tensor, 0, 0) : LK_OK);
    fputc('\n', file);
    return finish("lk_print", file);
}

typedef struct {
    long double least, greatest, total; /* of the finite values */
    int64_t finite;
} summary;

static lk_status summarise(lk_tensor *tensor, summary *s) {
    enum { BLOCK = 1024 };
    long double values[BLOCK];
    lk_tensor *host = lk_to_device(lk_alias(tensor), lk_cpu());
    LK_TRY(lk_check_values(host));
    for (int64_t first = 0; first < lk_count(host); first += BLOCK) {
        int64_t count = lk_min64(BLOCK, lk_count(host) - first);
        lk_tensor *part = lk_strided(host, LK_SHAPE(count), NULL, first);
        LK_TRY(lk_read(part, LK_LONG_DOUBLE, values));
        lk_free(part);
        for (int64_t i = 0; i < count; i++) {
            if (!isfinite(values[i]))
                continue;
            s->least = fminl(s->least, values[i]);
            s->greatest = fmaxl(s->greatest, values[i]);
            s->total += values[i];
            s->finite++;
        }
    }
    return LK_OK;
}

lk_status lk_print_summary(FILE *file, lk_tensor *tensor) {
    LK_TRY(check_printable(file, tensor));
    summary s = {.least = INFINITY, .greatest = -INFINITY};
    lk_scope scope;
    lk_scope_open(&scope);
    lk_status status = summarise(tensor, &s);
    lk_scope_close(&scope, NULL);
    LK_TRY(status);
    LK_C_LOCALE;
    print_heading(file, tensor);
    if (s.finite > 0) {
        fputs(", min ", file);
        print_number(file, s.least, tensor->dtype);
        fprintf(file, ", mean %Lg, max ", s.total / (long double)s.finite);
        print_number(file, s.greatest, tensor->dtype);
    }
    if (s.finite < lk_count(tensor))
        fprintf(file, ", %lld not finite", (long long)(lk_count(tensor) - s.finite));
    fputc('\n', file);
    return finish("lk_print_summary", file);
}

/* Tensors are numbered as they are printed, in the walk's scratch field. */
static int number_of(const lk_tensor *tensor) {
    return tensor->users_left;
}

static void print_line(FILE *file, const lk_tensor *tensor) {
    fprintf(file, "t%d = ", number_of(tensor));
    print_origin(file, tensor, PLAIN);
    for (int i = 0; i < lk_input_count(tensor); i++) {
        fputs(i == 0 ? "(" : ", ", file);
        if (lk_input(tensor, i) == LK_NONE)
            fputs("none", file);
        else
            fprintf(file, "t%d", number_of(lk_input(tensor, i)));
    }
    fputs(tensor->node ? "): " : ": ", file);
    print_quoted_name(file, tensor);
    print_type(file, tensor);
    fputc('\n', file);
}

static void print_vertex(FILE *file, const lk_tensor *tensor) {
    fprintf(file, "    t%d [shape=%s, label=\"", number_of(tensor),
            tensor->node ? "ellipse" : "box");
    print_name(file, lk_name_of(tensor), GRAPHVIZ);
    fputs(*lk_name_of(tensor) ? "\\n" : "", file);
    print_origin(file, tensor, GRAPHVIZ);
    fputs("\\n", file);
    print_type(file, tensor);
    fputs("\"];\n", file);
    for (int i = 0; i < lk_input_count(tensor); i++)
        if (lk_input(tensor, i) != LK_NONE)
            fprintf(file, "    t%d -> t%d;\n", number_of(lk_input(tensor, i)), number_of(tensor));
}

static lk_status print_graph(const char *call, FILE *file, lk_tensor *output, style how) {
    if (!file)
        return lk_null_argument();
    lk_walk walk = {0};
    lk_status status = lk_walk_graph(&walk, output, false);
    if (status == LK_OK) {
        fputs(how == GRAPHVIZ ? "digraph {\n" : "", file);
        for (size_t i = 0; i < walk.count; i++) {
            walk.tensor[i]->users_left = (int)i;
            (how == GRAPHVIZ ? print_vertex : print_line)(file, walk.tensor[i]);
        }
        fputs(how == GRAPHVIZ ? "}\n" : "", file);
        status = finish(call, file);
    }
    lk_walk_free(&walk);
    return status;
}

lk_status lk_print_graph(FILE *file, lk_tensor *output) {
    return print_graph(__func__, file, output, PLAIN);
}

lk_status lk_print_graphviz(FILE *file, lk_tensor *output) {
    return print_graph(__func__, file, output, GRAPHVIZ);
}
