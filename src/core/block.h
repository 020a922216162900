/* Blocks: values that are dropped after the forward pass, and computed again when next needed.
 *
 * While a block is open, its kernels are noted as well as launched. When it closes, what they wrote
 * gives up its memory. The first lk_check_values of any of it then launches the same kernels with
 * the same arguments, so the bits and the random numbers are the same, and the model's code is not
 * called again. Only kernels whose results some tensor still holds are repeated.
 *
 * A host call, or a kernel that changes anything that outlasts the block, is never repeated: what
 * it writes is kept instead. All of this works alike eagerly and while a program is recorded. */
#ifndef LK_CORE_BLOCK_H
#define LK_CORE_BLOCK_H

#include "src/core/launch.h"

/* One at a time on a thread. A postponed block does not launch its kernels the first time; they may
 * write only what is made within it. */
lk_status lk_block_open(bool postponed);
lk_status lk_block_close(void);
bool lk_block_is_open(void);
bool lk_block_postpones(void);
/* Spares a storage of the open block, which may be NULL or any other. */
void lk_block_keep(lk_storage *storage);
/* Whether the values have yet to be computed for the first time. */
bool lk_is_postponed(const lk_tensor *tensor);

/* For tensor.c, launch.c and storage.c. A NULL kernel stands for a host call. */
lk_status lk_block_note_birth(lk_storage *storage);
lk_status lk_block_note_call(lk_device *device, const char *name, lk_kernel *kernel,
                             const lk_call *call, size_t params_size, lk_tensor *const *tensors);
/* These two are for a storage that has a block. */
lk_status lk_block_restore(const lk_tensor *tensor);
void lk_block_note_unused(lk_storage *storage);

#endif
