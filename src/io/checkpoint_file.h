/* The integrity of a checkpoint file; docs/checkpoints.md has its layout. Like h5.h, this uses only
 * the public API.
 *
 * The root attribute `checksum` is the sum, modulo 2^64, of a hash of every other root attribute,
 * and the dataset /checksum that of a hash of every element of every other dataset. So ranks can
 * each hash what they write, however the arrays are divided. Version 1 has only the attribute,
 * which there also covers each dataset, hashed in one piece.
 *
 * Frozen weights may be external links to a file of the same kind in the same folder. The root
 * attribute `frozen` has its name, which holds its /checksum. */
#ifndef LK_IO_CHECKPOINT_FILE_H
#define LK_IO_CHECKPOINT_FILE_H

#include "lockstep/comm.h"
#include "src/io/h5.h"

enum { LK_CHECKPOINT_VERSION = 2 };
#define LK_CHECKSUM_DATASET "checksum"

#define LK_FROZEN_ATTRIBUTE "frozen"
#define LK_ALPHA_ATTRIBUTE "lora_alpha"

lk_text lk_frozen_name(uint64_t checksum);
bool lk_is_frozen_name(const char *name);
/* The name of the file that an open checkpoint's frozen weights are in, or an empty one. */
lk_text lk_checkpoint_frozen(hid_t file);

/* Reads the whole file, and that of its frozen weights. LK_BAD_INPUT if it is damaged or no
 * checkpoint, and LK_UNSUPPORTED if a later version of Lockstep wrote it. */
lk_status lk_checkpoint_verify(const char *path);
/* Likewise, while telling the other ranks of `waiting` that this one is getting on. */
lk_status lk_checkpoint_verify_for(const char *path, lk_comm *waiting);
/* The two halves of that. */
lk_status lk_checkpoint_verify_alone(const char *path, lk_comm *waiting);
lk_status lk_checkpoint_verify_frozen(const char *path, lk_comm *waiting);
/* Likewise, for taking its weights alone. The open `file` passes if it lacks the attribute
 * `checksum`: bare weights do, and that is how a user owns up to an edit. */
lk_status lk_checkpoint_verify_weights(hid_t file, const char *path, lk_comm *waiting);

/* An array that has its room in the file, but not yet its values. */
typedef struct {
    int64_t place; /* of its first byte */
    uint64_t seed;
} lk_reserved;

uint64_t lk_item_seed(const char *name, lk_shape shape);
/* What `count` elements from `first` on add to /checksum. Each has 1, 2, 4 or 8 bytes. */
uint64_t lk_hash_elements(uint64_t seed, int64_t first, int64_t count, size_t size,
                          const void *data);

/* After a failure, further calls do nothing and lk_checkpoint_close reports it. */
typedef struct {
    lk_replacement replacement;
    hid_t file;
    int draft;
    uint64_t attribute_sum, array_sum;
    int64_t checksum_place;
    lk_status status;
} lk_checkpoint_writer;

void lk_checkpoint_begin(lk_checkpoint_writer *writer, const char *path);
/* `name` has no leading slash. */
void lk_checkpoint_array(lk_checkpoint_writer *writer, const char *name, lk_shape shape,
                         lk_dtype dtype, const void *data);
lk_reserved lk_checkpoint_reserve(lk_checkpoint_writer *writer, const char *name, lk_shape shape,
                                  lk_dtype dtype);
/* Makes `name` a link to the array `target` in the file `frozen`. */
void lk_checkpoint_link(lk_checkpoint_writer *writer, const char *name, const char *frozen,
                        const char *target);
void lk_checkpoint_integer(lk_checkpoint_writer *writer, const char *name, int64_t value);
void lk_checkpoint_number(lk_checkpoint_writer *writer, const char *name, double value);
void lk_checkpoint_text(lk_checkpoint_writer *writer, const char *name, const char *value);
/* The last use of HDF5. On success the caller fills in what it reserved, adds the hashes of that to
 * `array_sum`, writes the result at `checksum_place`, and ends the replacement. */
lk_status lk_checkpoint_close(lk_checkpoint_writer *writer);

#endif
