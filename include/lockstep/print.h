/* Tensors and graphs as text, for people. The layout may change; see tensor_io.h for files. */
#ifndef LOCKSTEP_PRINT_H
#define LOCKSTEP_PRINT_H

#include "lockstep/base.h"

#include <stdio.h>

LK_BEGIN_API

/* A heading, then the values in nested brackets. Past 1000 elements, only the ends of each axis. */
lk_status lk_print(FILE *file, lk_tensor *tensor);
/* One line: the heading, then the least, mean and greatest value, and how many are not finite. */
lk_status lk_print_summary(FILE *file, lk_tensor *tensor);

/* The tensors behind `output` (see inspect.h), one a line, each after its inputs. */
lk_status lk_print_graph(FILE *file, lk_tensor *output);
/* The same for Graphviz: dot -Tsvg FILE. */
lk_status lk_print_graphviz(FILE *file, lk_tensor *output);

LK_END_API
#endif
