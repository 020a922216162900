#include "src/train/folder.h"

#include "src/core/error.h"
#include "src/io/checkpoint_file.h"
#include "src/train/console.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LONGEST_NAME = 128 };

static bool is_open_file(int descriptor, int folder, const char *path) {
    struct stat open, named;
    return fstat(descriptor, &open) == 0 && fstatat(folder, path, &named, 0) == 0 &&
           open.st_dev == named.st_dev && open.st_ino == named.st_ino;
}

/* A folder that has been removed has only its name in /proc, where nothing can be made. */
static lk_path present_path(const lk_folder *folder) {
    lk_path path, moved = {""};
    snprintf(path.text, sizeof path.text, "%s", folder->path);
    if (is_open_file(folder->descriptor, AT_FDCWD, path.text))
        return path;
    snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", folder->descriptor);
    bool has_name = readlink(path.text, moved.text, sizeof moved.text - 1) > 0 &&
                    is_open_file(folder->descriptor, AT_FDCWD, moved.text);
    return has_name ? moved : path;
}

lk_status lk_folder_confirm(const lk_folder *folder) {
    static bool warned;
    if (!is_open_file(folder->lock, folder->descriptor, ".lock"))
        return lk_fail(LK_FAILED,
                       "the folder %s, or its .lock, was removed during the run. Another job may "
                       "have that name now, so this one writes nothing more",
                       folder->path);
    lk_path now = present_path(folder);
    if (strcmp(now.text, folder->path) != 0)
        lk_warn_once(&warned, "the run's folder %s is now %s; the run goes on there", folder->path,
                     now.text);
    return LK_OK;
}

lk_path lk_folder_file(const lk_folder *folder, const char *name) {
    return lk_path_in(present_path(folder).text, name);
}

lk_text lk_checkpoint_name(int64_t step) {
    lk_text name;
    snprintf(name.text, sizeof name.text, "checkpoint-%" PRId64 ".h5", step);
    return name;
}

lk_path lk_folder_checkpoint(const lk_folder *folder, int64_t step) {
    return lk_folder_file(folder, lk_checkpoint_name(step).text);
}

static lk_status fail_on(const char *action, const char *path) {
    bool systems_fault = errno == ENOSPC || errno == EDQUOT || errno == EIO;
    return lk_fail(systems_fault ? LK_FAILED : LK_BAD_INPUT, "cannot %s %s: %s", action, path,
                   strerror(errno));
}

static lk_status make_folders(const char *path) {
    char prefix[PATH_MAX];
    for (const char *end = path; *end;) {
        end = strchrnul(end + 1, '/');
        snprintf(prefix, sizeof prefix, "%.*s", (int)(end - path), path);
        if (access(prefix, F_OK) != 0 && mkdir(prefix, 0777) != 0 && errno != EEXIST)
            return fail_on("make the folder", prefix);
    }
    return LK_OK;
}

/* The ranks of a killed launcher live on for a moment, so a restart waits that long. */
static lk_status take_lock(const lk_folder *folder) {
    enum { TRIES = 60, MICROSECONDS_BETWEEN = 50000 };
    char holder[HOST_NAME_MAX + 32] = "", host[HOST_NAME_MAX + 1] = "";
    for (int try = 0; flock(folder->lock, LOCK_EX | LOCK_NB) != 0; try++) {
        if (errno != EWOULDBLOCK) {
            lk_warn("%s cannot be locked (%s); do not start a second job on it", folder->path,
                    strerror(errno));
            return LK_OK;
        }
        if (try == TRIES)
            return lk_fail(LK_BAD_INPUT, "%s is in use by another job (%s); choose another --out",
                           folder->path,
                           pread(folder->lock, holder, sizeof holder - 1, 0) > 0 ? holder : "?");
        lk_comm_heartbeat(folder->waiting);
        usleep(MICROSECONDS_BETWEEN);
    }
    gethostname(host, sizeof host - 1);
    if (ftruncate(folder->lock, 0) == 0)
        dprintf(folder->lock, "process %d on %s", (int)getpid(), host);
    return LK_OK;
}

