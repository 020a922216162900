/* Running a saved model. */
#ifndef LOCKSTEP_PREDICT_H
#define LOCKSTEP_PREDICT_H

#include "lockstep/base.h"

#endif
