/* Feeds a small transformer one batch of up to three rows: with one target, with nine and with
 * none. --first and --rows choose among them; the trainer's flags apply. */
#include "lockstep/lockstep.h"

enum { TIME = 9, TOKENS = 7, WIDTH = 8, NO = LK_IGNORE };

static const int32_t inputs[][TIME] = {
    {3, 1, 4, 1, 5, 2, 6, 5, 3}, {2, 0, 1, 6, 2, 6, 1, 6, 2}, {1, 4, 1, 4, 2, 1, 3, 5, 6}};
static const int32_t targets[][TIME] = {{NO, NO, NO, NO, 2, NO, NO, NO, NO},
                                        {0, 1, 6, 2, 6, 1, 6, 2, 4},
                                        {NO, NO, NO, NO, NO, NO, NO, NO, NO}};

static lk_tensor *forward(void *context, lk_tensor *x) {
    for (lk_layer **layer = context; *layer; layer++)
        x = lk_forward(*layer, x);
    return x;
}

int main(int argc, char **argv) {
    int64_t first = 0, rows = 3, own_first, own_rows;
    lk_trainer_options options = LK_TRAINER_OPTIONS;
    options.flags = (const lk_flag[]){{"first", LK_FLAG_INTEGER, &first, "", false},
                                      {"rows", LK_FLAG_INTEGER, &rows, "", false},
                                      {0}};
    lk_trainer *trainer = lk_trainer_new(argc, argv, &options);
    lk_model *model = lk_trainer_model(trainer);
    lk_layer *layers[5] = {0};
    layers[0] = lk_embedding_layer(model, "tokens", TOKENS, WIDTH);
    layers[1] = lk_attention_layer(model, "attention", WIDTH, 2, true, 0);
    layers[2] = lk_layer_norm_layer(model, "norm", WIDTH);
    layers[3] = lk_linear_layer(model, "head", WIDTH, TOKENS);
    lk_trainer_start(trainer,
                     &(lk_task){sizeof(lk_task), forward, .context = layers, .replay = true});

    lk_comm_split_rows(lk_trainer_comm(trainer), rows, &own_first, &own_rows);
    lk_shape shape = LK_SHAPE(own_rows, TIME);
    lk_trainer_feed(trainer, lk_from_data(shape, LK_I32, inputs + first + own_first),
                    lk_from_data(shape, LK_I32, targets + first + own_first));
    return lk_trainer_finish(trainer);
}
