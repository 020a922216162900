/* Fortran cannot call a variadic function such as lk_fail. */
#include "lockstep/base.h"

void lk_fortran_refuse(const char *message) {
    lk_fail(LK_BAD_INPUT, "%s", message);
}
