/* attend DEVICE COUNT: runs the first COUNT cases of attention_cases.h on each of the device's
 * tiers, and writes their inputs and results for tests/oracle/attention.py, as float64 arrays named
 * DEVICE-CASE-TIER.ARRAY.npy. */
#include "tests/support/attention_cases.h"

#include <stdio.h>
#include <stdlib.h>

static lk_status save(const char *stem, const char *name, lk_tensor *tensor) {
    if (tensor == LK_NONE)
        return LK_OK;
    char path[200];
    snprintf(path, sizeof path, "%s.%s.npy", stem, name);
    return lk_save_npy(lk_cast(lk_to_device(lk_detach(tensor), lk_cpu()), LK_F64), path);
}

/* The factors that attention's dropout promises to share with lk_dropout. */
static lk_tensor *kept_weights(attention_case c) {
    lk_random_position(CASE_STEP, CASE_FIRST_ROW, c.batch);
    lk_tensor *kept =
        lk_dropout(lk_ones(LK_SHAPE(c.batch, c.heads, c.queries, c.keys), LK_F64), c.dropout);
    lk_random_position(0, 0, 0);
    return kept;
}

static lk_status save_call(const char *stem, const attention_call *call) {
    attention_case c = call->c;
    const double settings[] = {c.causal, c.scale, case_tolerance(c)};
    lk_device *device = lk_current_device();
    lk_use_device(lk_cpu());
    const struct {
        const char *name;
        lk_tensor *tensor;
    } arrays[] = {{"settings", lk_from_data(LK_SHAPE(3), LK_F64, settings)},
                  {"kept", c.dropout > 0 ? kept_weights(c) : LK_NONE},
                  {"q", call->q},
                  {"k", call->k},
                  {"v", call->v},
                  {"lengths", call->options.lengths},
                  {"documents", call->options.documents},
                  {"offset", call->options.offset},
                  {"mask", call->options.mask},
                  {"out", call->out},
                  {"dout", call->dout},
                  {"dq", call->dq},
                  {"dk", call->dk},
                  {"dv", call->dv},
                  {"dmask", call->dmask}};
    lk_status status = LK_OK;
    for (size_t i = 0; status == LK_OK && i < sizeof arrays / sizeof *arrays; i++)
        status = save(stem, arrays[i].name, arrays[i].tensor);
    lk_use_device(device);
    return status;
}

static bool run_case(const char *device, int number) {
    attention_case c = attention_case_number(number);
    if (!is_tested_case(c))
        return true;
    attention_call call = new_attention_call(c);
    for (tier_walk walk = {.skipped = ""}; next_tier(&walk);) {
        if (run_attention_call(&call) != LK_OK)
            return false;
        char stem[100];
        snprintf(stem, sizeof stem, "%s-%d-%s", device, number, tier_taken());
        if (save_call(stem, &call) != LK_OK)
            return false;
    }
    return true;
}

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    lk_pool *pool = lk_pool_new();
    bool well = lk_pool_enter(pool) == LK_OK && lk_use_device(lk_device_open(argv[1], 0)) == LK_OK;
    for (int number = 0; well && number < atoi(argv[2]); number++)
        well = run_case(argv[1], number);
    if (!well)
        fprintf(stderr, "%s\n", lk_error());
    lk_pool_free(pool);
    return !well;
}
