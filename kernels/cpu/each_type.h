/* Includes the file named by LK_TEMPLATE once for each float type that kernels compute in, and for
 * the two integer types too if LK_WITH_INTEGERS is defined. The file sees:
 *   real        the type, and REAL_DTYPE its lk_dtype
 *   wide        a type for long sums of it
 *   IS_FLOAT    1 or 0
 *   TYPED(name) name_f32, name_f64, name_long_double, name_i64 or name_u64 */

/* NOLINTBEGIN(bugprone-suspicious-include) */
#define IS_FLOAT 1
#define real float
#define wide double
#define REAL_DTYPE LK_F32
#define TYPED(name) name##_f32
#include LK_TEMPLATE
#include "kernels/cpu/end_type.h"

#define real double
#define wide long double
#define REAL_DTYPE LK_F64
#define TYPED(name) name##_f64
#include LK_TEMPLATE
#include "kernels/cpu/end_type.h"

#define real long double
#define wide long double
#define REAL_DTYPE LK_LONG_DOUBLE
#define TYPED(name) name##_long_double
#include LK_TEMPLATE
#include "kernels/cpu/end_type.h"
#undef IS_FLOAT

#ifdef LK_WITH_INTEGERS
#define IS_FLOAT 0
#define real int64_t
#define wide uint64_t
#define REAL_DTYPE LK_I64
#define TYPED(name) name##_i64
#include LK_TEMPLATE
#include "kernels/cpu/end_type.h"

#define real uint64_t
#define wide uint64_t
#define REAL_DTYPE LK_U64
#define TYPED(name) name##_u64
#include LK_TEMPLATE
#include "kernels/cpu/end_type.h"
#undef IS_FLOAT
#endif
/* NOLINTEND(bugprone-suspicious-include) */

#undef LK_TEMPLATE
#undef LK_WITH_INTEGERS
