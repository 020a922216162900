#include "tools/lockstep/input.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static lk_status unreadable(const char *path, const char *cause) {
    return lk_fail(LK_BAD_INPUT, "cannot read %s: %s", path, cause);
}

typedef struct stand_in {
    struct stand_in *next;
    char *path, *place;
    FILE *file;
} stand_in;

static stand_in *stand_ins;

FILE *input_stand_in(const char *path, const char *neighbour) {
    const char *temporary = getenv("TMPDIR");
    char *copy = command_format("%s", neighbour ? neighbour : "");
    const char *folder = neighbour ? dirname(copy) : temporary && *temporary ? temporary : "/tmp";
    char *name = command_format("%s/.lockstep-XXXXXX", folder);
    int descriptor = mkostemp(name, O_CLOEXEC);
    FILE *file = descriptor >= 0 && unlink(name) == 0 ? fdopen(descriptor, "w") : NULL;
    if (!file)
        lk_fail(LK_FAILED, "cannot unpack %s into %s: %s", path, folder, strerror(errno));
    free(name);
    free(copy);
    if (!file)
        return NULL;
    stand_in *added = command_allocate(1, sizeof *added);
    *added = (stand_in){stand_ins, command_format("%s", path),
                        command_format("/proc/self/fd/%d", descriptor), file};
    stand_ins = added;
    return file;
}

static const char *place_of(const char *path) {
    for (const stand_in *each = stand_ins; each; each = each->next)
        if (strcmp(each->path, path) == 0)
            return each->place;
    return path;
}

bool input_has_stand_in(const char *path) {
    return place_of(path) != path;
}

lk_status input_open(input_file *file, const char *path) {
    *file = (input_file){.path = path};
    struct stat about;
    if (stat(place_of(path), &about) != 0)
        return unreadable(path, strerror(errno));
    if (!S_ISREG(about.st_mode))
        return unreadable(path, S_ISDIR(about.st_mode)
                                    ? "it is a folder"
                                    : "it is a pipe or a device; save the data in a file first");
    file->descriptor = open(place_of(path), O_RDONLY | O_CLOEXEC);
    if (file->descriptor < 0)
        return unreadable(path, strerror(errno));
    file->stream = gzdopen(file->descriptor, "rb");
    if (!file->stream) {
        close(file->descriptor);
        return lk_fail(LK_OUT_OF_MEMORY, "out of memory");
    }
    gzbuffer(file->stream, 1 << 16);
    return LK_OK;
}

lk_status input_read(input_file *file, void *bytes, size_t capacity, size_t *length) {
    *length = gzfread(bytes, 1, capacity, file->stream);
    file->position = gzoffset(file->stream);
    int code;
    gzerror(file->stream, &code);
    if (code == Z_OK)
        return LK_OK;
    return unreadable(file->path, code == Z_ERRNO       ? strerror(errno)
                                  : code == Z_BUF_ERROR ? "the gzip data is truncated"
                                                        : "the gzip data is damaged");
}

void input_close(input_file *file) {
    if (file->stream)
        gzclose(file->stream);
    file->stream = NULL;
}

lk_status input_peek(const char *path, void *bytes, size_t capacity, size_t *length) {
    input_file file;
    LK_TRY(input_open(&file, path));
    lk_status status = input_read(&file, bytes, capacity, length);
    input_close(&file);
    return status;
}

int64_t input_size(const char *path) {
    struct stat about;
    return stat(place_of(path), &about) == 0 ? about.st_size : 0;
}

bool path_is_folder(const char *path) {
    struct stat about;
    return stat(path, &about) == 0 && S_ISDIR(about.st_mode);
}

const char *path_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool path_has_extension(const char *path, const char *extensions) {
    size_t end = strlen(path);
    if (end > 3 && strcasecmp(path + end - 3, ".gz") == 0)
        end -= 3;
    for (const char *next = extensions; *next; next += strspn(next, " ")) {
        size_t length = strcspn(next, " ");
        if (end > length && path[end - length - 1] == '.' &&
            strncasecmp(path + end - length, next, length) == 0)
            return true;
        next += length;
    }
    return false;
}

bool path_has_word(const char *path, const char *words) {
    const char *name = path_name(path);
    for (const char *next = words; *next; next += strspn(next, " ")) {
        size_t length = strcspn(next, " ");
        for (const char *at = name; *at; at++)
            if ((at == name || !isalpha((unsigned char)at[-1])) &&
                strncasecmp(at, next, length) == 0 && !isalpha((unsigned char)at[length]))
                return true;
        next += length;
    }
    return false;
}

void path_list_add(path_list *list, char *path) {
    if (list->count == list->capacity) {
        list->capacity = 2 * list->capacity + 16;
        list->items = command_resize(list->items, list->capacity, sizeof *list->items);
    }
    list->items[list->count++] = path;
}

static int by_name(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

lk_status path_list_add_folder(path_list *list, const char *folder) {
    DIR *entries = opendir(folder);
    if (!entries)
        return unreadable(folder, strerror(errno));
    const char *slash = *path_name(folder) ? "/" : "";
    size_t first = list->count;
    for (const struct dirent *entry; (entry = readdir(entries));)
        if (entry->d_name[0] != '.' && strcmp(entry->d_name, "__MACOSX") != 0)
            path_list_add(list, command_format("%s%s%s", folder, slash, entry->d_name));
    closedir(entries);
    if (list->count > first)
        qsort(list->items + first, list->count - first, sizeof *list->items, by_name);
    return LK_OK;
}

void path_list_add_matches(path_list *list, const char *patterns) {
    if (access(patterns, F_OK) == 0 || !patterns[strspn(patterns, ",")]) {
        path_list_add(list, command_format("%s", patterns));
        return;
    }
    char *items = command_format("%s", patterns), *rest = NULL;
    for (char *item = strtok_r(items, ",", &rest); item; item = strtok_r(NULL, ",", &rest)) {
        glob_t found = {0};
        glob(item, GLOB_NOCHECK, NULL, &found);
        for (size_t i = 0; i < found.gl_pathc; i++)
            path_list_add(list, command_format("%s", found.gl_pathv[i]));
        globfree(&found);
    }
    free(items);
}

void path_list_free(path_list *list) {
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i]);
    free(list->items);
    *list = (path_list){0};
}
