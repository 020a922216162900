/* GPT-2 or a Llama of any size: from scratch or from published weights, and then writing text.
 *
 *   lockstep import book.txt -o bytes.h5 --holdout 0.05
 *   mpirun -np 2 train_gpt --data bytes.h5 --out run --batch 16 --prompt "In the beginning"
 *
 *   lockstep import book.txt -o tokens.h5 --holdout 0.05 --tokenizer SmolLM2-135M
 *   mpirun -np 2 train_gpt --data tokens.h5 --init SmolLM2-135M --out tuned --batch 8 --lr 3e-5
 *
 * The architectures are in models/. Read train_mlp.c first: it shows the trainer, and why no call's
 * result needs a check. */
#include "models/generate.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { USUAL_LAYERS = 4, USUAL_WIDTH = 256, USUAL_HEADS = 4 };

/* The targets y are the next tokens; those of a prompt are masked. A row may hold several examples,
 * which `documents` keeps apart. */
static void pass(void *context, lk_batch *batch) {
    const language_model *net = context;
    language_input input = {lk_batch_field(batch, "x"), lk_batch_documents(batch), NULL};
    lk_tensor *scores = language_scores(net, net->features(net, input));
    lk_batch_output(batch, "y", scores);
    lk_batch_loss(batch, "loss", lk_batch_default_loss(batch, "y", scores), 1);
    if (lk_is_eval())
        lk_batch_score(batch, "accuracy", LK_ACCURACY, scores, lk_batch_field(batch, "y"),
                       lk_batch_mask(batch, "y"));
}

/* Returns whether the run reached its end. */
static bool train(lk_trainer *trainer, language_model *net) {
    lk_task task = LK_TASK;
    task.batch = pass;
    task.context = net;
    task.replay = true;
    task.free_axes = 1; /* the model file takes shorter rows too */
    lk_trainer_start(trainer, &task);
    while (lk_trainer_step(trainer)) {
    }
    bool dry_run = strcmp(lk_trainer_flag(trainer, "dry-run"), "on") == 0;
    return lk_trainer_progress(trainer)->finished && lk_error_status() == LK_OK && !dry_run;
}

/* A Hugging Face folder, unlike a checkpoint or a run's folder. */
static bool has_config(const char *path) {
    char config[4096];
    return snprintf(config, sizeof config, "%s/config.json", path) > 0 && access(config, F_OK) == 0;
}

/* The sizes that the flags leave open. */
static void complete_sizes(lk_language_config *c) {
    bool llama = c->family != LK_GPT2;
    if (c->heads < 1 || c->width < 1 || c->width > INT32_MAX || c->width % c->heads != 0) {
        lk_fail(LK_BAD_INPUT, "a width of %lld does not split into %lld heads", (long long)c->width,
                (long long)c->heads);
        return;
    }
    c->head_size = c->width / c->heads;
    if (c->key_heads == 0)
        c->key_heads = c->heads;
    if (c->hidden == 0) /* Llama's MLP has three matrices, and so about as many weights */
        c->hidden = llama ? (8 * c->width / 3 + 31) / 32 * 32 : 4 * c->width;
    if (!llama && (c->key_heads != c->heads || c->hidden != 4 * c->width))
        lk_fail(LK_BAD_INPUT, "--key-heads and --hidden need --model llama");
}

/* Returns the folder or checkpoint that has set `config`, or NULL if the flags have. The trainer
 * refuses a flag that was given and is replaced here. */
