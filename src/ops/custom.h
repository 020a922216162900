#ifndef LK_OPS_CUSTOM_H
#define LK_OPS_CUSTOM_H

#include "src/graph/op.h"

/* The op's name; for a custom op, the one that its author gave. */
const char *lk_node_name(const lk_node *node);

#endif
