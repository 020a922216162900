#include "src/train/reporter.h"

#include "src/core/error.h"

lk_status lk_reporter_step(lk_reporter *reporter, lk_step_metrics *step, lk_work work,
                           int64_t total_steps, bool logged) {
    lk_console_step(&reporter->console, step, work, total_steps, logged);
    return logged ? lk_metrics_step(&reporter->metrics, step) : LK_OK;
}

lk_status lk_reporter_evaluation(lk_reporter *reporter, const lk_evaluation *evaluation) {
    lk_console_evaluation(&reporter->console, evaluation, reporter->row_tokens > 0);
    return lk_metrics_evaluation(&reporter->metrics, evaluation);
}

lk_status lk_reporter_conclude(lk_reporter *reporter, lk_comm *comm, const lk_folder *folder) {
    if (reporter->profile)
        LK_TRY(lk_profile_report(reporter->profile, comm, folder, &reporter->console));
    return lk_metrics_sync(&reporter->metrics);
}

void lk_reporter_free(lk_reporter *reporter) {
    lk_profile_free(reporter->profile);
    lk_metrics_close(&reporter->metrics);
}