static const char *choose_model(const char *name, const char *init, bool only_writes,
                                lk_language_config *config) {
    bool gpt2 = name && strcmp(name, "gpt2") == 0, llama = name && strcmp(name, "llama") == 0;
    const char *source = name && !gpt2 && !llama ? name : init;
    lk_language_config found = LK_LANGUAGE_CONFIG;
    lk_status status = source ? lk_language_read(source, &found) : LK_UNSUPPORTED;
    /* A run of GPT-2 may also start a model of other sizes, with the weights that fit. */
    bool resized = status == LK_OK && found.family == LK_GPT2 && !has_config(source) &&
                   (config->layers != USUAL_LAYERS || config->width != USUAL_WIDTH ||
                    config->heads != USUAL_HEADS);
    if (source == init && !only_writes && (status == LK_UNSUPPORTED || resized)) {
        lk_error_clear();
        config->family = llama ? LK_LLAMA : LK_GPT2;
        complete_sizes(config);
        return NULL;
    }
    if (status != LK_OK)
        lk_fail(LK_BAD_INPUT, "%s", lk_error());
    else if (found.family == LK_GPT2 ? llama : gpt2)
        lk_fail(LK_BAD_INPUT, "--model is %s, but %s is not", name, source);
    *config = found;
    return source;
}

/* Rows may be shorter than the context of a `source`. Without one, they set it. */
static const lk_dataset_info *open_data(lk_trainer *trainer, const char *source, int64_t context,
                                        lk_language_config *config) {
    if (!source)
        config->context = context;
    if (lk_error_status() == LK_OK && (context < 1 || context > config->context))
        lk_fail(LK_BAD_INPUT, "--context %lld does not fit a model of %lld positions",
                (long long)context, (long long)config->context);
    return lk_trainer_packed_text(trainer, context);
}

/* A published embedding may have more entries than its tokenizer has tokens. */
static void check_vocabulary(int64_t tokens, const char *source, int64_t entries) {
    lk_tokenizer *own = tokens < entries ? lk_language_tokenizer(source) : NULL;
    if (tokens != entries && !(own && !is_bytes(own) && tokens == lk_tokenizer_size(own)))
        lk_fail(LK_BAD_INPUT,
                "the data has a vocabulary of %lld but %s has %lld; import the text with "
                "--tokenizer %s",
                (long long)tokens, source, (long long)entries, source);
    lk_tokenizer_free(own);
}

static bool spell_alike(lk_tokenizer *a, lk_tokenizer *b, int32_t token) {
    const char *first = "", *second = ""; /* a number may be no token at all */
    size_t length = 0, other_length = 0;
    lk_tokenizer_decode(a, &token, 1, &first, &length);
    lk_tokenizer_decode(b, &token, 1, &second, &other_length);
    lk_error_clear();
    return length == other_length && memcmp(first, second, length) == 0;
}

/* Two tokenizers of one size may still give their numbers to different words. */
static void warn_of_other_tokens(const lk_dataset_info *data, const char *init) {
    lk_tokenizer *ours = lk_tokenizer_load(data->schema, NULL);
    lk_tokenizer *theirs = ours && !is_bytes(ours) ? lk_language_tokenizer(init) : NULL;
    long long others = 0;
    for (int32_t token = 0; theirs && !is_bytes(theirs) && token < lk_tokenizer_size(ours); token++)
        others += !spell_alike(ours, theirs, token);
    if (others > 0)
        fprintf(stderr,
                "train_gpt: warning: %lld of the data's %lld tokens mean something else to %s; "
                "import the text with its tokenizer\n",
                others, (long long)lk_tokenizer_size(ours), init);
    lk_tokenizer_free(ours);
    lk_tokenizer_free(theirs);
    lk_error_clear(); /* weights need no tokenizer that can be read */
}

/* The one that was named, or else the data's. Only a prompt needs that of `source` after those. */
static lk_tokenizer *find_tokenizer(const char *folder, const lk_dataset_info *data,
                                    const char *source) {
    lk_tokenizer *tokenizer = lk_tokenizer_load(data && !folder ? data->schema : NULL, folder);
    if (!tokenizer || !is_bytes(tokenizer) || !source)
        return tokenizer;
    lk_tokenizer_free(tokenizer);
    return lk_language_tokenizer(source);
}

