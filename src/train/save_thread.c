#include "src/train/save_thread.h"

#include "src/core/error.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

/* No two receipts share a page, which a network file system may write back whole. */
enum { RECEIPT_SPACING = 1 << 16 };

typedef struct {
    uint64_t sum, sum_with_token; /* so that neither zeros nor half a receipt pass */
} receipt;

static off_t receipt_place(const lk_save_job *job, int rank) {
    return lk_round_up(job->place.end, RECEIPT_SPACING) + (off_t)rank * RECEIPT_SPACING;
}

static lk_status fail_to(const lk_save_job *job, const char *action) {
    const char *path = job->rank == 0 ? job->writer.replacement.path : job->place.path;
    return lk_fail(LK_FAILED, "rank %d cannot %s %s: %s", job->rank, action, path, strerror(errno));
}

static lk_status write_at(lk_save_job *job, const void *data, size_t bytes, off_t place) {
    for (size_t done = 0; done < bytes; job->progress++) {
        ssize_t part =
            pwrite(job->file, (const char *)data + done, bytes - done, place + (off_t)done);
        if (part < 0 && errno != EINTR)
            return fail_to(job, "write");
        done += part < 0 ? 0 : (size_t)part;
    }
    return LK_OK;
}

static lk_status read_at(lk_save_job *job, void *data, size_t bytes, off_t place) {
    for (size_t done = 0; done < bytes; job->progress++) {
        errno = ENODATA;
        ssize_t part = pread(job->file, (char *)data + done, bytes - done, place + (off_t)done);
        if (part <= 0)
            return fail_to(job, "read back");
        done += (size_t)part;
    }
    return LK_OK;
}

