/* Losses. */
#ifndef LOCKSTEP_LOSSES_H
#define LOCKSTEP_LOSSES_H

#include "lockstep/base.h"

#endif
