/* The trainer: flags, data, ranks, the loop, metrics and checkpoints. All ranks make the same
 * calls. An error that the program's own calls leave behind (see lk_error) fails the next
 * lk_trainer_start or lk_trainer_finish, so building a model needs no checks. */
#ifndef LOCKSTEP_TRAIN_H
#define LOCKSTEP_TRAIN_H

#include "lockstep/data.h"
#include "lockstep/nn.h"
#include "lockstep/task.h"

LK_BEGIN_API

typedef enum {
    LK_FLAG_SWITCH,  /* bool */
    LK_FLAG_INTEGER, /* int64_t, not negative */
    LK_FLAG_NUMBER,  /* double */
    LK_FLAG_TEXT,    /* const char * */
    LK_FLAG_SIZES,   /* lk_sizes, written 512,512 */
} lk_flag_type;

typedef struct {
    int count;
    int64_t size[64];
} lk_sizes;

/* One of the program's own flags. `value` holds the default, and receives what the user gives.
 * Until lk_trainer_start, the program may replace an integer's or a text's default; the run
 * records that. */
typedef struct {
    const char *name; /* without the dashes */
    lk_flag_type type;
    void *value;
    const char *help;
    bool may_change; /* it does not affect training, so a resumed run may give another value */
} lk_flag;

typedef struct {
    size_t size;
    const char *about;    /* the first line of --help */
    const lk_flag *flags; /* ends with an entry of zeros */
    /* If set, the trainer is a guest in the caller's program: it uses these ranks and the current
     * device, leaves signals, threads and floating-point modes alone, and needs neither --data
     * nor --out. */
    lk_comm *comm;
    /* Other ones for the common flags, such as "batch=64 optimizer=sgd". After "dropout=",
     * lk_trainer_flag gives NULL unless the user sets that flag. */
    const char *defaults;
} lk_trainer_options;

#define LK_TRAINER_OPTIONS ((lk_trainer_options){.size = sizeof(lk_trainer_options)})

typedef struct lk_trainer lk_trainer;

/* Reads the flags, joins the ranks, selects the device and seeds the random numbers. After --help
 * or a failure, such as a bad flag, the calls below do nothing and lk_trainer_finish reports it. */
lk_trainer *lk_trainer_new(int argc, char **argv, const lk_trainer_options *options);
/* Opens --data. `context` is the length of a row of text, and 0 for other data. NULL on failure. */
const lk_dataset_info *lk_trainer_data(lk_trainer *trainer, int64_t context);
/* Likewise for text, with short examples packed into a row. The task needs lk_batch_documents. */
const lk_dataset_info *lk_trainer_packed_text(lk_trainer *trainer, int64_t context);
/* Likewise, for a task's named fields, listed as in lk_dataset_options: "image,site:index". */
const lk_dataset_info *lk_trainer_fields(lk_trainer *trainer, const char *inputs,
                                         const char *targets);
/* Likewise, for "x" and "y" of [channels, grid...]. `unroll` is as in lk_dataset_options. */
const lk_dataset_info *lk_trainer_grid(lk_trainer *trainer, int64_t unroll);

/* An empty model that the trainer owns and trains. */
lk_model *lk_trainer_model(lk_trainer *trainer);
lk_comm *lk_trainer_comm(lk_trainer *trainer);
/* The value of a flag as text, given or default; NULL if it has none. */
const char *lk_trainer_flag(lk_trainer *trainer, const char *name);
/* The value of --dropout. */
double lk_trainer_dropout(const lk_trainer *trainer);

/* Call once the model is built. Loads --init, or continues from the checkpoint in --out. */
lk_status lk_trainer_start(lk_trainer *trainer, const lk_task *task);
/* Trains on the next batch, and evaluates and saves when due. False if it could not: the run has
 * ended, been stopped or failed. */
bool lk_trainer_step(lk_trainer *trainer);
/* Trains on the caller's rows instead: this rank's part of the batch, which may be empty. Floats
 * take the model's dtype, integers int32. Rows of another shape than the first are refused, and the
 * trainer stays usable. Does nothing once the run has ended or been stopped. */
lk_status lk_trainer_feed(lk_trainer *trainer, lk_tensor *x, lk_tensor *y);

/* Likewise, for named fields; they end with an entry of zeros. The sizes of a row may differ
 * between ranks and calls. LK_TRAIN takes a step. Another split's rows are evaluated, also after
 * the run's end, and logged once a step; those of LK_VALIDATION pick best.h5 and count for
 * --patience. */
lk_status lk_trainer_feed_fields(lk_trainer *trainer, lk_split split, const lk_fed_field *fields);
/* Writes a checkpoint now. */
lk_status lk_trainer_save(lk_trainer *trainer);

/* Owned by the trainer. Later versions may add fields at the end. */
typedef struct {
    int64_t step;
    /* The latest; NaN until there is one. On a GPU, `loss` may be one step behind. */
    double loss, test_loss, test_accuracy;
    bool finished; /* it reached its length, or stopped improving */
    bool stopped;  /* by a signal or a time limit, with a checkpoint */
} lk_progress;
const lk_progress *lk_trainer_progress(lk_trainer *trainer);
/* "loss", a term or a metric: of the split's latest evaluation in this process, or for LK_TRAIN of
 * the latest step that was logged. NaN if there is none. The same on all ranks. */
double lk_trainer_metric(const lk_trainer *trainer, lk_split split, const char *name);

/* Saves, prints the error if there was one, frees the trainer and returns an exit status:
 * 0 finished, 75 stopped early with a checkpoint, 2 bad flag or input, 1 anything else. If the
 * trainer had no data and never started, it warns of the flags that nothing has read. */
int lk_trainer_finish(lk_trainer *trainer);

LK_END_API
#endif
