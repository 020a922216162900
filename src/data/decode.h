/* From stored elements, at any alignment, to values. */
#ifndef LK_DATA_DECODE_H
#define LK_DATA_DECODE_H

#include "src/data/encoding.h"

/* Values are worked on in tiles of at most this many, on the stack. */
enum { LK_TILE = 1024 };

/* The label that cross-entropy leaves out, here as in PyTorch. */
#define LK_IGNORED_LABEL (-100.0)

/* Unpacks a tile. Returns whether values are missing; if so, they become 0 and `present` says
 * where they are not. */
bool lk_decode(const lk_encoding *encoding, const char *stored, int64_t count, double *values,
               bool *present);
/* Whether a stored number means "missing". */
bool lk_is_missing(const lk_encoding *encoding, double stored);
/* The short way for any number of inputs, if float32 arithmetic is exact enough; else false. */
bool lk_decode_floats(const lk_encoding *encoding, const char *stored, int64_t count,
                      float *values);
/* Whether none of any number of elements is missing, and all are finite as float32. */
bool lk_all_usable(const lk_encoding *encoding, const char *stored, int64_t count);
/* Whether all are finite as float32. Raises no floating-point exception. */
bool lk_fit_float(const double *values, int64_t count);

/* Adds an AVX2 version of a function, chosen when the library loads. Without FMA, so that both
 * versions round alike. */
#ifdef __x86_64__
#define LK_WIDE_LOOPS __attribute__((target_clones("avx2", "default")))
#else
#define LK_WIDE_LOOPS
#endif

#endif
