/* Trains any model that has been exported to ONNX, from the weights in its file.
 *
 *   mpirun -np 2 train_onnx --model net.onnx --data images.h5 --out run --epochs 10
 *   train_onnx --model bert.onnx --data reviews.h5 --y labels --out run --dry-run
 *
 * lk_onnx_load reads the graph and lk_onnx_forward runs it. The rest of this file decides which
 * field goes to which input, and what each output is compared with; docs/onnx.md has the rules. */
#include <lockstep/lockstep.h>

#include <string.h>

enum { MOST_PORTS = 64, NAME_BYTES = 64 };

/* What becomes of an output. The first six are the words of --loss. */
typedef enum { DEFAULT, MSE, MAE, HUBER, CROSS_ENTROPY, BINARY, IS_LOSS, ONLY_PREDICTED } use;
static const char *const loss_names[] = {"default", "mse", "mae", "huber", "cross-entropy", "bce"};

typedef struct {
    lk_onnx *graph;
    const lk_onnx_info *info;
    const lk_dataset_info *data;
    use use[MOST_PORTS];
    int terms;
    uint64_t labels; /* a bit for each input that only a loss within the graph reads */
    const char *input_field[MOST_PORTS], *output_field[MOST_PORTS];
} task_state;

static int find_loss(const char *word) {
    for (int kind = DEFAULT; kind < IS_LOSS; kind++)
        if (strcmp(loss_names[kind], word) == 0)
            return kind;
    return -1;
}

/* One item of --loss: KIND for every output, OUTPUT=KIND, or OUTPUT if it is a loss itself. */
static lk_status read_loss(task_state *s, char *item) {
    char *equals = strchr(item, '=');
    int kind = find_loss(equals ? equals + 1 : item), matches = 0;
    if (equals)
        *equals = 0;
    for (int i = 0; i < s->info->output_count && (kind >= 0 || !equals); i++) {
        if ((equals || kind < 0) && strcmp(s->info->outputs[i]->name, item) != 0)
            continue;
        s->use[i] = kind < 0 ? IS_LOSS : (use)kind;
        matches++;
    }
    if (matches > 0)
        return LK_OK;
    return lk_fail(LK_BAD_INPUT,
                   "--loss %s%s%s: give mse, mae, huber, cross-entropy, bce or default, an output "
                   "such as %s, or OUTPUT=LOSS",
                   item, equals ? "=" : "", equals ? equals + 1 : "", s->info->outputs[0]->name);
}

/* Without --loss, an output with no axes is the loss; if there is none, each has the default. */
static lk_status choose_losses(task_state *s, const char *list) {
    bool has_scalar = false;
    for (int i = 0; i < s->info->output_count; i++)
        has_scalar |= s->info->outputs[i]->shape.ndim == 0;
    for (int i = 0; i < s->info->output_count; i++)
        s->use[i] = !list && s->info->outputs[i]->shape.ndim == 0 ? IS_LOSS
                    : list || has_scalar                          ? ONLY_PREDICTED
                                                                  : DEFAULT;
    while (list) {
        char item[2 * NAME_BYTES];
        size_t length = strcspn(list, ",");
        snprintf(item, sizeof item, "%.*s", (int)length, list);
        if (read_loss(s, item) != LK_OK)
            return LK_BAD_INPUT;
        list = list[length] ? list + length + 1 : NULL;
    }
    uint64_t for_predictions = 0;
    for (int i = 0; i < s->info->output_count; i++) {
        *(s->use[i] == IS_LOSS ? &s->labels : &for_predictions) |= s->info->outputs[i]->needs;
        s->terms += s->use[i] != ONLY_PREDICTED;
    }
    /* If the loss is all that a graph gives, its first input is taken for the data. */
    s->labels &= ~(for_predictions ? for_predictions : 1);
    return LK_OK;
}

typedef struct {
    char text[2 * MOST_PORTS * (NAME_BYTES + 8)];
    int count;
} field_list;

static void declare(field_list *list, const char *name, const char *kind) {
    size_t used = strlen(list->text);
    snprintf(list->text + used, sizeof list->text - used, "%s%s%s", list->count++ ? "," : "", name,
             kind);
}

/* Fields have the names of the inputs and outputs, or are x and y if there is one of each. */
static const lk_dataset_info *open_data(lk_trainer *trainer, task_state *s, int64_t context) {
    field_list inputs = {0}, targets = {0};
    const char *label = NULL;
    for (int i = 0; i < s->info->input_count; i++) {
        const lk_onnx_port *input = s->info->inputs[i];
        declare(s->labels >> i & 1 ? &targets : &inputs, input->name,
                lk_dtype_is_float(input->dtype) ? "" : ":index");
        label = s->labels >> i & 1 ? input->name : label;
    }
    int predictions = 0;
    for (int i = 0; i < s->info->output_count; i++) {
        if (s->use[i] < IS_LOSS)
            declare(&targets, s->info->outputs[i]->name,
                    s->use[i] == DEFAULT || s->use[i] == CROSS_ENTROPY ? ":auto" : "");
        predictions += s->use[i] != IS_LOSS;
    }
    bool plain = inputs.count == 1 && targets.count == 1;
    for (int i = 0; i < s->info->input_count; i++)
        s->input_field[i] = !plain ? s->info->inputs[i]->name : s->labels >> i & 1 ? "y" : "x";
    for (int i = 0; i < s->info->output_count; i++) {
        /* The one prediction beside a loss of one label is taken to predict that label. */
        bool is_for_label = label && targets.count == 1 && predictions == 1;
        const char *name = is_for_label ? label : s->info->outputs[i]->name;
        s->output_field[i] = plain && (is_for_label || s->use[i] < IS_LOSS) ? "y" : name;
    }
    if (context > 0 && !plain)
        lk_fail(LK_BAD_INPUT, "--context is for a model with one input and one target");
    return plain ? lk_trainer_data(trainer, context)
                 : lk_trainer_fields(trainer, inputs.text, targets.text);
}

