#include "src/io/replace.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash + 1 - path) : 0;
}

lk_status lk_replacement_begin(lk_replacement *file, const char *path) {
    int folder = folder_length(path);
    if (snprintf(file->temporary, PATH_MAX, "%.*s.%s.%d.partial", folder, path, path + folder,
                 (int)getpid()) >= PATH_MAX)
        return lk_fail(LK_BAD_INPUT, "cannot write %.200s...: the path is too long", path);
    snprintf(file->path, PATH_MAX, "%s", path);
    struct stat existing;
    if (!path[folder] || (stat(path, &existing) == 0 && !S_ISREG(existing.st_mode)))
        return lk_fail(LK_BAD_INPUT, "cannot write '%s': it does not name a regular file", path);
    int descriptor = open(file->temporary, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return lk_fail(errno == ENOSPC || errno == EDQUOT ? LK_FAILED : LK_BAD_INPUT,
                       "cannot write %s: %s", path, strerror(errno));
    close(descriptor);
    return LK_OK;
}

static int sync_path(const char *path) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return -1;
    int result = fsync(descriptor), error = errno;
    close(descriptor);
    errno = error;
    return result;
}

lk_status lk_replacement_end(lk_replacement *file, lk_status status) {
    if (status == LK_OK && (sync_path(file->temporary) || rename(file->temporary, file->path)))
        status = lk_fail(LK_FAILED, "cannot write %s: %s", file->path, strerror(errno));
    if (status != LK_OK) {
        unlink(file->temporary);
        return status;
    }
    char folder[PATH_MAX + 1];
    snprintf(folder, sizeof folder, "%.*s.", folder_length(file->path), file->path);
    sync_path(folder); /* not every file system can sync a folder */
    return LK_OK;
}
