#ifndef LK_GPU_ATTENTION_PORTABLE_H
#define LK_GPU_ATTENTION_PORTABLE_H

#include "kernels/gpu/attention.h"

/* The side of a block's tile, which is as large as 32 KiB of shared memory allow. */
enum { LK_ATTENTION_TILE_F32 = 64, LK_ATTENTION_TILE_F64 = 32 };

#endif
