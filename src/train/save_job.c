#include "src/train/save_thread.h"

#include "comm/comm.h"
#include "src/core/thread.h"
#include "src/optim/optimizer.h"

#include <stdlib.h>
#include <unistd.h>

static const char saving[] = "saving the checkpoint";

static void free_job(lk_save_job *job) {
    if (job->file >= 0)
        close(job->file);
    sem_destroy(&job->told);
    free(job->arrays.array);
    free(job->reserved);
    free(job->writes);
    free(job->extent);
    free(job->block);
    free(job);
}

void lk_save_job_prepare(lk_snapshot *snapshot, const lk_optimizer *optimizer, lk_state_part part) {
    lk_state_arrays arrays;
    if (lk_list_state_arrays(optimizer, part, &arrays) != LK_OK)
        return; /* the save itself will say so */
    size_t total = 0;
    for (size_t i = 0; i < arrays.count; i++)
        total +=
            lk_state_bytes(&arrays.array[i],
                           lk_saved_elements(&arrays, i, lk_ranks_share_saving(optimizer)).count);
    free(arrays.array);
    if (lk_snapshot_room(snapshot, total, optimizer->options.comm,
                         lk_ranks_share_saving(optimizer)))
        lk_snapshot_touch(snapshot);
}

/* `writes` stays NULL where rank 0 has all the state, and so writes alone. */
static lk_status equip(lk_save_job *job, const lk_optimizer *optimizer, lk_state_part part) {
    LK_TRY(lk_list_state_arrays(optimizer, part, &job->arrays));
    bool sharded = lk_ranks_share_saving(optimizer);
    job->writes = sharded ? lk_allocate((size_t)job->ranks, sizeof *job->writes) : NULL;
    job->first_node_only = optimizer->sharers.is_node;
    job->reserved = lk_allocate(job->arrays.count, sizeof *job->reserved);
    job->block = lk_allocate(LK_H5_BLOCK, sizeof *job->block);
    return job->reserved && job->block && sharded == !!job->writes ? LK_OK : LK_OUT_OF_MEMORY;
}

static lk_status add_extent(lk_save_job *job, size_t array, lk_elements elements) {
    LK_TRY(
        lk_reserve(&job->extent, &job->extent_capacity, job->extent_count + 1, sizeof(lk_extent)));
    job->extent[job->extent_count++] = (lk_extent){.array = array, .elements = elements};
    return LK_OK;
}

static bool has_part(const lk_save_job *job, int rank) {
    return !job->first_node_only || lk_comm_node(job->comm, rank) == 0;
}

static lk_status find_writers(lk_save_job *job) {
    LK_TRY(lk_comm_broadcast(job->comm, saving, &job->place, sizeof job->place, 0));
    LK_TRY(lk_comm_broadcast(job->comm, saving, job->reserved,
                             job->arrays.count * sizeof *job->reserved, 0));
    bool writes = job->rank == 0 || (has_part(job, job->rank) && lk_save_find_place(job));
    return lk_comm_gather_all(job->comm, saving, &writes, sizeof writes, job->writes);
}

/* Collective. Rank 0 writes for a rank that cannot reach the file. A failure of one rank is left in
 * `*own`, since the others go on. */
static lk_status relay(lk_save_job *job, int rank, lk_status *own) {
    static bool warned;
    if (job->rank == 0)
        lk_warn_once(&warned,
                     "rank %d on %s cannot write in %s, so training waits while rank 0 saves the "
                     "parts of such ranks; choose an --out that all nodes share",
                     rank, lk_comm_host(job->comm, rank), job->folder->path);
    for (size_t i = 0; i < job->arrays.count; i++) {
        lk_elements all = lk_saved_elements(&job->arrays, i, true);
        LK_TRY(lk_comm_broadcast(job->comm, saving, &all, sizeof all, rank));
        if (job->rank == 0 && *own == LK_OK && all.count > 0)
            *own = add_extent(job, i, all);
        for (lk_elements b = {.first = all.first}; lk_next_block(all, &b);) {
            if (job->rank == rank && *own == LK_OK)
                *own = lk_get_elements(&job->arrays.array[i], b, job->block);
            LK_TRY(lk_comm_broadcast(job->comm, saving, job->block,
                                     lk_state_bytes(&job->arrays.array[i], b.count), rank));
            if (job->rank == 0 && *own == LK_OK)
                *own = lk_save_write(job, i, b, job->block);
        }
    }
    return LK_OK;
}

static lk_status write_now(lk_save_job *job, const lk_extent *extent) {
    for (lk_elements b = {.first = extent->elements.first}; lk_next_block(extent->elements, &b);) {
        lk_comm_heartbeat(job->comm);
        LK_TRY(lk_get_elements(&job->arrays.array[extent->array], b, job->block));
        LK_TRY(lk_save_write(job, extent->array, b, job->block));
    }
    return LK_OK;
}

/* Copies this rank's elements to the snapshot or, without one, to the file. */
static lk_status secure_own(lk_save_job *job, lk_snapshot *snapshot) {
    size_t first = job->extent_count;
    size_t total = 0;
    for (size_t i = 0; i < job->arrays.count; i++) {
        lk_elements elements = lk_saved_elements(&job->arrays, i, job->writes != NULL);
        LK_TRY(elements.count > 0 ? add_extent(job, i, elements) : LK_OK);
        total += lk_state_bytes(&job->arrays.array[i], elements.count);
    }
    char *copy =
        snapshot ? lk_snapshot_room(snapshot, total, job->comm, job->writes != NULL) : NULL;
    for (size_t i = first; i < job->extent_count; i++) {
        lk_extent *extent = &job->extent[i];
        if (!copy) {
            LK_TRY(write_now(job, extent));
            continue;
        }
        lk_comm_heartbeat(job->comm);
        LK_TRY(lk_get_elements(&job->arrays.array[extent->array], extent->elements, copy));
        extent->unwritten = copy;
        copy += lk_state_bytes(&job->arrays.array[extent->array], extent->elements.count);
    }
    return LK_OK;
}

