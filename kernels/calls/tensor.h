/* The contracts of the general kernels, written `name(outputs; inputs)`. Arguments are contiguous
 * unless said otherwise, and `?` marks one that may be left out. 16-bit floats compute as
 * float32. */
#ifndef LK_CALLS_TENSOR_H
#define LK_CALLS_TENSOR_H

#include "kernels/backend.h"
#include "kernels/math/formula_ids.h"

/* map(out; x?, y?, g?): out = formula(x, y, g, p, q), element by element. All have one shape of
 * at least one axis, any strides (0 broadcasts) and any dtypes; `out` may be one of the inputs.
 * Axes are already merged and sorted so that the last is out's fastest. Inputs are converted to
 * `compute`, and the result to out's dtype, by the rules in math/convert.h. */
typedef struct {
    lk_formula formula;
    lk_dtype compute; /* LK_F32, LK_F64, LK_LONG_DOUBLE, LK_I64 or LK_U64 */
    double p, q;
} lk_map_params;

/* store(out): copies out's bytes, at most 32, from the parameters. It gets a few numbers to the
 * device without a transfer to wait for. */
typedef struct {
    uint32_t word[8];
} lk_store_params;

/* reduce(out [outer, inner]; x [outer, n, inner]), for any dtypes. Sums of floats are as accurate
 * as pairwise ones; sums of integers wrap at 64 bits. A NaN is the greatest and the least element.
 * The arg forms give the int64 index of the first such element. Only a sum may have n = 0. */
typedef enum {
    LK_REDUCE_SUM,
    LK_REDUCE_MAX,
    LK_REDUCE_MIN,
    LK_REDUCE_ARGMAX,
    LK_REDUCE_ARGMIN
} lk_reduction;
typedef struct {
    lk_reduction kind;
    bool accumulate; /* float sums: add to `out` */
    double scale;    /* float sums: multiplies the sum */
} lk_reduce_params;

/* matmul(out [batch, m, n]; a [batch, m, k], b [batch, k, n], bias [n]?):
 * out = relu?(a b + bias + (accumulate ? out : 0)). Each matrix of a and b is row-major or
 * column-major, perhaps with padding, and their batch strides may be 0; out is row-major, perhaps
 * with padding. The stride of an axis of size 1 means nothing, and k may be 0. a and b have one
 * dtype, any; so have out and bias: the same one, or float32 for 16-bit floats. */
typedef struct {
    bool accumulate, relu;
    bool tf32; /* float32 operands may be rounded to TF32 */
} lk_matmul_params;

/* gather(out [outer, m, inner]; x [outer, n, inner], index [outer, m, inner]):
 * out[o, j, i] = x[o, index[o, j, i], i], for any dtype.
 * scatter_add(out [outer, n, inner]; values [outer, m, inner], index [outer, m, inner]) adds each
 * float value to that place, in order of j; out may be float32 for 16-bit values.
 * `index` is int32 or int64 with any strides: an embedding has outer = 1 and inner stride 0. An
 * index outside [0, n) touches nothing and is a fault, at once or at the next wait. No params. */

/* softmax(y; x) and softmax_grad(dx; y, dy) along the middle axis of [outer, n, inner] floats. */
typedef struct {
    bool log;
} lk_softmax_params;

/* cross_entropy(loss [rows], moments [rows, 2]; logits [rows, classes], labels [rows]):
 * moments = (greatest, log(sum(exp(logits - greatest)))) of each row, kept apart because their sum
 * may round the second away, and loss = greatest - logits[label] + moments[1].
 * cross_entropy_grad(dlogits, loss?, moments; logits, labels, scale [rows]):
 * dlogits = scale * (exp(logits - greatest - moments[1]) - one_hot(label)). Given a loss, which
 * only GPUs take, it does the work of cross_entropy too; otherwise it just reads the moments. The
 * rows of logits may have gaps between them. dlogits has the same ones and may be logits itself,
 * and scale may have stride 0. loss, moments and scale have the logits' compute type. Labels are
 * int32 or int64. LK_MASKED_LABEL gives a loss and gradients of 0; any other label out of range is
 * a fault, as for gather. No params. */
enum { LK_MASKED_LABEL = -100 };

/* dropout(out [n]; x [n], key [4]?): out[i] = x[i] / (1 - rate), or 0 where
 * lk_random_word(seed, step, draw, first_row * row_size + i) < rate * 2^32 (math/philox.h).
 * `key` is int64; if given, its four numbers are added to those of the parameters, which lets a
 * recorded call draw anew on each replay. */
typedef struct {
    uint64_t seed, step, draw, first_row;
} lk_random_key;
typedef struct {
    lk_random_key key;
    int64_t row_size;
    double rate; /* in [0, 1) */
} lk_dropout_params;

#endif
