/* Looking into a computation. */
#ifndef LOCKSTEP_INSPECT_H
#define LOCKSTEP_INSPECT_H

#include "lockstep/base.h"

#endif
