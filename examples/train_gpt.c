/* GPT-2 of any size: from scratch or from published weights, and then writing text.
 *
 *   lockstep import book.txt -o bytes.h5 --holdout 0.05
 *   mpirun -np 2 train_gpt --data bytes.h5 --out run --batch 16 --prompt "In the beginning"
 *
 *   lockstep import book.txt -o tokens.h5 --holdout 0.05 --tokenizer gpt2
 *   mpirun -np 2 train_gpt --data tokens.h5 --init gpt2 --out tuned --batch 8 --lr 3e-5
 *
 *   train_gpt --init gpt2 --prompt "Once upon a time"
 *
 * Read train_mlp.c first: it shows the trainer, and why no call's result needs a check. */
#include <lockstep/lockstep.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { MOST_BLOCKS = 1024 };

typedef struct {
    lk_layer *attention_norm, *attention, *mlp_norm, *expand, *contract;
} block;

typedef struct {
    lk_gpt2_sizes sizes;
    double dropout;
    lk_tensor *tokens, *positions; /* the two embeddings, [entries, width] */
    block blocks[MOST_BLOCKS];
    lk_layer *final_norm;
} gpt;

/* The names are GPT-2's own, so its published weights load into this model. */
static void build(gpt *net, lk_model *model) {
    int64_t width = net->sizes.width;
    if (net->sizes.layers > MOST_BLOCKS) {
        lk_fail(LK_BAD_INPUT, "--layers can be at most %d", MOST_BLOCKS);
        return;
    }
    net->tokens = lk_model_parameter(model, "wte.weight",
                                     lk_zeros(LK_SHAPE(net->sizes.vocab_size, width), LK_F32));
    net->positions = lk_model_parameter(model, "wpe.weight",
                                        lk_zeros(LK_SHAPE(net->sizes.context, width), LK_F32));
    lk_model_skip_muon(model, "w?e.weight"); /* Muon is for the blocks' matrices */
    for (int i = 0; i < net->sizes.layers; i++) {
#define NAME(part) lk_model_name(model, "h.%d." part, i)
        block *b = &net->blocks[i];
        b->attention_norm = lk_layer_norm_layer(model, NAME("ln_1"), width);
        b->attention =
            lk_attention_layer(model, NAME("attn"), width, net->sizes.heads, true, net->dropout);
        b->mlp_norm = lk_layer_norm_layer(model, NAME("ln_2"), width);
        b->expand = lk_linear_layer(model, NAME("mlp.c_fc"), width, 4 * width);
        b->contract = lk_linear_layer(model, NAME("mlp.c_proj"), 4 * width, width);
    }
    net->final_norm = lk_layer_norm_layer(model, "ln_f", width);
}

/* GPT-2 starts every matrix from small normal values. */
static void initialize(lk_model *model) {
    for (int i = 0; i < lk_model_tensor_count(model); i++) {
        lk_tensor *weight = lk_model_tensor(model, i);
        if (lk_ndim(weight) != 2)
            continue;
        lk_tensor *values = lk_normal(lk_shape_of(weight), LK_F32, 0, 0.02);
        lk_assign(weight, values);
        lk_free(values);
    }
}

/* x + dropout(layer(input)). Without dropout, the layer adds x as it writes its result. */
static lk_tensor *add_branch(const gpt *net, lk_tensor *x, const lk_layer *layer,
                             lk_tensor *input) {
    if (net->dropout == 0)
        return lk_forward_fused(layer, input, x, LK_IDENTITY);
    return lk_add(x, lk_dropout(lk_forward(layer, input), net->dropout));
}

/* Tokens [batch, time] to features [batch, time, width]. */
static lk_tensor *features(const gpt *net, lk_tensor *tokens) {
    lk_tensor *x = lk_add(lk_embedding(tokens, net->tokens),
                          lk_slice(net->positions, 0, 0, lk_size(tokens, 1)));
    x = lk_dropout(x, net->dropout);
    for (const block *b = net->blocks; b < net->blocks + net->sizes.layers; b++) {
        lk_block_begin(); /* with --recompute, only a block's result is kept for backward */
        x = add_branch(net, x, b->attention, lk_forward(b->attention_norm, x));
        lk_tensor *hidden =
            lk_forward_fused(b->expand, lk_forward(b->mlp_norm, x), LK_NONE, LK_GELU);
        x = lk_block_end(add_branch(net, x, b->contract, hidden));
    }
    return lk_forward(net->final_norm, x);
}