/* Collective, but fails on this rank alone. */
static lk_status secure_values(lk_save_job *job, lk_snapshot *snapshot) {
    lk_status own = LK_OK;
    LK_TRY(job->writes ? find_writers(job) : LK_OK);
    for (int rank = 1; job->writes && rank < job->ranks; rank++)
        LK_TRY(job->writes[rank] || !has_part(job, rank) ? LK_OK : relay(job, rank, &own));
    return own == LK_OK && job->file >= 0 ? secure_own(job, snapshot) : own;
}

static lk_status start_thread(lk_save_job *job) {
    int error = lk_start_thread(&job->thread, lk_save_thread, job);
    return error ? lk_fail(LK_FAILED, "cannot start a thread to save: %s", strerror(error)) : LK_OK;
}

static lk_status begin(lk_save_job *job, const lk_save_request *request) {
    lk_status status = equip(job, request->contents.optimizer, request->contents.part);
    if (status == LK_OK && job->rank == 0)
        status =
            lk_checkpoint_lay_out(&job->writer, lk_folder_file(job->folder, job->name.text).text,
                                  &request->contents, &job->arrays, job->reserved);
    bool has_file = status == LK_OK && job->rank == 0;
    status = lk_comm_agree(job->comm, has_file ? lk_save_open_place(job) : status);
    if (status == LK_OK)
        status = lk_comm_agree(job->comm, secure_values(job, request->snapshot));
    if (status != LK_OK)
        return has_file ? lk_save_settle(job, status) : status;
    /* From here on a failure is one rank's, as the thread's own would be. A thread that starts owns
     * the job's status, and may have set it already. */
    status = start_thread(job);
    job->has_thread = status == LK_OK;
    if (!job->has_thread) {
        job->status = status;
        snprintf(job->message, sizeof job->message, "%s", lk_error());
        job->stage = LK_SAVE_ENDED;
        if (has_file)
            lk_save_settle(job, job->status);
    }
    return LK_OK;
}

lk_status lk_save_job_begin(const lk_save_request *request, lk_save_job **made) {
    lk_comm *comm = request->contents.optimizer->options.comm;
    const lk_run_state *state = request->contents.state;
    lk_save_job *job = lk_allocate(1, sizeof *job);
    *made = NULL;
    if (!job)
        return lk_comm_agree(comm, LK_OUT_OF_MEMORY); /* the others' first exchange */
    *job = (lk_save_job){.comm = comm,
                         .rank = lk_comm_rank(comm),
                         .ranks = lk_comm_size(comm),
                         .start = lk_now(),
                         .file = -1,
                         .folder = request->folder,
                         .step = state ? state->step : -1,
                         .best_step = state ? state->best_step : -1,
                         .keep = request->keep,
                         .yields = request->snapshot,
                         .log = request->log};
    if (state)
        job->name = lk_checkpoint_name(state->step);
    else
        snprintf(job->name.text, sizeof job->name.text, "%s", request->contents.frozen);
    sem_init(&job->told, 0, 0);
    lk_status status = begin(job, request);
    if (status == LK_OK)
        *made = job;
    else
        free_job(job);
    return status;
}

lk_status lk_save_job_check(const lk_save_job *job, double *seconds) {
    if (job->stage != LK_SAVE_ENDED)
        return LK_OK;
    *seconds = fmax(*seconds, job->seconds);
    return job->status == LK_OK ? LK_OK : lk_fail(job->status, "%s", job->message);
}

/* The other ranks stay patient for as long as the disk is getting on. */
static lk_status await_stage(lk_save_job *job, lk_save_stage stage, double *seconds) {
    for (int64_t seen = -1; job->stage < stage; usleep(200))
        if (job->progress != seen) {
            seen = job->progress;
            lk_comm_heartbeat(job->comm);
        }
    return lk_save_job_check(job, seconds);
}

/* In halves, which doubles add exactly. */
lk_status lk_add_hashes(lk_comm *comm, uint64_t *sum) {
    double halves[] = {(double)(*sum & UINT32_MAX), (double)(*sum >> 32)};
    LK_TRY(lk_comm_sum(comm, saving, halves, 2));
    *sum = (uint64_t)halves[0] + ((uint64_t)halves[1] << 32);
    return LK_OK;
}

lk_status lk_save_job_end(lk_save_job *job, double *seconds) {
    lk_status status = lk_comm_agree(job->comm, await_stage(job, LK_SAVE_WRITTEN, seconds));
    if (status == LK_OK) {
        job->others_sum = job->rank == 0 ? 0 : job->sum;
        status = lk_add_hashes(job->comm, &job->others_sum);
    }
    job->others = status == LK_OK ? LK_OTHERS_DONE : LK_OTHERS_FAILED;
    sem_post(&job->told);
    if (status == LK_OK)
        status = lk_comm_agree(job->comm, await_stage(job, LK_SAVE_ENDED, seconds));
    if (job->has_thread)
        pthread_join(job->thread, NULL);
    free_job(job);
    return status;
}
