/* Weights in files. */
#ifndef LOCKSTEP_WEIGHTS_H
#define LOCKSTEP_WEIGHTS_H

#include "lockstep/base.h"

#endif
