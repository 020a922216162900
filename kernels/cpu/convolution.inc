/* Convolution by its definition, for each float type. */

/* One tap, between the channels at one place of x and those from `first` to `end` at one of y. */
static void TYPED(apply_tap)(const lk_convolution_task *task, real *x, real *tap, real *y,
                             int64_t first, int64_t end) {
    int64_t fan = task->weight->shape[1], taps = task->weight->shape[2];
    for (int64_t o = first; o < end; o++) {
        real *group = x + o / (task->outputs / task->params->groups) * fan;
        real *weight = tap + o * fan * taps;
        for (int64_t i = 0; i < fan; i++) {
            if (task->pass == LK_CONVOLVE_FORWARD)
                y[o] += group[i] * weight[i * taps];
            else if (task->pass == LK_CONVOLVE_INPUT_GRAD)
                group[i] += y[o] * weight[i * taps];
            else
                weight[i * taps] += y[o] * group[i];
        }
    }
}

static void TYPED(convolve_row)(const lk_convolution_task *task, int64_t row, int64_t first,
                                int64_t end) {
    int64_t image = task->x->shape[1] * task->inputs, places = task->y->shape[1];
    real *x = (real *)lk_address(task->x) + row * image, *weight = lk_address(task->weight);
    const real *bias = task->bias ? lk_address(task->bias) : NULL;
    if (task->pass == LK_CONVOLVE_INPUT_GRAD)
        memset(x, 0, (size_t)image * sizeof *x);
    for (int64_t place = 0; place < places; place++) {
        real *y = (real *)lk_address(task->y) + (row * places + place) * task->outputs;
        for (int64_t o = first; task->pass == LK_CONVOLVE_FORWARD && o < end; o++)
            y[o] = bias ? bias[o] : 0;
        for (int64_t tap = 0; tap < task->weight->shape[2]; tap++) {
            int64_t source = lk_tap_source(task->params->window, (int)place, (int)tap);
            if (source >= 0)
                TYPED(apply_tap)(task, x + source * task->inputs, weight + tap, y, first, end);
        }
    }
}

static void TYPED(convolve_part)(void *context, int64_t begin, int64_t end) {
    const lk_convolution_task *task = context;
    if (task->pass == LK_CONVOLVE_WEIGHT_GRAD)
        for (int64_t row = 0; row < task->rows; row++)
            TYPED(convolve_row)(task, row, begin, end);
    else
        for (int64_t row = begin; row < end; row++)
            TYPED(convolve_row)(task, row, 0, task->outputs);
}
