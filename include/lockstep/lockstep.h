/* All of Lockstep. */
#ifndef LOCKSTEP_H
#define LOCKSTEP_H

#include "lockstep/autograd.h"
#include "lockstep/base.h"
#include "lockstep/comm.h"
#include "lockstep/custom.h"
#include "lockstep/data.h"
#include "lockstep/device.h"
#include "lockstep/graph.h"
#include "lockstep/grid.h"
#include "lockstep/inspect.h"
#include "lockstep/language.h"
#include "lockstep/losses.h"
#include "lockstep/nn.h"
#include "lockstep/onnx.h"
#include "lockstep/ops.h"
#include "lockstep/optim.h"
#include "lockstep/predict.h"
#include "lockstep/print.h"
#include "lockstep/random.h"
#include "lockstep/recurrent.h"
#include "lockstep/task.h"
#include "lockstep/tensor.h"
#include "lockstep/tensor_io.h"
#include "lockstep/tokenizer.h"
#include "lockstep/train.h"
#include "lockstep/transfer.h"
#include "lockstep/transformer.h"
#include "lockstep/vision.h"
#include "lockstep/weights.h"

#endif
