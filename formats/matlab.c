/* MATLAB files before v7.3. As in those of v7.3, a variable's axes appear in reverse order. */
#include "formats/format.h"

#include <endian.h>
#include <matio.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

/* matio reports damage to a log, and may go on with zeros. */
static char complaint[256];

static void note_complaint(int level, const char *message) {
    if (level <= MATIO_LOG_LEVEL_WARNING && !complaint[0])
        snprintf(complaint, sizeof complaint, "%s", message);
}

static lk_fault damage(void) {
    return lk_faultf("it is truncated or damaged%s%s", complaint[0] ? ": " : "", complaint);
}

static const char *describe(const matvar_t *variable, lk_format_variable *out) {
    static const lk_dtype dtypes[] = {LK_F64, LK_F32, LK_I8,  LK_U8,  LK_I16,
                                      LK_U16, LK_I32, LK_U32, LK_I64, LK_U64};
    enum matio_classes kind = variable->class_type;
    if (kind < MAT_C_DOUBLE || kind > MAT_C_UINT64)
        return kind == MAT_C_CHAR     ? "MATLAB strings"
               : kind == MAT_C_CELL   ? "a cell array"
               : kind == MAT_C_SPARSE ? "a sparse matrix"
               : kind == MAT_C_STRUCT ? "a struct"
                                      : "a MATLAB object";
    if (variable->isComplex || variable->rank > LK_MAX_AXES)
        return variable->isComplex ? "complex values" : "too many axes";
    out->dtype = dtypes[kind - MAT_C_DOUBLE];
    out->shape.ndim = variable->rank;
    for (int axis = 0; axis < variable->rank; axis++)
        out->shape.size[axis] = (int64_t)variable->dims[variable->rank - 1 - axis];
    return NULL;
}

/* The fields of a single struct are like datasets in a group, as in v7.3. */
static void announce(lk_format_host *host, matvar_t *variable, const char *name) {
    bool is_group = variable->class_type == MAT_C_STRUCT && variable->rank == 2 &&
                    variable->dims[0] * variable->dims[1] == 1;
    char *const *fields = is_group ? Mat_VarGetStructFieldnames(variable) : NULL;
    for (size_t i = 0; fields && i < Mat_VarGetNumberOfFields(variable); i++) {
        char path[256];
        matvar_t *field = Mat_VarGetStructFieldByIndex(variable, i, 0);
        if (field && snprintf(path, sizeof path, "%s/%s", name, fields[i]) < (int)sizeof path)
            announce(host, field, path);
    }
    if (is_group)
        return;
    lk_format_variable out = {name, .only_whole = true};
    out.contents = describe(variable, &out);
    host->variable(host, &out);
    host->text(host, "MATLAB_class", "v5");
}

/* matio reads zeros past the end of a file. Each variable begins with its type and its length. */
static bool ends_early(const char *path) {
    enum { HEADER = 128 };
    FILE *file = fopen(path, "rbe");
    struct stat facts;
    char header[HEADER];
    uint32_t tag[2];
    off_t end = HEADER;
    bool readable = file && fstat(fileno(file), &facts) == 0 && fread(header, HEADER, 1, file) == 1;
    while (readable && fseeko(file, end, SEEK_SET) == 0 && fread(tag, sizeof tag, 1, file) == 1)
        end += (off_t)sizeof tag + (header[HEADER - 1] == 'I' ? be32toh(tag[1]) : le32toh(tag[1]));
    if (file)
        fclose(file);
    return !readable || end > facts.st_size;
}

static lk_fault open_file(const char *path, lk_format_host *host, void **file) {
    Mat_LogInitFunc("lockstep", (void *)note_complaint); /* older versions have no const there */
    complaint[0] = '\0';
    if (ends_early(path) || !(*file = Mat_Open(path, MAT_ACC_RDONLY)))
        return damage();
    for (matvar_t *variable; (variable = Mat_VarReadNextInfo(*file)); Mat_VarFree(variable))
        if (variable->name && variable->name[0])
            announce(host, variable, variable->name);
    return NULL;
}

static lk_fault read_whole(void *file, const char *name, const size_t *start, const size_t *size,
                           void *values) {
    (void)start;
    char path[256], *rest = NULL;
    snprintf(path, sizeof path, "%s", name);
    complaint[0] = '\0';
    matvar_t *top = Mat_VarRead(file, strtok_r(path, "/", &rest)), *variable = top;
    for (const char *field; variable && (field = strtok_r(NULL, "/", &rest));)
        variable = Mat_VarGetStructFieldByName(variable, field, 0);
    size_t bytes = variable ? Mat_SizeOfClass(variable->class_type) : 0;
    for (int axis = 0; variable && axis < variable->rank && axis < LK_MAX_AXES; axis++)
        bytes *= size[axis];
    bool whole = variable && variable->data && variable->nbytes == bytes && !complaint[0];
    if (whole)
        memcpy(values, variable->data, bytes);
    Mat_VarFree(top);
    return whole ? NULL : damage();
}

static void close_file(void *file) {
    if (file)
        Mat_Close(file);
}

LK_EXPORT const lk_format lk_format_table = {open_file, read_whole, close_file};
