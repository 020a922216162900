#ifndef LK_ONNX_PATTERNS_H
#define LK_ONNX_PATTERNS_H

#include "src/onnx/operator.h"

/* A form that exporters give to something that one kernel does.
 *
 *   Op(A,B)    the first output of such a node. Further inputs are not looked at, and those of Add
 *              and Mul may come in either order
 *   Op?(A,B)   that, or else A alone
 *   x          any value, the same wherever the letter stands
 *   X          likewise, but known on the host: it follows from shapes and constants
 *   x=Op(...)  names the node's output
 *   0.5        a constant of that one value */
typedef struct lk_onnx_pattern {
    const char *name, *form;
    lk_onnx_function *function; /* gives LK_NONE, and has done nothing, if the shapes do not fit */
} lk_onnx_pattern;

/* Ends with an entry of zeros. */
extern const lk_onnx_pattern lk_onnx_patterns[];

#endif
