/* Convolution, pooling and batch norm. */
#ifndef LOCKSTEP_VISION_H
#define LOCKSTEP_VISION_H

#include "lockstep/base.h"

#endif