/* A score for each token that might come next. Using the token embedding again ties the two. */
static lk_tensor *scores(const gpt *net, lk_tensor *x) {
    return lk_linear(x, net->tokens, LK_NONE, LK_IDENTITY);
}

static lk_tensor *forward(void *net, lk_tensor *tokens) {
    return scores(net, features(net, tokens));
}

typedef struct {
    const char *prompt, *tokenizer_folder;
    int64_t length;
    double temperature;
    lk_tokenizer *tokenizer;
    const int32_t *prompt_tokens; /* the tokenizer owns them */
    size_t prompt_count;
} writer;

/* Done before training, so that a mistake does not show only after it. */
static void read_prompt(writer *w, int64_t vocab_size) {
    w->tokenizer =
        w->tokenizer_folder ? lk_tokenizer_open(w->tokenizer_folder) : lk_tokenizer_bytes();
    if (lk_tokenizer_encode(w->tokenizer, w->prompt, strlen(w->prompt), true, &w->prompt_tokens,
                            &w->prompt_count) != LK_OK)
        return;
    int64_t size = lk_tokenizer_size(w->tokenizer);
    if (size > vocab_size || (!w->tokenizer_folder && size != vocab_size))
        lk_fail(LK_BAD_INPUT,
                "the model has %lld tokens and the prompt's tokenizer %lld; see --tokenizer",
                (long long)vocab_size, (long long)size);
    else if (w->prompt_count == 0)
        lk_fail(LK_BAD_INPUT, "--prompt is empty");
    else if (!(w->temperature >= 0) || w->length > INT32_MAX)
        lk_fail(LK_BAD_INPUT, "--temperature must not be negative, nor --generate above 2^31 - 1");
}

/* The best score plus Gumbel noise, -log(-log(uniform)), is a draw from the softmax. */
static int32_t next_token(const gpt *net, const writer *w, const int32_t *history, int64_t count) {
    int64_t seen = count < net->sizes.context ? count : net->sizes.context;
    lk_tensor *x = features(net, lk_from_data(LK_SHAPE(1, seen), LK_I32, history + count - seen));
    lk_tensor *score =
        lk_slice(scores(net, lk_slice(x, 1, -1, LK_TO_END)), 2, 0, lk_tokenizer_size(w->tokenizer));
    lk_tensor *noise = lk_log(lk_neg(lk_log(lk_uniform(lk_shape_of(score), LK_F32, 1e-30, 1))));
    int32_t token = -1;
    lk_read(lk_argmax(lk_sub(score, lk_mul_scalar(noise, w->temperature)), 2), LK_I32, &token);
    return token;
}

static void generate(const gpt *net, const writer *w) {
    int64_t count = (int64_t)w->prompt_count, end = count + w->length;
    int32_t *history = malloc((size_t)end * sizeof *history);
    if (!history) {
        lk_fail(LK_OUT_OF_MEMORY, "--generate is too large");
        return;
    }
    memcpy(history, w->prompt_tokens, w->prompt_count * sizeof *history);
    fputs(w->prompt, stdout);

    /* Outside the trainer, a pool of our own frees each token's tensors. */
    lk_pool *pool = lk_pool_new();
    lk_pool_enter(pool);
    lk_eval_begin();
    lk_random_position(0, 0, 0); /* the text depends on the weights and --seed alone */
    for (; count < end; count++, lk_pool_clear(pool)) {
        history[count] = next_token(net, w, history, count);
        const char *text;
        size_t bytes;
        if (history[count] < 0 || history[count] == lk_tokenizer_end_of_text(w->tokenizer) ||
            lk_tokenizer_decode(w->tokenizer, &history[count], 1, &text, &bytes) != LK_OK)
            break;
        fwrite(text, 1, bytes, stdout);
        fflush(stdout);
    }
    putchar('\n');
    lk_eval_end();
    lk_pool_free(pool);
    free(history);
}

/* The data gives the vocabulary and the flags the other sizes, unless a Hugging Face folder has.
 * Rows may then be shorter than its context. */
