/* Goes through the test rows in rounds. In each, every rank takes a few chunks, and the chunks'
 * sums are added in file order: under --exact the result is the same on any number of ranks. */
#include "src/train/trainer.h"

#include <stdlib.h>

enum { CHUNKS_PER_ROUND = 8 }; /* per rank; a stop request is heard between rounds */

typedef struct {
    int64_t chunk_rows;
    lk_tensor *on_device; /* [CHUNKS_PER_ROUND, LK_SUMS] */
    double *shared;       /* the ranks that ask to stop, the ranks that failed, each chunk's sums */
    double total[LK_SUMS];
} evaluator;

enum { STOPPING, FAILED, FIRST_CHUNK };

static lk_status run_chunk(lk_trainer *t, const evaluator *e, int64_t chunk, int64_t place) {
    int64_t first = chunk * e->chunk_rows;
    int64_t rows = lk_min64(e->chunk_rows, t->info.rows[LK_TEST] - first);
    lk_pass *pass = lk_passes_get(&t->passes, LK_TEST, rows);
    if (!pass)
        return lk_error_status();
    lk_comm_heartbeat(t->comm);
    LK_TRY(lk_upload_rows(&t->upload, pass, 0, first));
    LK_TRY(lk_pass_run(&t->passes, pass));
    lk_tensor *slot = lk_strided(e->on_device, LK_SHAPE(LK_SUMS), NULL, place * LK_SUMS);
    lk_status status = lk_copy(slot, pass->sums);
    lk_free(slot);
    return status;
}

static lk_status run_own_chunks(lk_trainer *t, const evaluator *e, int64_t round_start,
                                int64_t chunks) {
    int64_t first, count;
    lk_comm_split_rows(t->comm, chunks, &first, &count);
    for (int64_t i = 0; i < count; i++)
        LK_TRY(run_chunk(t, e, round_start + first + i, i));
    double sums[CHUNKS_PER_ROUND][LK_SUMS];
    LK_TRY(lk_read(e->on_device, LK_F64, sums));
    memcpy(e->shared + FIRST_CHUNK + first * LK_SUMS, sums, (size_t)count * sizeof sums[0]);
    return LK_OK;
}

/* Time limits spare a process's first work, or an evaluation longer than a job would never end. */
static bool wants_to_stop(const lk_trainer *t) {
    return lk_stop_signalled(&t->stop) ||
           (t->state.step > t->first_step && lk_stop_out_of_time(&t->stop));
}

static lk_status run_rounds(lk_trainer *t, evaluator *e) {
    int64_t all_chunks = lk_divide_up(t->info.rows[LK_TEST], e->chunk_rows);
    for (int64_t done = 0, chunks; done < all_chunks; done += chunks) {
        chunks = lk_min64(all_chunks - done, (int64_t)CHUNKS_PER_ROUND * t->ranks);
        int64_t length = FIRST_CHUNK + chunks * LK_SUMS;
        memset(e->shared, 0, (size_t)length * sizeof(double));
        double start = lk_now();
        lk_trainer_note_own(t, run_own_chunks(t, e, done, chunks));
        t->stop.step_seconds = fmax(t->stop.step_seconds, (lk_now() - start) / 2);
        e->shared[STOPPING] = wants_to_stop(t);
        e->shared[FAILED] = t->own_status != LK_OK;
        LK_TRY(lk_comm_sum(t->comm, "the evaluation", e->shared, length));
        if (e->shared[FAILED] > 0)
            return lk_trainer_agree(t, LK_OK);
        if (e->shared[STOPPING] > 0 && done + chunks < all_chunks) {
            t->stop_asked = true;
            return LK_OK;
        }
        for (int64_t i = 0; i < chunks * LK_SUMS; i++)
            e->total[i % LK_SUMS] += e->shared[FIRST_CHUNK + i];
    }
    return LK_OK;
}

lk_status lk_evaluate(lk_trainer *t, lk_evaluation *result) {
    evaluator e = {
        .chunk_rows = lk_pass_rows(t),
        .on_device = lk_new_lasting_zeros(t->device, LK_SHAPE(CHUNKS_PER_ROUND, LK_SUMS), LK_F32),
        .shared = lk_allocate(FIRST_CHUNK + (size_t)t->ranks * CHUNKS_PER_ROUND * LK_SUMS,
                              sizeof(double))};
    lk_status status = lk_trainer_agree(t, e.on_device && e.shared ? LK_OK : lk_error_status());
    if (status == LK_OK)
        status = run_rounds(t, &e);
    lk_free(e.on_device);
    free(e.shared);
    if (status != LK_OK || t->stop_asked)
        return status;
    double labels = e.total[LK_SUM_LABELS], targets = e.total[LK_SUM_TARGETS];
    *result = (lk_evaluation){.step = t->state.step,
                              .count = labels > 0 ? (int64_t)labels : t->info.rows[LK_TEST],
                              .loss = targets > 0 ? e.total[LK_SUM_LOSS] / targets : NAN,
                              .accuracy = labels > 0 ? e.total[LK_SUM_CORRECT] / labels : NAN};
    return LK_OK;
}