/* Opening it anew for each look is what makes NFS show another node's write. */
static bool read_receipt(const lk_save_job *job, int folder, const char *path, int rank,
                         uint64_t *sum) {
    int file = openat(folder, path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    posix_fadvise(file, 0, 0, POSIX_FADV_RANDOM);
    receipt found;
    bool valid = pread(file, &found, sizeof found, receipt_place(job, rank)) == sizeof found &&
                 (found.sum ^ job->place.token) == found.sum_with_token;
    close(file);
    *sum += valid ? found.sum : 0;
    return valid;
}

/* Closing a descriptor is what makes NFS send the write. */
static lk_status leave_receipt(lk_save_job *job) {
    receipt own = {job->sum, job->sum ^ job->place.token};
    LK_TRY(write_at(job, &own, sizeof own, receipt_place(job, job->rank)));
    return close(fcntl(job->file, F_DUPFD_CLOEXEC, 0)) == 0 ? LK_OK : fail_to(job, "write");
}

lk_status lk_save_open_place(lk_save_job *job) {
    lk_meeting_place *place = &job->place;
    const char *temporary = job->writer.replacement.temporary;
    if ((job->file = open(temporary, O_RDWR | O_CLOEXEC)) < 0)
        return fail_to(job, "write");
    place->end = lseek(job->file, 0, SEEK_END);
    if (!job->writes)
        return LK_OK;
    char here[PATH_MAX] = ""; /* the other ranks may work elsewhere */
    bool relative = temporary[0] != '/' && getcwd(here, sizeof here);
    snprintf(place->path, sizeof place->path, "%.*s", PATH_MAX - 1,
             relative ? lk_path_in(here, temporary).text : temporary);
    if (getentropy(&place->token, sizeof place->token) != 0 ||
        ftruncate(job->file, receipt_place(job, job->ranks)) != 0)
        return fail_to(job, "write");
    place->token |= 1;
    return leave_receipt(job);
}

bool lk_save_find_place(lk_save_job *job) {
    if (read_receipt(job, AT_FDCWD, job->place.path, 0, &(uint64_t){0}))
        job->file = open(job->place.path, O_RDWR | O_CLOEXEC);
    return job->file >= 0;
}

static size_t bytes_of(const lk_save_job *job, size_t array, int64_t count) {
    return lk_state_bytes(&job->arrays.array[array], count);
}

static off_t place_of(const lk_save_job *job, size_t array, lk_elements elements) {
    return job->reserved[array].place + (off_t)bytes_of(job, array, elements.first);
}

static uint64_t hash_of(const lk_save_job *job, size_t array, lk_elements elements,
                        const void *values) {
    return lk_hash_elements(job->reserved[array].seed, elements.first, elements.count,
                            bytes_of(job, array, 1), values);
}

lk_status lk_save_write(lk_save_job *job, size_t array, lk_elements elements, const void *values) {
    int not_finite = 0;
    const lk_state_array *a = &job->arrays.array[array];
    bool doubles = a->dtype == LK_F64;
    for (int64_t i = 0; i < elements.count; i++)
        not_finite |= doubles ? !isfinite(((const double *)values)[i])
                              : !isfinite(((const float *)values)[i]);
    if (not_finite)
        return lk_fail(LK_FAILED, "%s has overflowed, so it is not saved; lower --lr",
                       lk_state_name(a->kind, a->tensor).text);
    job->sum += hash_of(job, array, elements, values);
    size_t bytes = bytes_of(job, array, elements.count);
    off_t place = place_of(job, array, elements);
    LK_TRY(write_at(job, values, bytes, place));
    if (elements.count == LK_H5_BLOCK) /* starts the disk, so that the final sync is short */
        sync_file_range(job->file, place, (off_t)bytes, SYNC_FILE_RANGE_WRITE);
    return LK_OK;
}

static lk_status write_and_read_back(lk_save_job *job) {
    const lk_extent *end = job->extent + job->extent_count;
    for (const lk_extent *e = job->extent; e < end; e++)
        for (lk_elements b = {.first = e->elements.first};
             e->unwritten && lk_next_block(e->elements, &b);)
            LK_TRY(
                lk_save_write(job, e->array, b,
                              e->unwritten + bytes_of(job, e->array, b.first - e->elements.first)));
    if (fdatasync(job->file) != 0)
        return fail_to(job, "write");
    posix_fadvise(job->file, 0, 0, POSIX_FADV_DONTNEED); /* or the cache would answer */
    uint64_t sum = 0;
    for (const lk_extent *e = job->extent; e < end; e++)
        for (lk_elements b = {.first = e->elements.first}; lk_next_block(e->elements, &b);) {
            LK_TRY(read_at(job, job->block, bytes_of(job, e->array, b.count),
                           place_of(job, e->array, b)));
            sum += hash_of(job, e->array, b, job->block);
        }
    if (sum != job->sum)
        return lk_fail(LK_FAILED, "rank %d's part of the checkpoint does not read back as written",
                       job->rank);
    return job->rank == 0 ? LK_OK : leave_receipt(job);
}

static const char *last_part(const char *path) {
    return strrchr(path, '/') + 1;
}

static void doze(lk_save_job *job, double waited) {
    const double longest = 0.2, shortest = 0.001;
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += (long)(1e9 * fmin(fmax(waited / 8, shortest), longest));
    until.tv_sec += until.tv_nsec / 1000000000;
    until.tv_nsec %= 1000000000;
    sem_timedwait(&job->told, &until);
}

/* A rank that fails leaves no receipt, and tells the main thread instead. */
static lk_status await_others(lk_save_job *job, uint64_t *sum) {
    const char *name = last_part(job->writer.replacement.temporary);
    double start = lk_now();
    for (int rank = 1; job->writes && rank < job->ranks;) {
        lk_others others = job->others;
        if (others == LK_OTHERS_DONE) {
            *sum = job->others_sum;
            break;
        }
        if (!job->writes[rank] || read_receipt(job, job->folder->descriptor, name, rank, sum))
            rank++;
        else if (others == LK_OTHERS_FAILED)
            return lk_fail(LK_FAILED, "rank %d did not finish its part of the checkpoint", rank);
        else
            doze(job, lk_now() - start);
    }
    return LK_OK;
}

static lk_status seal(lk_save_job *job) {
    uint64_t sum = 0;
    LK_TRY(await_others(job, &sum));
    sum += job->sum + job->writer.array_sum;
    if (ftruncate(job->file, job->place.end) != 0)
        return fail_to(job, "write");
    LK_TRY(write_at(job, &sum, sizeof sum, job->writer.checksum_place));
    if (job->log >= 0 && fdatasync(job->log) != 0)
        return fail_to(job, "sync the log for");
    return fdatasync(job->file) == 0 ? lk_folder_confirm(job->folder) : fail_to(job, "write");
}

lk_status lk_save_settle(lk_save_job *job, lk_status status) {
    lk_replacement *file = &job->writer.replacement;
    /* The folder may have been moved since. */
    lk_path temporary = lk_folder_file(job->folder, last_part(file->temporary));
    snprintf(file->temporary, sizeof file->temporary, "%.*s", PATH_MAX - 1, temporary.text);
    snprintf(file->path, sizeof file->path, "%.*s", PATH_MAX - 1,
             lk_folder_file(job->folder, job->name.text).text);
    LK_TRY(lk_replacement_end(file, status));
    job->progress++;
    if (job->step < 0)
        return LK_OK;
    return lk_folder_advance(job->folder, job->step, job->best_step, job->keep);
}

void *lk_save_thread(void *context) {
    /* About a sixth of a busy core: more would hold up a whole team of threads at its barriers. */
    enum { NICENESS = 7 };
    lk_save_job *job = context;
    if (job->yields) /* on Linux, of this thread alone */
        setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + NICENESS);
    lk_status status = job->file >= 0 ? write_and_read_back(job) : LK_OK;
    if (job->rank == 0 && status == LK_OK) {
        job->stage = LK_SAVE_WRITTEN;
        status = seal(job);
    }
    /* NFS keeps a removed file, and so its space, for as long as it is open. */
    if (job->file >= 0 && close(job->file) != 0 && status == LK_OK)
        status = fail_to(job, "write");
    job->file = -1;
    job->status = job->rank == 0 ? lk_save_settle(job, status) : status;
    snprintf(job->message, sizeof job->message, "%s", lk_error());
    job->seconds = lk_now() - job->start;
    job->stage = LK_SAVE_ENDED;
    return NULL;
}
