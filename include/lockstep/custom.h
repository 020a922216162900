/* Ops defined by callbacks. */
#ifndef LOCKSTEP_CUSTOM_H
#define LOCKSTEP_CUSTOM_H

#include "lockstep/base.h"

#endif
