/* Tensors as text. */
#ifndef LOCKSTEP_PRINT_H
#define LOCKSTEP_PRINT_H

#include "lockstep/base.h"

#endif
