/* The integrity of a checkpoint file; docs/checkpoints.md has its layout. Like h5.h, this uses only
 * the public API.
 *
 * The root attribute `checksum` is the sum, modulo 2^64, of a hash of every dataset and of every
 * other root attribute. The writer takes it from memory, so it also catches data that a full disk
 * dropped, which HDF5 reads back as zeros. */
#ifndef LK_IO_CHECKPOINT_FILE_H
#define LK_IO_CHECKPOINT_FILE_H

#include "lockstep/comm.h"
#include "src/io/h5.h"

enum { LK_CHECKPOINT_VERSION = 1 };

/* Reads the whole file. LK_BAD_INPUT if it is damaged or no checkpoint, and LK_UNSUPPORTED if a
 * later version of Lockstep wrote it. */
lk_status lk_checkpoint_verify(const char *path);
/* Likewise, while telling the other ranks of `waiting` that this one is getting on. */
lk_status lk_checkpoint_verify_for(const char *path, lk_comm *waiting);

/* After a failure, further calls do nothing and lk_checkpoint_end reports it. */
typedef struct {
    lk_replacement replacement;
    hid_t file;
    uint64_t checksum;
    lk_status status;
    lk_comm *waiting; /* may be set after lk_checkpoint_begin; as in lk_checkpoint_verify_for */
} lk_checkpoint_writer;

void lk_checkpoint_begin(lk_checkpoint_writer *writer, const char *path);
/* `name` has no leading slash. */
void lk_checkpoint_array(lk_checkpoint_writer *writer, const char *name, lk_shape shape,
                         lk_dtype dtype, const void *data);
void lk_checkpoint_integer(lk_checkpoint_writer *writer, const char *name, int64_t value);
void lk_checkpoint_number(lk_checkpoint_writer *writer, const char *name, double value);
void lk_checkpoint_text(lk_checkpoint_writer *writer, const char *name, const char *value);
/* Reads the file back, and only if it is whole gives it its name. */
lk_status lk_checkpoint_end(lk_checkpoint_writer *writer);

#endif