static void open_data(lk_trainer *trainer, const char *folder, int64_t context,
                      lk_gpt2_sizes *sizes) {
    if (!folder)
        sizes->context = context;
    if (lk_error_status() == LK_OK && (context < 1 || context > sizes->context))
        lk_fail(LK_BAD_INPUT, "--context %lld does not fit a model of %lld positions",
                (long long)context, (long long)sizes->context);
    const lk_dataset_info *data = lk_trainer_data(trainer, context);
    if (data && !folder)
        sizes->vocab_size = data->classes;
    if (data && data->classes != sizes->vocab_size)
        lk_fail(LK_BAD_INPUT,
                "the data has a vocabulary of %lld but %s has %lld; import the text with "
                "--tokenizer %s",
                (long long)data->classes, folder, (long long)sizes->vocab_size, folder);
}

/* The targets are the next tokens, so the trainer's own loss is the right one. Returns whether the
 * run reached its end. */
static bool train(lk_trainer *trainer, gpt *net) {
    lk_task task = LK_TASK;
    task.forward = forward;
    task.context = net;
    task.replay = true;
    lk_trainer_start(trainer, &task);
    while (lk_trainer_step(trainer)) {
    }
    bool dry_run = strcmp(lk_trainer_flag(trainer, "dry-run"), "on") == 0;
    return lk_trainer_progress(trainer)->finished && lk_error_status() == LK_OK && !dry_run;
}

/* A Hugging Face folder, unlike a checkpoint or a run's folder. */
static bool has_config(const char *path) {
    char config[4096];
    struct stat facts;
    return path && snprintf(config, sizeof config, "%s/config.json", path) > 0 &&
           stat(config, &facts) == 0;
}

int main(int argc, char **argv) {
    static gpt net = {.sizes = {.layers = 4, .width = 256, .heads = 4}};
    int64_t context = 128;
    writer w = {.length = 200, .temperature = 0.8};
    const lk_flag flags[] = {
        {"context", LK_FLAG_INTEGER, &context, "tokens in a row", false},
        {"layers", LK_FLAG_INTEGER, &net.sizes.layers, "transformer blocks", false},
        {"width", LK_FLAG_INTEGER, &net.sizes.width, "features of a token", false},
        {"heads", LK_FLAG_INTEGER, &net.sizes.heads, "attention heads", false},
        {"prompt", LK_FLAG_TEXT, &w.prompt, "text to continue once training has finished", true},
        {"generate", LK_FLAG_INTEGER, &w.length, "most tokens to add to it", true},
        {"temperature", LK_FLAG_NUMBER, &w.temperature, "0 always takes the likeliest token", true},
        {"tokenizer", LK_FLAG_TEXT, &w.tokenizer_folder, "its folder (that of --init, or bytes)",
         true},
        {0},
    };
    lk_trainer_options options = LK_TRAINER_OPTIONS;
    options.about =
        "Trains GPT-2 on text. --init may name a Hugging Face folder, which sets the sizes.";
    options.flags = flags;
    lk_trainer *trainer = lk_trainer_new(argc, argv, &options);

    const char *init = lk_trainer_flag(trainer, "init"), *folder = has_config(init) ? init : NULL;
    bool only_writes = folder && w.prompt && !lk_trainer_flag(trainer, "data");
    lk_model *model = lk_trainer_model(trainer);
    if (model && folder)
        lk_gpt2_read_sizes(folder, &net.sizes);
    if (!only_writes)
        open_data(trainer, folder, context, &net.sizes);
    if (!model || lk_error_status() != LK_OK)
        return lk_trainer_finish(trainer);
    if (!w.tokenizer_folder && net.sizes.vocab_size != 256)
        w.tokenizer_folder = folder;
    if (w.prompt && strcmp(lk_trainer_flag(trainer, "shard-model"), "on") == 0)
        lk_fail(LK_BAD_INPUT, "--prompt needs the whole model, which --shard-model gives no rank");
    else if (w.prompt)
        read_prompt(&w, net.sizes.vocab_size);
    net.dropout = lk_trainer_dropout(trainer);
    build(&net, model);
    if (!init)
        initialize(model);

    bool ready = only_writes ? !lk_error_status() && lk_model_load(model, folder) == LK_OK
                             : train(trainer, &net);
    if (ready && w.prompt && lk_comm_rank(lk_trainer_comm(trainer)) == 0)
        generate(&net, &w);
    lk_tokenizer_free(w.tokenizer);
    return lk_trainer_finish(trainer);
}
