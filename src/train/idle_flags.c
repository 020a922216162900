/* Flags that would have no effect. Those are refused, with two exceptions that get a warning: a
 * command that an earlier release took must still run, and a run must be able to continue with the
 * same flags on other ranks and devices. */
#include "comm/transport.h"
#include "src/core/error.h"
#include "src/core/random.h"
#include "src/train/trainer.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    const void *field; /* of the settings */
    bool used;
    const char *text;
} flag_use;

static const char *name_if_idle(const lk_settings *s, const flag_use *use) {
    const lk_flag_spec *spec = lk_flag_of(s, use->field);
    return !use->used && spec->given ? spec->name : NULL;
}

lk_status lk_refuse_idle_flags(const lk_settings *s) {
    bool muon = s->optimizer == LK_MUON, lbfgs = s->optimizer == LK_LBFGS,
         plateau = s->schedule == LK_SCHEDULE_PLATEAU;
    const flag_use uses[] = {
        {&s->shard_within, s->shard_model, "--shard-model"},
        {&s->lora.alpha, s->lora.rank > 0, "--lora-rank"},
        {&s->lora.dropout, s->lora.rank > 0, "--lora-rank"},
        {&s->lora.targets, s->lora.rank > 0, "--lora-rank"},
        {&s->lora.full, s->lora.rank > 0, "--lora-rank"},
        {&s->whole_checkpoints, !s->whole_checkpoints || s->lora.rank > 0 || s->freeze,
         "--lora-rank or --freeze"},
        {&s->local_batch_norm, !s->exact,
         "runs without --exact, which takes the statistics of each micro-batch"},
        {&s->beta1, !lbfgs, "--optimizer adam, adamw or muon, not lbfgs"},
        {&s->beta2, !lbfgs, "--optimizer rmsprop, adam, adamw or muon, not lbfgs"},
        {&s->epsilon, !lbfgs, "--optimizer adagrad, rmsprop, adam, adamw or muon, not lbfgs"},
        {&s->lbfgs_history, lbfgs, "--optimizer lbfgs"},
        {&s->muon_lr, muon, "--optimizer muon"},
        {&s->muon_scale, muon, "--optimizer muon"},
        {&s->muon_skip, muon, "--optimizer muon"},
        {&s->min_lr, s->schedule != LK_SCHEDULE_CONSTANT || s->min_lr == 0,
         "a --schedule that falls"},
        {&s->decay_steps, s->schedule == LK_SCHEDULE_WSD, "--schedule wsd"},
        {&s->plateau_patience, plateau, "--schedule plateau"},
        {&s->plateau_factor, plateau, "--schedule plateau"},
    };
    for (size_t i = 0; i < LK_LENGTH(uses); i++) {
        const char *name = name_if_idle(s, &uses[i]);
        if (name)
            return lk_fail(LK_BAD_INPUT, "--%s is for %s", name, uses[i].text);
    }
    if (s->momentum > 0 && s->optimizer != LK_SGD && s->optimizer != LK_RMSPROP && !muon)
        return lk_fail(LK_BAD_INPUT, "--momentum is for --optimizer sgd, rmsprop or muon, not %s",
                       lk_setting(s, "optimizer"));
    return LK_OK;
}

static bool has_classes(const lk_dataset_info *info) {
    bool found = info->classes > 0;
    for (int i = 0; i < info->field_count; i++)
        found |= info->fields[i]->classes > 0;
    return found;
}

void lk_warn_of_idle_flags(const lk_trainer *t) {
    const lk_settings *s = &t->settings;
    bool sgd = s->optimizer == LK_SGD, adagrad = s->optimizer == LK_ADAGRAD,
         cuda = strcmp(lk_device_kind(t->device), "cuda") == 0, several = t->ranks > 1,
         nccl = strcmp(lk_comm_transport_choice(t->comm), "nccl") == 0,
         updates_by_bucket = t->optimizer->division_count > 0 && !t->optimizer->muon,
         saves = s->out || s->dry_run;
    int64_t steps = t->state.total_steps;
    const char *alone = "there is only one rank", *unsaved = "without --out, nothing is saved",
               *unevaluated = "--no-eval turns evaluation off";
    const flag_use uses[] = {
        {&s->beta1, !sgd && !adagrad && s->optimizer != LK_RMSPROP,
         "it is for --optimizer adam, adamw or muon"},
        {&s->beta2, !sgd && !adagrad, "it is for --optimizer rmsprop, adam, adamw or muon"},
        {&s->epsilon, !sgd, "--optimizer sgd divides by nothing"},
        {&s->schedule, !lk_schedule_has_length(s->schedule) || steps <= 0 || s->warmup < steps,
         "--warmup takes the whole run"},
        {&s->data.classes, s->data.classes == 0 || has_classes(&t->info),
         "the targets are values, not classes"},
        {&s->data.validation_path, !s->no_eval, unevaluated},
        {&s->data.test_path, !s->no_eval, unevaluated},
        {&s->precision, s->precision != LK_PRECISION_TF32 || cuda,
         "only CUDA has tf32, so products stay fp32"},
        {&s->transport, several || !nccl, alone},
        {&s->bucket_bytes, several && (!s->exact || updates_by_bucket),
         several ? "--exact does not sum in buckets" : alone},
        {&s->shard_optimizer, several || !s->shard_optimizer, alone},
        {&s->shard_model, several || !s->shard_model, alone},
        {&s->compare_ranks_every, several || s->compare_ranks_every == 0, alone},
        {&s->timeout, several || s->timeout == 0, alone},
        {&s->checkpoint_every, saves, unsaved},
        {&s->keep, saves, unsaved},
        {&s->blocking_checkpoints, saves, unsaved},
        {&s->whole_checkpoints, saves, unsaved},
    };
    for (size_t i = 0; i < LK_LENGTH(uses); i++) {
        const char *name = name_if_idle(s, &uses[i]);
        if (name)
            lk_warn("--%s has no effect: %s", name, uses[i].text);
    }
}

void lk_warn_of_idle_dropout(const lk_trainer *t) {
    const lk_settings *s = &t->settings;
    flag_use use = {&s->dropout, s->dropout == 0 || lk_random_draws() > t->loop.first_draws, NULL};
    if (name_if_idle(s, &use))
        lk_warn("--dropout has no effect: the model applied none in its first step");
}

/* These act in lk_trainer_new already. */
static bool sets_up_process(const lk_settings *s, const void *field) {
    return field == &s->config || field == &s->seed || field == &s->device ||
           field == &s->precision || field == &s->threads || field == &s->transport ||
           field == &s->quiet || field == &s->timeout;
}

/* One of the program's own flags is taken as used, unless the program has replaced its value. */
static bool is_unused(const lk_settings *s, const lk_flag_spec *spec) {
    if (!spec->given || spec->asked)
        return false;
    if ((uintptr_t)spec->value - (uintptr_t)s < sizeof *s)
        return !sets_up_process(s, spec->value);
    return spec->type == LK_FLAG_INTEGER &&
           *(const int64_t *)spec->value != strtoll(spec->text, NULL, 10);
}

void lk_warn_of_unused_flags(const lk_settings *s) {
    char list[2048] = "";
    for (size_t i = 0; i < s->table.count; i++) {
        size_t length = strlen(list);
        if (is_unused(s, &s->table.spec[i]))
            snprintf(list + length, sizeof list - length, " --%s", s->table.spec[i].name);
    }
    if (list[0])
        lk_warn("nothing was trained, so these flags had no effect:%s", list);
}
