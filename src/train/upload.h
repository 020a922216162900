/* Brings a dataset's rows into a pass's inputs. The CPU reads them in place. For a GPU they go
 * through two alternating pinned buffers on the copy stream, while earlier work still runs. */
#ifndef LK_TRAIN_UPLOAD_H
#define LK_TRAIN_UPLOAD_H

#include "comm/transport.h"
#include "src/train/passes.h"

typedef struct {
    void *pinned;
    lk_tensor *staged; /* bytes on the device, as many as are pinned */
    void *copied;      /* event: `pinned` has reached `staged` */
    void *consumed;    /* event: the compute stream is done with `staged` */
} lk_upload_slot;

typedef struct {
    lk_dataset *dataset;
    lk_device *device;
    lk_transport *transport;
    lk_upload_slot slot[2];
    int turn;
} lk_upload;

/* The pass's rows are those from place `first` of the epoch on. */
lk_status lk_upload_rows(lk_upload *upload, const lk_pass *pass, int64_t epoch, int64_t first);
void lk_upload_free(lk_upload *upload);

#endif
