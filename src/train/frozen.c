#include "src/train/frozen.h"

#include "comm/comm.h"
#include "src/optim/optimizer.h"
#include "src/train/console.h"
#include "src/train/save_thread.h"

#include <dirent.h>
#include <stdlib.h>
#include <unistd.h>

bool lk_frozen_deserve_a_file(const lk_model *model) {
    enum { LEAST_ELEMENTS = 1 << 18 };
    int64_t count = 0;
    for (const lk_model_entry *e = model->entry; e < model->entry + model->count; e++)
        count += e->is_statistic || e->tensor->requires_grad ? 0 : lk_count(e->tensor);
    return count >= (model->lora_alpha > 0 ? 1 : LEAST_ELEMENTS);
}

/* Of the elements that this rank would save. */
static lk_status hash_own(const lk_optimizer *optimizer, const lk_state_arrays *arrays,
                          double *block, uint64_t *sum) {
    lk_comm *comm = optimizer->options.comm;
    for (size_t i = 0; i < arrays->count; i++) {
        const lk_state_array *a = &arrays->array[i];
        uint64_t seed = lk_item_seed(lk_state_name(a->kind, a->tensor).text, a->tensor->shape);
        *sum += lk_comm_rank(comm) == 0 ? seed : 0;
        lk_elements own = lk_saved_elements(arrays, i, lk_ranks_share_saving(optimizer));
        for (lk_elements b = {.first = own.first}; lk_next_block(own, &b);) {
            lk_comm_heartbeat(comm);
            LK_TRY(lk_get_elements(a, b, block));
            *sum += lk_hash_elements(seed, b.first, b.count, lk_state_bytes(a, 1), block);
        }
    }
    return LK_OK;
}

lk_status lk_frozen_hash(lk_frozen *frozen, const lk_optimizer *optimizer) {
    lk_state_arrays arrays;
    uint64_t sum = 0;
    double start = lk_now();
    double *block = lk_allocate(LK_H5_BLOCK, sizeof *block);
    lk_status status = lk_list_state_arrays(optimizer, LK_ONLY_FROZEN, &arrays);
    if (status == LK_OK)
        status = block ? hash_own(optimizer, &arrays, block, &sum) : LK_OUT_OF_MEMORY;
    free(arrays.array);
    free(block);
    LK_TRY(lk_comm_agree(optimizer->options.comm, status));
    LK_TRY(lk_add_hashes(optimizer->options.comm, &sum));
    frozen->name = lk_frozen_name(sum);
    frozen->seconds = lk_now() - start;
    return LK_OK;
}

void lk_frozen_note_whole(lk_frozen *frozen, const lk_folder *folder, lk_text name) {
    if (fstatat(folder->descriptor, name.text, &frozen->facts, 0) == 0)
        frozen->whole = name;
}

static bool is_on_disk(const lk_frozen *frozen, const lk_folder *folder) {
    if (strcmp(frozen->name.text, frozen->whole.text) != 0)
        return false;
    struct stat now;
    if (fstatat(folder->descriptor, frozen->name.text, &now, 0) == 0 &&
        now.st_size == frozen->facts.st_size &&
        memcmp(&now.st_mtim, &frozen->facts.st_mtim, sizeof now.st_mtim) == 0)
        return true;
    lk_warn("%s was removed or changed during the run, and is written again",
            lk_folder_file(folder, frozen->name.text).text);
    return false;
}

/* A checkpoint that cannot be read may need any. */
static bool is_needed(const lk_folder *folder, const char *name) {
    LK_H5_QUIET;
    for (size_t i = 0; i < folder->count; i++) {
        LK_H5_SCOPED file = lk_h5_open(lk_folder_checkpoint(folder, folder->steps[i]).text);
        if (file < 0 || strcmp(lk_checkpoint_frozen(file).text, name) == 0)
            return true;
    }
    return false;
}

/* Those of weights that have changed since, once the last checkpoint that needs them is gone. */
static void remove_unused(const lk_frozen *frozen, const lk_folder *folder) {
    DIR *listing = opendir(lk_folder_file(folder, ".").text);
    for (struct dirent *entry; listing && (entry = readdir(listing));)
        if (lk_is_frozen_name(entry->d_name) && strcmp(entry->d_name, frozen->name.text) != 0 &&
            !is_needed(folder, entry->d_name))
            unlinkat(folder->descriptor, entry->d_name, 0);
    if (listing)
        closedir(listing);
    lk_error_clear();
}

lk_status lk_frozen_save(lk_frozen *frozen, const lk_optimizer *optimizer, lk_folder *folder) {
    lk_comm *comm = optimizer->options.comm;
    bool has_folder = lk_comm_rank(comm) == 0;
    LK_TRY(lk_frozen_hash(frozen, optimizer));
    bool stored = has_folder && is_on_disk(frozen, folder);
    if (has_folder)
        remove_unused(frozen, folder);
    LK_TRY(lk_comm_broadcast(comm, "saving the frozen weights", &stored, sizeof stored, 0));
    if (stored)
        return LK_OK;
    lk_save_request request = {
        .contents = {.optimizer = optimizer, .part = LK_ONLY_FROZEN, .frozen = frozen->name.text},
        .folder = folder,
        .log = -1};
    lk_save_job *job;
    LK_TRY(lk_save_job_begin(&request, &job));
    LK_TRY(lk_save_job_end(job, &(double){0}));
    if (has_folder)
        lk_frozen_note_whole(frozen, folder, frozen->name);
    return LK_OK;
}