static bool is_predicted(const task_state *s, const char *field) {
    for (int i = 0; i < s->info->output_count; i++)
        if (s->use[i] != IS_LOSS && strcmp(s->output_field[i], field) == 0)
            return true;
    return false;
}

/* What would otherwise train wrongly without a word. */
static void check_fields(const task_state *s) {
    for (int i = 0; i < s->info->input_count; i++) {
        const lk_field_info *field = lk_dataset_field(s->data, s->input_field[i]);
        if (field->mean && !lk_dtype_is_float(s->info->inputs[i]->dtype))
            lk_fail(LK_BAD_INPUT,
                    "--standardize cannot apply to %s, which the model takes as "
                    "integers",
                    field->name);
        if (field->is_target && field->masked)
            lk_fail(LK_BAD_INPUT,
                    "%s has missing values, which a loss within the graph cannot "
                    "leave out",
                    field->name);
        if (field->is_target && field->mean && !is_predicted(s, field->name))
            lk_fail(LK_BAD_INPUT,
                    "--standardize: no one output predicts %s, so none could be "
                    "given back in its units",
                    field->name);
    }
    for (int i = 0; i < s->info->output_count; i++)
        if (s->use[i] >= MSE && s->use[i] <= HUBER &&
            lk_dataset_field(s->data, s->output_field[i])->classes)
            lk_fail(LK_BAD_INPUT,
                    "--loss %s needs values, and the targets are classes; add --task "
                    "regression",
                    loss_names[s->use[i]]);
}

/* PyTorch scores a grid of labels as [rows, classes, grid...], and Lockstep with the classes last.
 * A sequence [rows, n, n] could be either, and is left as it is. */
static lk_tensor *classes_last(lk_tensor *scores, lk_tensor *labels) {
    lk_shape shape = lk_shape_of(scores), grid = lk_shape_of(labels);
    int axes[LK_MAX_AXES] = {0};
    bool fits = shape.ndim == grid.ndim + 1 && (shape.ndim > 3 || shape.size[1] != grid.size[1]);
    for (int axis = 1; axis < shape.ndim; axis++) {
        axes[axis] = axis + 1 < shape.ndim ? axis + 1 : 1;
        fits &= axis == grid.ndim || shape.size[axis + 1] == grid.size[axis];
    }
    return fits && shape.ndim > 2 ? lk_permute(scores, axes) : scores;
}

/* What may be meant, but more often is not. */
static void warn_of_scores(const task_state *s, bool is_text) {
    for (int i = 0; i < s->info->output_count; i++) {
        const lk_onnx_port *y = s->info->outputs[i];
        if (s->use[i] != CROSS_ENTROPY && s->use[i] != BINARY &&
            !(s->use[i] == DEFAULT && lk_dataset_field(s->data, s->output_field[i])->classes))
            continue;
        if (strcmp(y->op, "Softmax") == 0 || strcmp(y->op, "Sigmoid") == 0)
            fprintf(stderr,
                    "train_onnx: warning: %s comes from a %s, but the loss takes logits; export "
                    "the model without that\n",
                    y->name, y->op);
        if (!is_text && y->shape.ndim == 3 && y->shape.size[1] > 1 &&
            y->shape.size[1] == y->shape.size[2])
            fprintf(stderr,
                    "train_onnx: warning: either axis of %s could hold the classes; the last is "
                    "taken, unlike in PyTorch\n",
                    y->name);
    }
}

static lk_tensor *loss_of(lk_batch *batch, use kind, const char *field, lk_tensor *output) {
    lk_tensor *target = lk_batch_field(batch, field), *mask = lk_batch_mask(batch, field);
    bool are_labels = !lk_dtype_is_float(lk_dtype_of(target));
    if (kind == CROSS_ENTROPY && !are_labels)
        return lk_soft_cross_entropy(output, target, LK_NONE);
    if (kind == DEFAULT || kind == CROSS_ENTROPY)
        return lk_batch_default_loss(batch, field, output);
    output = lk_reshape(output, lk_shape_of(target));
    return kind == MSE   ? lk_mse(output, target, mask)
           : kind == MAE ? lk_mae(output, target, mask)
           : kind == HUBER
               ? lk_huber(output, target, 1, mask)
               : lk_binary_cross_entropy_logits(
                     output, lk_cast(target, lk_promote(lk_dtype_of(output), LK_F32)), mask);
}

