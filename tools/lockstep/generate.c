/* lockstep generate: a language model continues a text, or answers. */
#include "models/generate.h"

#include "src/io/h5.h"
#include "src/io/run_folder.h"
#include "tools/lockstep/command.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *named, *model; /* as given, and a run's checkpoint in place of its folder */
    const char *tokenizer, *device;
    prompt prompt;
    bool raw, chat, timing;
    int64_t seed, threads;
} request;

/* The run's --init, from malloc; or NULL. */
static char *initial_weights(const char *model) {
    LK_H5_QUIET;
    LK_H5_SCOPED file = H5Fopen(model, H5F_ACC_RDONLY, H5P_DEFAULT);
    char *settings = file < 0 ? NULL : lk_h5_get_text(file, "settings");
    const char *line = settings ? strstr(settings, "\ninit=") : NULL;
    const char *value = line ? strchr(line, '=') + 1 : "";
    int length = (int)strcspn(value, "\n");
    char *init = length > 0 ? command_format("%.*s", length, value) : NULL;
    free(settings);
    return init;
}

/* Data from the first release has no tokenizer in it, but the weights that it tuned have. */
static lk_tokenizer *find_tokenizer(const request *r, const lk_language_config *config) {
    if (r->tokenizer)
        return lk_tokenizer_open(r->tokenizer);
    lk_tokenizer *own = lk_language_tokenizer(r->model);
    char *init =
        own && is_bytes(own) && config->vocab_size != 256 ? initial_weights(r->model) : NULL;
    lk_tokenizer *inherited = init ? lk_language_tokenizer(init) : NULL;
    free(init);
    if (own)
        lk_error_clear();
    if (inherited)
        lk_tokenizer_free(own);
    return inherited ? inherited : own;
}

static lk_status choose_device(const request *r) {
    lk_comm *comm = command_world();
    if (comm && lk_comm_size(comm) > 1)
        return lk_fail(LK_BAD_INPUT, "generate runs as one process, not as several ranks");
    LK_TRY(r->threads ? lk_set_threads((int)r->threads) : LK_OK);
    return lk_use_device(lk_comm_device(comm, r->device));
}

static lk_status run_model(const request *r, const lk_language_config *config) {
    lk_model *model = lk_model_new();
    language_model *net = language_model_new(model, config, 0);
    lk_status status =
        net && !lk_error_status() ? lk_model_load_frozen(model, r->model) : lk_error_status();
    generation_report report;
    if (status == LK_OK) {
        command_announce_model(r->named);
        lk_error_clear();
        lk_seed((uint64_t)r->seed);
        status = generate(net, &r->prompt, &report);
    }
    if (status == LK_OK && r->timing)
        fprintf(stderr, "lockstep: %zu prompt tokens in %.4f s, then %lld tokens in %.4f s\n",
                r->prompt.count, report.prompt_seconds, (long long)report.later_tokens,
                report.later_seconds);
    free(net);
    lk_model_free(model);
    return status;
}

static lk_status answer(request *r) {
    if (r->raw && (r->chat || r->prompt.system))
        return lk_fail(LK_BAD_INPUT, "--raw excludes --chat and --system");
    r->prompt.style = r->raw ? LK_PROMPT_PLAIN : r->chat ? LK_PROMPT_CHAT : LK_PROMPT_AS_TRAINED;
    LK_TRY(choose_device(r));
    lk_language_config config = LK_LANGUAGE_CONFIG;
    if (lk_language_read(r->model, &config) != LK_OK)
        return lk_fail(LK_BAD_INPUT, "%s", lk_error());
    r->prompt.tokenizer = find_tokenizer(r, &config);
    LK_TRY(read_prompt(&r->prompt, &config));
    return run_model(r, &config);
}

lk_status generate_command(int argc, char **argv) {
    request r = {.device = "auto", .prompt = NEW_PROMPT};
    const command_option options[] = {
        {"prompt", "TEXT", "what to continue or, for a chat model, to answer",
         .text = &r.prompt.text, .required = true},
        {"system", "TEXT", "a chat's system message (the model's own)", .text = &r.prompt.system},
        {"raw", NULL, "continue the prompt as it is, though the model chats", .on = &r.raw},
        {"chat", NULL, "make the prompt a chat, though the model was not trained on any",
         .on = &r.chat},
        {"max-tokens", "N", "most tokens to add (200)", .integer = &r.prompt.length, .low = 0,
         .high = INT32_MAX},
        {"temperature", "X", "0 always takes the likeliest token (0.8)",
         .number = &r.prompt.temperature},
        {"top-k", "N", "draw among the N likeliest tokens (0: all)", .integer = &r.prompt.top_k,
         .low = 0, .high = INT32_MAX},
        {"top-p", "P", "and among the fewest whose chances add up to P (1)",
         .number = &r.prompt.top_p},
        {"seed", "N", "of the draws (0)", .integer = &r.seed},
        {"tokenizer", "FOLDER", "in place of the model's own", .text = &r.tokenizer},
        {"device", "KIND", "auto, cpu, cuda or opencl (auto)", .text = &r.device},
        {"threads", "N", "on the CPU (all cores)", .integer = &r.threads, .low = 1, .high = 4096},
        {"timing", NULL, "say how long the prompt and the other tokens took", .on = &r.timing},
        {0}};
    const command_syntax syntax = {
        "MODEL --prompt TEXT [flags]",
        "Prints a language model's text as it is written. MODEL is a checkpoint of train_gpt, a\n"
        "run's folder or a Hugging Face folder.",
        options, 1, 1};
    command_operands files;
    LK_TRY(command_parse(&syntax, argc, argv, &files));
    lk_path model = lk_results_path(r.named = files.items[0]);
    r.model = model.text;
    lk_status status = answer(&r);
    lk_tokenizer_free(r.prompt.tokenizer);
    return status;
}