int main(int argc, char **argv) {
    lk_language_config config = LK_LANGUAGE_CONFIG;
    config.layers = USUAL_LAYERS, config.width = USUAL_WIDTH, config.heads = USUAL_HEADS;
    int64_t context = 128;
    const char *name = NULL, *tokenizer_folder = NULL;
    prompt p = NEW_PROMPT;
    const lk_flag flags[] = {
        {"context", LK_FLAG_INTEGER, &context, "tokens in a row", false},
        {"model", LK_FLAG_TEXT, &name, "gpt2, llama, or a folder with a config.json", false},
        {"layers", LK_FLAG_INTEGER, &config.layers, "transformer blocks", false},
        {"width", LK_FLAG_INTEGER, &config.width, "features of a token", false},
        {"heads", LK_FLAG_INTEGER, &config.heads, "attention heads", false},
        {"key-heads", LK_FLAG_INTEGER, &config.key_heads, "Llama: those they share; 0 for as many",
         false},
        {"hidden", LK_FLAG_INTEGER, &config.hidden, "Llama: the MLP's width; 0 for 8/3 of --width",
         false},
        {"prompt", LK_FLAG_TEXT, &p.text, "text to continue once training has finished", true},
        {"generate", LK_FLAG_INTEGER, &p.length, "most tokens to add to it", true},
        {"temperature", LK_FLAG_NUMBER, &p.temperature, "0 always takes the likeliest token", true},
        {"tokenizer", LK_FLAG_TEXT, &tokenizer_folder, "its folder (the data's, or that of --init)",
         true},
        {0},
    };
    lk_trainer_options options = LK_TRAINER_OPTIONS;
    options.about = "Trains GPT-2 or a Llama on text. --init may name a Hugging Face folder, which "
                    "sets the sizes.";
    options.flags = flags;
    lk_trainer *trainer = lk_trainer_new(argc, argv, &options);
    lk_model *model = lk_trainer_model(trainer);
    if (!model || lk_error_status() != LK_OK)
        return lk_trainer_finish(trainer);

    const char *init = lk_trainer_flag(trainer, "init");
    bool only_writes = init && p.text && !lk_trainer_flag(trainer, "data");
    const char *source = choose_model(name, init, only_writes, &config);
    if (only_writes) /* the trainer then names a --context that was in vain */
        context = config.context;
    const lk_dataset_info *data = only_writes ? NULL : open_data(trainer, source, context, &config);
    if (data && source)
        check_vocabulary(data->classes, source, config.vocab_size);
    else if (data)
        config.vocab_size = data->classes;
    if (lk_error_status() != LK_OK)
        return lk_trainer_finish(trainer);
    bool speaks = lk_comm_rank(lk_trainer_comm(trainer)) == 0;
    if (speaks && data && init)
        warn_of_other_tokens(data, init);
    if (speaks && tokenizer_folder && !p.text)
        fputs("train_gpt: warning: --tokenizer is only for --prompt; the data keeps the tokens "
              "that lockstep import gave it\n",
              stderr);
    if (speaks && !p.text &&
        (p.length != NEW_PROMPT.length || p.temperature != NEW_PROMPT.temperature))
        fputs("train_gpt: warning: --generate and --temperature are only for --prompt\n", stderr);
    p.tokenizer =
        p.text ? find_tokenizer(tokenizer_folder, data, source) : find_tokenizer(NULL, data, NULL);
    if (p.tokenizer)
        add_end_tokens(&config, p.tokenizer);
    if (p.text && strcmp(lk_trainer_flag(trainer, "shard-model"), "on") == 0)
        lk_fail(LK_BAD_INPUT, "--prompt needs the whole model, which --shard-model gives no rank");
    else if (p.text)
        read_prompt(&p, &config);
    language_model *net =
        language_model_new(model, &config, only_writes ? 0 : lk_trainer_dropout(trainer));
    if (net && !init)
        language_initialize(net, model);

    bool ready =
        net && (only_writes ? !lk_error_status() && lk_model_load_frozen(model, init) == LK_OK
                            : train(trainer, net));
    if (ready && p.text && speaks)
        generate(net, &p, &(generation_report){0});
    lk_tokenizer_free(p.tokenizer);
    int status = lk_trainer_finish(trainer);
    free(net);
    return status;
}
