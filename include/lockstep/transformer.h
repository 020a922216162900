/* Embeddings, layer norm and attention. */
#ifndef LOCKSTEP_TRANSFORMER_H
#define LOCKSTEP_TRANSFORMER_H

#include "lockstep/base.h"

#endif