static int by_value(const void *a, const void *b) {
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

static lk_status add_step(lk_folder *folder, int64_t step) {
    LK_TRY(lk_reserve(&folder->steps, &folder->capacity, folder->count + 1, sizeof step));
    folder->steps[folder->count++] = step;
    return LK_OK;
}

/* With the lock, it also removes what a job that was killed in mid-save left. */
static lk_status list_checkpoints(lk_folder *folder) {
    DIR *listing = opendir(present_path(folder).text);
    if (!listing)
        return fail_on("list", folder->path);
    lk_status status = LK_OK;
    for (struct dirent *entry; status == LK_OK && (entry = readdir(listing));) {
        const char *digits = entry->d_name + strcspn(entry->d_name, "0123456789");
        int64_t step = strtoll(digits, NULL, 10);
        if (strcmp(entry->d_name, lk_checkpoint_name(step).text) == 0)
            status = add_step(folder, step);
        else if (folder->lock >= 0 &&
                 fnmatch(".@(checkpoint|frozen)-*.h5.*.partial", entry->d_name, FNM_EXTMATCH) == 0)
            unlinkat(dirfd(listing), entry->d_name, 0);
    }
    closedir(listing);
    if (folder->count > 1)
        qsort(folder->steps, folder->count, sizeof *folder->steps, by_value);
    return status;
}

lk_status lk_folder_open(lk_folder *folder, const char *path, lk_comm *waiting) {
    if (!*path || strlen(path) > PATH_MAX - LONGEST_NAME)
        return lk_fail(LK_BAD_INPUT, "--out is %s", *path ? "too long" : "empty");
    LK_TRY(make_folders(path));
    *folder = (lk_folder){.path = path, .waiting = waiting};
    folder->descriptor = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    folder->lock = folder->descriptor < 0
                       ? -1
                       : openat(folder->descriptor, ".lock", O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (folder->lock < 0)
        return fail_on("write in the folder", path);
    LK_TRY(take_lock(folder));
    return list_checkpoints(folder);
}

lk_status lk_folder_look(lk_folder *folder, const char *path, lk_comm *waiting) {
    int descriptor = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0)
        return errno == ENOENT ? LK_OK : fail_on("list", path);
    *folder = (lk_folder){path, waiting, descriptor, .lock = -1};
    return list_checkpoints(folder);
}

void lk_folder_close(lk_folder *folder) {
    if (folder->path && folder->lock >= 0)
        close(folder->lock);
    if (folder->path && folder->descriptor >= 0)
        close(folder->descriptor);
    free(folder->steps);
    *folder = (lk_folder){0};
}

/* Permissions and failing disks say nothing about what a file holds. */
static lk_status check_readable(const lk_folder *folder, const char *path) {
    char block[1 << 16];
    int file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    ssize_t length = file;
    for (off_t place = 0; file >= 0 && (length = pread(file, block, sizeof block, place)) > 0;
         place += length)
        lk_comm_heartbeat(folder->waiting);
    lk_status status = length < 0 ? fail_on("read", path) : LK_OK;
    if (file >= 0)
        close(file);
    if (status == LK_OK)
        return LK_OK;
    return lk_fail(status,
                   "%s. It may be intact, so the run does not go back to an older checkpoint; to "
                   "do that, move it away",
                   lk_error());
}

lk_status lk_folder_find_checkpoint(const lk_folder *folder, int64_t *step) {
    for (size_t i = folder->count; i-- > 0;) {
        *step = folder->steps[i];
        lk_path path = lk_folder_checkpoint(folder, *step);
        lk_status status = lk_checkpoint_verify_alone(path.text, folder->waiting);
        if (status == LK_BAD_INPUT) { /* twice, since an I/O error may pass */
            LK_TRY(check_readable(folder, path.text));
            status = lk_checkpoint_verify_alone(path.text, folder->waiting);
        }
        if (status != LK_BAD_INPUT)
            return status;
        if (i == 0)
            return lk_fail(LK_BAD_INPUT,
                           "%s; no older checkpoint is left. To start over, choose another --out",
                           lk_error());
        lk_warn("%s; trying the checkpoint before it", lk_error());
    }
    *step = -1;
    struct stat link;
    if (lstat(lk_folder_file(folder, "latest.h5").text, &link) == 0)
        return lk_fail(LK_BAD_INPUT,
                       "%s holds latest.h5 but no checkpoint-STEP.h5 to continue from. To start "
                       "over, choose another --out or remove latest.h5",
                       folder->path);
    if (lstat(lk_folder_file(folder, "best.h5").text, &link) == 0 && !S_ISLNK(link.st_mode))
        return lk_fail(LK_BAD_INPUT,
                       "%s holds a best.h5 that a new run would replace; choose another --out",
                       folder->path);
    return LK_OK;
}

/* The link is relative, so the folder can be moved. It is removed if its target is gone. */
static lk_status point_link(const lk_folder *folder, const char *name, int64_t step) {
    lk_path link = lk_folder_file(folder, name);
    if (step < 0 || access(lk_folder_checkpoint(folder, step).text, F_OK) != 0) {
        if (access(link.text, F_OK) != 0)
            unlinkat(folder->descriptor, name, 0);
        return LK_OK;
    }
    int in = folder->descriptor;
    unlinkat(in, ".link", 0);
    if (symlinkat(lk_checkpoint_name(step).text, in, ".link") || renameat(in, ".link", in, name))
        return lk_fail(LK_FAILED, "cannot make the link %s: %s", link.text, strerror(errno));
    return LK_OK;
}

static lk_status set_aside(const lk_folder *folder, int64_t step) {
    char name[LONGEST_NAME];
    snprintf(name, sizeof name, "checkpoint-%" PRId64 ".h5.damaged", step);
    lk_path damaged = lk_folder_checkpoint(folder, step);
    if (renameat(folder->descriptor, lk_checkpoint_name(step).text, folder->descriptor, name) != 0)
        return fail_on("rename", damaged.text);
    return LK_OK;
}

lk_status lk_folder_advance(lk_folder *folder, int64_t step, int64_t best_step, int64_t keep) {
    LK_TRY(lk_folder_confirm(folder));
    while (folder->count > 0 && folder->steps[folder->count - 1] > step)
        LK_TRY(set_aside(folder, folder->steps[--folder->count]));
    if (folder->count == 0 || folder->steps[folder->count - 1] < step)
        LK_TRY(add_step(folder, step));
    LK_TRY(point_link(folder, "latest.h5", step));
    LK_TRY(point_link(folder, "best.h5", best_step));
    size_t kept = 0;
    for (size_t i = 0; i < folder->count; i++) {
        if ((int64_t)(folder->count - i) <= keep || folder->steps[i] == best_step)
            folder->steps[kept++] = folder->steps[i];
        else
            unlinkat(folder->descriptor, lk_checkpoint_name(folder->steps[i]).text, 0);
    }
    folder->count = kept;
    return LK_OK;
}
