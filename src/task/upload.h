/* Brings rows into a pass's inputs. The CPU reads a dataset's in place. For a GPU they go through
 * two alternating pinned buffers on the copy stream, while earlier work still runs. */
#ifndef LK_TASK_UPLOAD_H
#define LK_TASK_UPLOAD_H

#include "comm/transport.h"
#include "src/task/batch.h"
#include "src/task/rows.h"

typedef struct {
    void *pinned;
    lk_tensor *staged; /* bytes on the device, as many as are pinned */
    void *copied;      /* event: `pinned` has reached `staged` */
    void *consumed;    /* event: the compute stream is done with `staged` */
} lk_upload_slot;

typedef struct {
    lk_device *device;
    lk_transport *transport;
    lk_upload_slot slot[2];
    int turn;
} lk_upload;

/* Fills `input`, which is by field, with the rows from place `first` of `rows` on. */
lk_status lk_upload_rows(lk_upload *upload, const lk_rows *rows, int64_t first,
                         const lk_batch_input *input);
void lk_upload_free(lk_upload *upload);
/* Fills `to` (or LK_NONE) from row `first` of `fed` on, which is repeated along axes that it lacks.
 */
lk_status lk_copy_fed_rows(lk_tensor *to, const lk_tensor *fed, int64_t first);

#endif
