/* Tensors in files. */
#ifndef LOCKSTEP_TENSOR_IO_H
#define LOCKSTEP_TENSOR_IO_H

#include "lockstep/base.h"

#endif
