#include "src/data/files.h"

#include "src/io/plain_file.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static lk_status add_file(lk_data_files *files, const char *path) {
    if (files->count == LK_MAX_DATA_FILES)
        return lk_fail(LK_BAD_INPUT, "the data has more than the limit of %d files",
                       LK_MAX_DATA_FILES);
    LK_TRY(lk_reserve(&files->file, &files->capacity, files->count + 1, sizeof *files->file));
    lk_data_file *file = &files->file[files->count];
    if (stat(path, &file->facts) != 0)
        return lk_fail(LK_BAD_INPUT, "cannot read %s: %s", path, strerror(errno));
    if (!S_ISREG(file->facts.st_mode))
        return lk_fail(LK_BAD_INPUT, "cannot read %s: it is not a regular file", path);
    if (!(file->path = strdup(path)))
        return lk_fail(LK_OUT_OF_MEMORY, "out of host memory");
    files->count++;
    return LK_OK;
}

static bool is_data_name(const char *name) {
    static const char *const endings[] = {".h5",  ".hdf5", ".hdf", ".he5", ".nc",
                                          ".nc4", ".cdf",  ".mat", ".npz"};
    for (size_t i = 0; name[0] != '.' && i < LK_LENGTH(endings); i++)
        if (lk_ends_with(name, endings[i]))
            return true;
    return false;
}

static lk_status add_folder(lk_data_files *files, const char *folder) {
    DIR *listing = opendir(folder);
    if (!listing)
        return lk_fail(LK_BAD_INPUT, "cannot read %s: %s", folder, strerror(errno));
    size_t before = files->count;
    const char *slash = folder[strlen(folder) - 1] == '/' ? "" : "/";
    lk_status status = LK_OK;
    for (struct dirent *entry; status == LK_OK && (entry = readdir(listing));) {
        char path[PATH_MAX + NAME_MAX + 2];
        snprintf(path, sizeof path, "%s%s%s", folder, slash, entry->d_name);
        if (is_data_name(entry->d_name))
            status = add_file(files, path);
    }
    closedir(listing);
    if (status == LK_OK && files->count == before)
        return lk_fail(LK_BAD_INPUT, "the folder %s holds no .h5, .hdf5, .nc, .mat or .npz file",
                       folder);
    return status;
}

char *lk_split_folder(const char *folder, const char *name) {
    char *path = NULL;
    struct stat facts;
    if (asprintf(&path, "%s/%s", folder, name) < 0)
        return NULL;
    lk_data_files own = {0};
    bool found = stat(path, &facts) == 0 && S_ISDIR(facts.st_mode) && folder[0] &&
                 add_folder(&own, folder) != LK_OK && own.count == 0;
    lk_data_files_free(&own);
    if (found) {
        lk_error_clear();
        return path;
    }
    free(path);
    return NULL;
}

static lk_status add_matches(lk_data_files *files, const char *pattern) {
    glob_t matches;
    lk_status status = LK_OK;
    if (glob(pattern, GLOB_NOSORT | GLOB_TILDE, NULL, &matches) != 0)
        status = lk_fail(LK_BAD_INPUT, "no file matches %s", pattern);
    for (size_t i = 0; status == LK_OK && i < matches.gl_pathc; i++)
        status = add_file(files, matches.gl_pathv[i]);
    globfree(&matches);
    return status;
}

static int by_name(const void *a, const void *b) {
    return strverscmp(((const lk_data_file *)a)->path, ((const lk_data_file *)b)->path);
}

static lk_status add_item(lk_data_files *files, const char *item) {
    struct stat facts;
    bool exists = stat(item, &facts) == 0;
    size_t before = files->count;
    LK_TRY(exists && S_ISDIR(facts.st_mode)  ? add_folder(files, item)
           : !exists && strpbrk(item, "*?[") ? add_matches(files, item)
                                             : add_file(files, item));
    qsort(files->file + before, files->count - before, sizeof *files->file, by_name);
    return LK_OK;
}

