/* Two inputs and two targets: from a weather station's readings and its number, tomorrow's
 * temperature and rain. Each target has gaps of its own, where its sensor was down.
 *
 *   mpirun -np 2 train_stations --data stations.h5 --out run --holdout 0.2 --standardize
 *   lockstep evaluate run --data next-year.h5
 *   lockstep predict run --data today.h5 -o tomorrow.csv
 *
 * The file has the datasets readings [N, K], station [N], temperature [N] and rain [N]. For other
 * names, give --x readings=NAME,station=NAME and likewise --y. */
#include <lockstep/lockstep.h>

enum { WIDTH = 32 };

typedef struct {
    lk_layer *readings, *station, *temperature, *rain;
} network;

/* The trainer calls this on each rank's part of a batch. Every term and metric still comes out as
 * that of the whole batch, however the gaps fall. */
static void pass(void *context, lk_batch *batch) {
    const network *net = context;
    lk_tensor *hidden = lk_tanh(lk_add(lk_forward(net->readings, lk_batch_field(batch, "readings")),
                                       lk_forward(net->station, lk_batch_field(batch, "station"))));
    lk_tensor *temperature = lk_forward(net->temperature, hidden);
    lk_tensor *rain = lk_forward(net->rain, hidden);

    /* What the model file predicts. Named as a target, an output comes back in its units. */
    lk_batch_output(batch, "temperature", temperature);
    lk_batch_output(batch, "rain", rain);

    /* A mask is 0 where a value is missing. */
    lk_tensor *degrees = lk_batch_field(batch, "temperature");
    lk_tensor *has_degrees = lk_batch_mask(batch, "temperature");
    lk_tensor *gauge = lk_batch_field(batch, "rain"), *has_gauge = lk_batch_mask(batch, "rain");
    lk_batch_loss(batch, "temperature_mse", lk_mse(temperature, degrees, has_degrees), 1);
    lk_batch_loss(batch, "rain_mae", lk_mae(rain, gauge, has_gauge), 0.5);
    lk_batch_score(batch, "temperature_r2", LK_R2, temperature, degrees, has_degrees);
}

int main(int argc, char **argv) {
    lk_trainer_options options = LK_TRAINER_OPTIONS;
    options.about = "Trains on the named fields readings, station, temperature and rain.";
    lk_trainer *trainer = lk_trainer_new(argc, argv, &options);

    const lk_dataset_info *data =
        lk_trainer_fields(trainer, "readings,station:index", "temperature,rain");
    if (!data)
        return lk_trainer_finish(trainer);
    int64_t readings = lk_shape_count(lk_dataset_field(data, "readings")->shape);
    int64_t stations = lk_dataset_field(data, "station")->classes;

    lk_model *model = lk_trainer_model(trainer);
    network net;
    net.readings = lk_linear_layer(model, "readings", readings, WIDTH);
    net.station = lk_embedding_layer(model, "station", stations, WIDTH);
    net.temperature = lk_linear_layer(model, "temperature", WIDTH, 1);
    net.rain = lk_linear_layer(model, "rain", WIDTH, 1);

    lk_task task = LK_TASK;
    task.batch = pass;
    task.context = &net;
    task.replay = true;
    lk_trainer_start(trainer, &task);
    while (lk_trainer_step(trainer)) {
    }
    return lk_trainer_finish(trainer);
}
