/* Scalars and flags for TensorBoard, in its event file format. */
#ifndef LK_IO_TENSORBOARD_H
#define LK_IO_TENSORBOARD_H

#include "lockstep/base.h"

typedef struct lk_tensorboard lk_tensorboard;

/* Starts a new event file in `folder`, which is made if its parent exists. The file tells
 * TensorBoard to discard what earlier files hold from `first_step` on, so a resumed run shows each
 * step once. */
lk_tensorboard *lk_tensorboard_open(const char *folder, int64_t first_step);
/* Buffered. `tag` has at most 255 bytes. The format stores `value` as float32. */
lk_status lk_tensorboard_scalar(lk_tensorboard *board, const char *tag, int64_t step, double value);
/* For the Text and HParams tabs. `settings` has lines of name=value, and is taken apart. */
lk_status lk_tensorboard_settings(lk_tensorboard *board, int64_t step, char *settings);
lk_status lk_tensorboard_flush(lk_tensorboard *board);
/* Flushes, without reporting a failure. Accepts NULL. */
void lk_tensorboard_close(lk_tensorboard *board);

#endif
