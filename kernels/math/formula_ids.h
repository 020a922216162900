#ifndef LK_MATH_FORMULA_IDS_H
#define LK_MATH_FORMULA_IDS_H

/* The numbers change as formulas are added: files name ops instead. */
typedef enum {
#define LK_FORMULA(name, value) LK_FORMULA_##name,
#include "kernels/math/formulas.def"
    LK_FORMULA_COUNT
} lk_formula;

#endif
