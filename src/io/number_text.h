/* One element of any dtype, to and from decimal text. Call these in the C locale. */
#ifndef LK_IO_NUMBER_TEXT_H
#define LK_IO_NUMBER_TEXT_H

#include "lockstep/base.h"

typedef enum { LK_PARSED, LK_NOT_A_NUMBER, LK_NOT_WHOLE, LK_OUT_OF_RANGE } lk_parse_result;

/* All `length` bytes must be the number, and a NUL must follow them. An integer may be spelt like
 * a float, as in 3.0e2. */
lk_parse_result lk_parse_element(const char *text, size_t length, lk_dtype dtype, void *element);
/* With digits enough to read back the same value. */
lk_text lk_format_element(lk_dtype dtype, const void *element);

#endif