static void use_output(const task_state *s, lk_batch *batch, int index, lk_tensor *output) {
    const char *name = s->info->outputs[index]->name, *field = s->output_field[index];
    use kind = s->use[index];
    const lk_field_info *target = NULL;
    for (int i = 0; kind != IS_LOSS && i < s->data->field_count; i++)
        if (s->data->fields[i]->is_target && strcmp(s->data->fields[i]->name, field) == 0)
            target = s->data->fields[i];
    lk_tensor *labels = target && target->classes ? lk_batch_field(batch, field) : NULL;
    output = labels ? classes_last(output, labels) : output;
    /* One logit for two classes. The sizes of a row decide, since a rank may have no rows. */
    lk_shape row = lk_shape_of(output);
    row.size[0] = 1;
    if (labels && kind == DEFAULT && target->classes == 2 &&
        lk_shape_count(row) == lk_shape_count(target->shape))
        kind = BINARY;

    char term[2 * NAME_BYTES];
    snprintf(term, sizeof term, s->terms > 1 ? "%.50s_loss" : "loss", name);
    if (kind == IS_LOSS) {
        lk_batch_loss(batch, term, lk_ndim(output) == 0 ? output : lk_mean(output), 1);
        return;
    }
    lk_batch_output(batch, field, output);
    if (kind != ONLY_PREDICTED)
        lk_batch_loss(batch, term, loss_of(batch, kind, field, output), 1);
    snprintf(term, sizeof term, s->terms > 1 ? "%.50s_accuracy" : "accuracy", name);
    if (labels && lk_is_eval() && (kind == BINARY || lk_ndim(output) == lk_ndim(labels) + 1))
        lk_batch_score(batch, term, LK_ACCURACY, output, labels, lk_batch_mask(batch, field));
}

static void pass(void *context, lk_batch *batch) {
    const task_state *s = context;
    lk_tensor *inputs[MOST_PORTS], *outputs[MOST_PORTS];
    for (int i = 0; i < s->info->input_count; i++)
        inputs[i] = lk_batch_field(batch, s->input_field[i]);
    if (lk_onnx_forward(s->graph, inputs, outputs) != LK_OK) {
        lk_batch_output(batch, "y", NULL); /* fails the step, with the graph's message */
        return;
    }
    for (int i = 0; i < s->info->output_count; i++)
        use_output(s, batch, i, outputs[i]);
}

static void train(lk_trainer *trainer, task_state *s, bool is_text) {
    lk_task task = LK_TASK;
    task.batch = pass;
    task.context = s;
    task.replay = true;
    bool is_first = lk_comm_rank(lk_trainer_comm(trainer)) == 0;
    if (s->info->warning && is_first)
        fprintf(stderr, "train_onnx: warning: %s\n", s->info->warning);
    if (is_first)
        warn_of_scores(s, is_text);
    bool dry_run = strcmp(lk_trainer_flag(trainer, "dry-run"), "on") == 0;
    if (lk_trainer_start(trainer, &task) == LK_OK && dry_run && is_first)
        lk_onnx_print(s->graph, stdout);
    while (lk_trainer_step(trainer)) {
    }
}

int main(int argc, char **argv) {
    const char *path = NULL, *loss = NULL;
    int64_t context = 0;
    const lk_flag flags[] = {
        {.name = "model", .type = LK_FLAG_TEXT, .value = &path, .help = "the ONNX file"},
        {.name = "loss",
         .type = LK_FLAG_TEXT,
         .value = &loss,
         .help = "mse, mae, huber, cross-entropy or bce; an output that is the loss; or "
                 "OUTPUT=LOSS,..."},
        {.name = "context",
         .type = LK_FLAG_INTEGER,
         .value = &context,
         .help = "for a dataset of text: the tokens in a row"},
        {0},
    };
    lk_trainer_options options = LK_TRAINER_OPTIONS;
    options.about = "Trains the model in an ONNX file, starting from its own weights.";
    options.flags = flags;
    options.defaults = "dropout="; /* the graph's own rates */
    lk_trainer *trainer = lk_trainer_new(argc, argv, &options);

    lk_model *model = lk_trainer_model(trainer);
    if (model && !path)
        lk_fail(LK_BAD_INPUT, "--model must name an ONNX file; see --help");
    task_state s = {.graph = model ? lk_onnx_load(path, model) : NULL};
    if (s.graph) {
        s.info = lk_onnx_describe(s.graph);
        if (lk_trainer_flag(trainer, "dropout"))
            lk_onnx_set_dropout(s.graph, lk_trainer_dropout(trainer));
        if (choose_losses(&s, loss) == LK_OK)
            s.data = open_data(trainer, &s, context);
    }
    if (s.data) {
        check_fields(&s);
        train(trainer, &s, context > 0);
    }
    int status = lk_trainer_finish(trainer);
    lk_onnx_free(s.graph);
    return status;
}
