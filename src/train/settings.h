/* The flags that every trainer has. */
#ifndef LK_TRAIN_SETTINGS_H
#define LK_TRAIN_SETTINGS_H

#include "src/nn/adapters.h"
#include "src/optim/schedule.h"
#include "src/train/flags.h"
#include "src/train/goal.h"

typedef struct {
    lk_flag_table table;

    lk_dataset_options data;
    int64_t sample_axis, channel_axis, seed;
    const char *time_axis;
    int task;

    const char *out, *init, *config;
    int64_t epochs, steps; /* -1 if not given */
    int64_t batch, micro_batch, patience, skip_nonfinite;
    const char *class_weights;
    double label_smoothing;
    bool exact, dry_run;
    int local_batch_norm;

    int optimizer, schedule;
    double lr, momentum, weight_decay, beta1, beta2, epsilon, dropout;
    const char *freeze, *lr_scale, *muon_skip;
    lk_lora_options lora;
    int frozen_precision;
    double ema, muon_lr;
    int muon_scale;
    int64_t lbfgs_history;
    int64_t warmup, decay_steps, plateau_patience;
    double min_lr, plateau_factor;
    double clip_norm, clip_value, clip_range[2];

    int device, precision, transport, bf16_exchange;
    int64_t threads, bucket_bytes;
    const char *shard_within;
    bool recompute, shard_optimizer, shard_model, eager, profile;

    bool blocking_checkpoints, whole_checkpoints;
    double compare_ranks_every;
    int64_t log_every, keep;
    bool no_eval, quiet, allow_changes;
    const char *best;
    lk_interval checkpoint_every, eval_every;
    double time_limit, timeout;
} lk_settings;

/* `settings` must not move afterwards. `own` ends with an entry of zeros, or is NULL, as `defaults`
 * (lk_trainer_options) may be. */
lk_status lk_settings_init(lk_settings *settings, const lk_flag *own, const char *defaults);
lk_status lk_settings_parse(lk_settings *settings, int argc, char **argv);
/* Takes up defaults that the program has replaced since; an integer that the user gave must be
 * unchanged. */
lk_status lk_settings_refresh(lk_settings *settings);
/* By its field, since a program may have a flag of the same name. */
lk_flag_spec *lk_flag_of(const lk_settings *settings, const void *field);
/* idle_flags.c */
lk_status lk_refuse_idle_flags(const lk_settings *settings);
const char *lk_setting(const lk_settings *settings, const char *name);
bool lk_setting_needs_dataset(const lk_settings *settings, const lk_flag_spec *spec);
/* The first that was given, with its dashes; or NULL. */
const char *lk_flag_that_needs_evaluation(const lk_settings *settings);
/* Whether frozen matrices are to be bfloat16, which may be `lossless` for their values. */
bool lk_narrows_frozen(const lk_settings *settings, bool lossless);
lk_goal lk_goal_of(const lk_settings *settings);
lk_rate_plan lk_settings_rates(const lk_settings *settings, int64_t total_steps);
lk_optimizer_options lk_settings_optimizer(const lk_settings *settings, lk_comm *comm);

/* A line name=value for each flag, from malloc. Ranks compare theirs without the ones that may
 * differ between hosts. */
char *lk_settings_text(const lk_settings *settings, bool for_ranks_to_compare);
/* Whether a flag's line in `saved` is what it would be now. A flag that is newer than `saved`
 * counts as unchanged unless it was given. */
bool lk_setting_unchanged(const lk_settings *settings, const char *saved, const char *name);
/* The opposite, where a flag that is newer than `saved` was `formerly`. */
bool lk_setting_changed_from(const lk_settings *settings, const char *saved, const char *name,
                             const char *formerly);
/* Fails if a flag that shapes the training differs from `saved`. */
lk_status lk_settings_check_unchanged(const lk_settings *settings, const char *saved);
/* Likewise, for the flags that give weights their meaning: the program's own, and --standardize. */
lk_status lk_settings_check_same_model(const lk_settings *settings, const char *saved);

#endif
