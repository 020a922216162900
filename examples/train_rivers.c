/* An LSTM on series with gaps: from the last weeks of weather, and a few numbers that describe a
 * basin, the flow of its river. Each basin is a file, of any length.
 *
 *   mpirun -np 2 train_rivers --data basins --out run --standardize-channels --skip-gaps \
 *       --x weather=rain@0:30+heat@0:30,basin=area+slope --y flow@29 --holdout 0.2 --holdout-last
 *   lockstep evaluate run --data other-basins
 *   lockstep predict run --data new-basin.nc -o flow.nc
 *
 * --skip-gaps leaves out the windows that lack a day of weather or have no flow at all. With
 * --y flow@20:30 a window has ten targets, and those that are missing do not count. Without
 * --holdout-last whole basins are held out, which tests the model on rivers that have no gauge. */
#include <lockstep/lockstep.h>

typedef struct {
    lk_layer *lstm, *head;
    int64_t variables, days, numbers;
    double dropout;
} network;

static void pass(void *context, lk_batch *batch) {
    const network *net = context;
    lk_tensor *weather = lk_batch_field(batch, "weather"), *basin = lk_batch_field(batch, "basin");
    int64_t rows = lk_size(weather, 0);

    /* The LSTM takes [rows, days, features], and sees the basin's numbers on every day. */
    weather = lk_transpose(lk_reshape(weather, LK_SHAPE(rows, net->variables, net->days)), 1, 2);
    basin = lk_broadcast_to(lk_unsqueeze(basin, 1), LK_SHAPE(rows, net->days, net->numbers));
    lk_tensor *states = lk_forward(net->lstm, lk_concat((lk_tensor *[]){weather, basin}, 2, -1));

    /* Each target comes from the state of its day; the days before them fill the LSTM's memory. */
    lk_tensor *gauge = lk_batch_field(batch, "flow"), *measured = lk_batch_mask(batch, "flow");
    lk_tensor *last = lk_slice(states, 1, net->days - lk_size(gauge, 1), net->days);
    lk_tensor *flow = lk_forward(net->head, lk_dropout(last, net->dropout));
    flow = lk_reshape(flow, lk_shape_of(gauge));

    lk_batch_output(batch, "flow", flow);
    lk_batch_loss(batch, "mse", lk_mse(flow, gauge, measured), 1);
    /* Hydrologists know R2 as the Nash-Sutcliffe efficiency. */
    lk_batch_score(batch, "nse", LK_R2, flow, gauge, measured);
}

int main(int argc, char **argv) {
    int64_t hidden = 64;
    const lk_flag flags[] = {
        {"hidden", LK_FLAG_INTEGER, &hidden, "size of the LSTM's state", false}, {0}};
    lk_trainer_options options = LK_TRAINER_OPTIONS;
    options.about = "Trains an LSTM on the named fields weather, basin and flow.";
    options.flags = flags;
    lk_trainer *trainer = lk_trainer_new(argc, argv, &options);

    const lk_dataset_info *data = lk_trainer_fields(trainer, "weather,basin", "flow");
    if (!data)
        return lk_trainer_finish(trainer);
    /* A row of weather is [variables, days], or [days] if there is one variable. */
    lk_shape weather = lk_dataset_field(data, "weather")->shape;
    network net = {.days = weather.size[weather.ndim - 1],
                   .numbers = lk_shape_count(lk_dataset_field(data, "basin")->shape),
                   .dropout = lk_trainer_dropout(trainer)};
    net.variables = lk_shape_count(weather) / net.days;

    lk_model *model = lk_trainer_model(trainer);
    net.lstm =
        lk_recurrent_layer(model, "lstm", LK_LSTM, net.variables + net.numbers, hidden, NULL);
    net.head = lk_linear_layer(model, "head", hidden, 1);

    lk_task task = LK_TASK;
    task.batch = pass;
    task.context = &net;
    task.replay = true;
    lk_trainer_start(trainer, &task);
    while (lk_trainer_step(trainer)) {
    }
    return lk_trainer_finish(trainer);
}
