/* A physics-informed network: it learns the solution of Burgers' equation
 *
 *   u_t + u u_x = (0.01 / pi) u_xx,   u(x, 0) = -sin(pi x),   u(-1, t) = u(1, t) = 0
 *
 * from the equation alone, with no data. The exact solution only measures its error.
 *
 *   mpirun -np 2 train_pinn --out burgers
 *   lockstep predict burgers --data points.csv -o u.csv     # with the columns x and t
 */
#include <lockstep/lockstep.h>

#include <math.h>
#include <stdlib.h>

#define PI 3.14159265358979323846
static const double viscosity = 0.01 / PI;

typedef struct {
    lk_sizes hidden;
    lk_layer *layer[64 + 1];
} network;

static lk_tensor *forward(const network *net, lk_tensor *h) {
    for (int i = 0; i < net->hidden.count; i++)
        h = lk_tanh(lk_forward(net->layer[i], h));
    return lk_forward(net->layer[net->hidden.count], h);
}

/* The initial state, plus a correction that vanishes at t = 0 and at both ends, and is odd in x as
 * the problem is. So those conditions hold exactly, and the loss needs only the equation. */
static lk_tensor *solution(const network *net, lk_tensor *points) {
    lk_tensor *x = lk_slice(points, 1, 0, 1), *t = lk_slice(points, 1, 1, 2);
    lk_tensor *mirrored = lk_concat((lk_tensor *[]){lk_neg(x), t}, 2, 1);
    lk_tensor *odd = lk_sub(forward(net, points), forward(net, mirrored));
    lk_tensor *envelope = lk_mul(t, lk_sub_scalar(lk_square(x), 1));
    return lk_sub(lk_mul(envelope, odd), lk_sin(lk_mul_scalar(x, PI)));
}

static void pass(void *net, lk_batch *batch) {
    /* lk_track makes the points a variable, in evaluation too. */
    lk_tensor *points = lk_track(lk_batch_field(batch, "x")); /* rows of x and t */
    lk_tensor *u = solution(net, points);
    lk_batch_output(batch, "y", u);

    /* A gradient is a tensor like any other, so it has gradients of its own. */
    lk_tensor *slopes = lk_gradient(u, points);
    lk_tensor *u_x = lk_slice(slopes, 1, 0, 1), *u_t = lk_slice(slopes, 1, 1, 2);
    lk_tensor *u_xx = lk_slice(lk_gradient(u_x, points), 1, 0, 1);
    lk_tensor *residual = lk_sub(lk_add(u_t, lk_mul(u, u_x)), lk_mul_scalar(u_xx, viscosity));

    /* The equation's terms are huge in the shock at x = 0, and would drown out the rest. */
    lk_tensor *weight = lk_add_scalar(lk_square(lk_slice(points, 1, 0, 1)), 0.001);
    lk_batch_loss(batch, "loss", lk_mean(lk_mul(weight, lk_square(residual))), 1);

    if (lk_is_eval()) {
        lk_tensor *exact = lk_batch_field(batch, "y");
        lk_tensor *error = lk_mean(lk_square(lk_sub(u, exact)));
        lk_batch_metric(batch, "relative_l2", lk_sqrt(lk_div(error, lk_mean(lk_square(exact)))));
    }
}

/* Each of these gives point i of a set as x, t and u. */
typedef void point_set(int64_t i, double point[3]);

/* Evenly scattered over x > 0, and then drawn towards the shock. u is not known. */
static void training_point(int64_t i, double point[3]) {
    double s = fmod((double)(i + 1) * 0.7548776662466927, 1);
    point[0] = s * (0.1 + 0.9 * s * s);
    point[1] = fmod((double)(i + 1) * 0.5698402909980532, 1);
    point[2] = 0;
}

/* A grid, with the Cole-Hopf solution: a mean of the initial state, by the trapezoidal rule. */
enum { GRID_X = 256, GRID_T = 101 };
static void test_point(int64_t i, double point[3]) {
    int64_t column = i % GRID_X, row = i / GRID_X;
    double x = point[0] = 2 * (double)column / (GRID_X - 1) - 1;
    double t = point[1] = (double)row / (GRID_T - 1), sum = 0, weights = 0;
    for (int k = -30; k <= 30; k++) {
        double z = k / 3.0, start = PI * (x - sqrt(4 * viscosity * t) * z);
        double weight = exp(-z * z - cos(start) / (2 * PI * viscosity));
        sum -= weight * sin(start);
        weights += weight;
    }
    point[2] = sum / weights;
}

/* This rank's share of a set, as fields for the trainer. */
static void make_fields(lk_fed_field fields[3], lk_comm *comm, point_set *set, int64_t points) {
    int64_t first, count;
    lk_comm_split_rows(comm, points, &first, &count);
    lk_tensor *rows = lk_empty(LK_SHAPE(count, 3), LK_F64);
    double *values = lk_data(rows);
    for (int64_t i = 0; values && i < count; i++)
        set(first + i, values + 3 * i);
    fields[0] = (lk_fed_field){"x", lk_slice(rows, 1, 0, 2), NULL};
    fields[1] = (lk_fed_field){"y", lk_slice(rows, 1, 2, 3), NULL};
    fields[2] = (lk_fed_field){0};
}

int main(int argc, char **argv) {
    network net = {.hidden = {4, {16, 16, 16, 16}}};
    int64_t test_every = 1000;
    lk_trainer_options options = LK_TRAINER_OPTIONS;
    options.about = "Solves Burgers' equation with a physics-informed network, on --batch points.";
    options.flags =
        (lk_flag[]){{"hidden", LK_FLAG_SIZES, &net.hidden, "widths of the tanh layers", false},
                    {"test-every", LK_FLAG_INTEGER, &test_every, "steps; 0: at the end", true},
                    {0}};
    options.defaults = "optimizer=lbfgs batch=1024 micro-batch=256 steps=12000 log-every=100 "
                       "x=x,t y=u"; /* the columns that the model file looks for in a table */
    lk_trainer *trainer = lk_trainer_new(argc, argv, &options);
    lk_model *model = lk_trainer_model(trainer);
    if (!model)
        return lk_trainer_finish(trainer);

    for (int i = 0; i <= net.hidden.count; i++)
        net.layer[i] = lk_linear_layer(model, lk_model_name(model, "layers.%d", i),
                                       i == 0 ? 2 : net.hidden.size[i - 1],
                                       i == net.hidden.count ? 1 : net.hidden.size[i]);
    lk_task task = LK_TASK;
    task.batch = pass;
    task.context = &net;
    task.replay = true;
    lk_status status = lk_trainer_start(trainer, &task);
    if (status != LK_OK)
        return lk_trainer_finish(trainer);

    /* Every step sees the same points, as L-BFGS needs. They are made on the host. */
    lk_fed_field training[3], test[3];
    lk_use_device(lk_cpu());
    make_fields(training, lk_trainer_comm(trainer), training_point,
                strtoll(lk_trainer_flag(trainer, "batch"), NULL, 10));
    make_fields(test, lk_trainer_comm(trainer), test_point, (int64_t)GRID_X * GRID_T);

    const lk_progress *progress = lk_trainer_progress(trainer);
    while (status == LK_OK && !progress->finished && !progress->stopped) {
        status = lk_trainer_feed_fields(trainer, LK_TRAIN, training);
        if (status == LK_OK &&
            (progress->finished || (test_every && progress->step % test_every == 0)))
            status = lk_trainer_feed_fields(trainer, LK_TEST, test);
    }
    return lk_trainer_finish(trainer);
}