static int by_inode(const void *a, const void *b) {
    const struct stat *left = &(*(const lk_data_file *const *)a)->facts;
    const struct stat *right = &(*(const lk_data_file *const *)b)->facts;
    if (left->st_dev != right->st_dev)
        return left->st_dev < right->st_dev ? -1 : 1;
    return (left->st_ino > right->st_ino) - (left->st_ino < right->st_ino);
}

/* A file listed twice could be in both the training and the test rows. */
static lk_status refuse_repeats(const lk_data_files *files) {
    const lk_data_file **sorted = lk_allocate(files->count, sizeof *sorted);
    if (!sorted)
        return lk_error_status();
    for (size_t i = 0; i < files->count; i++)
        sorted[i] = &files->file[i];
    qsort(sorted, files->count, sizeof *sorted, by_inode);
    lk_status status = LK_OK;
    for (size_t i = 1; status == LK_OK && i < files->count; i++)
        if (by_inode(&sorted[i - 1], &sorted[i]) == 0)
            status = lk_fail(LK_BAD_INPUT, "the data names one file twice, as %s and as %s",
                             sorted[i - 1]->path, sorted[i]->path);
    free(sorted);
    return status;
}

lk_status lk_data_files_list(lk_data_files *files, const char *path) {
    struct stat facts;
    const char *separators = stat(path, &facts) == 0 ? "" : ",";
    char *items = strdup(path), *rest = NULL;
    if (!items)
        return lk_fail(LK_OUT_OF_MEMORY, "out of host memory");
    lk_status status = LK_OK;
    for (char *item = strtok_r(items, separators, &rest); item && status == LK_OK;
         item = strtok_r(NULL, separators, &rest))
        status = add_item(files, item);
    free(items);
    if (status == LK_OK && files->count == 0)
        return lk_fail(LK_BAD_INPUT, "the path of the data, '%s', names no file", path);
    return status == LK_OK ? refuse_repeats(files) : status;
}

static bool same_file(const char *path, const char *other) {
    struct stat a, b;
    return stat(path, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

static bool item_would_list(char *item, const char *folder, const char *name) {
    if (access(item, F_OK) == 0)
        return same_file(item, folder) && is_data_name(name);
    char *slash = strrchr(item, '/');
    if (fnmatch(slash ? slash + 1 : item, name, 0) != 0)
        return false;
    if (!slash)
        return same_file(".", folder);
    slash[1] = '\0';
    glob_t folders;
    bool found = false;
    if (glob(item, GLOB_NOSORT | GLOB_TILDE, NULL, &folders) == 0)
        for (size_t i = 0; i < folders.gl_pathc; i++)
            found |= same_file(folders.gl_pathv[i], folder);
    globfree(&folders);
    return found;
}

bool lk_data_files_would_list(const char *path, const char *folder, const char *name) {
    const char *separators = access(path, F_OK) == 0 ? "" : ",";
    char *items = strdup(path), *rest = NULL;
    bool found = false;
    for (char *item = items ? strtok_r(items, separators, &rest) : NULL; item && !found;
         item = strtok_r(NULL, separators, &rest))
        found = item_would_list(item, folder, name);
    free(items);
    return found;
}

void lk_data_files_free(lk_data_files *files) {
    for (size_t i = 0; i < files->count; i++)
        free(files->file[i].path);
    free(files->file);
}

lk_status lk_data_file_check(const lk_data_file *file) {
    struct stat now;
    if (stat(file->path, &now) != 0)
        return lk_fail(LK_FAILED, "cannot read %s: %s", file->path, strerror(errno));
    if (now.st_size != file->facts.st_size || now.st_mtim.tv_sec != file->facts.st_mtim.tv_sec ||
        now.st_mtim.tv_nsec != file->facts.st_mtim.tv_nsec)
        return lk_fail(LK_FAILED, "%s changed while it was being read", file->path);
    return LK_OK;
}
