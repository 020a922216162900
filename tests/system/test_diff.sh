#!/usr/bin/env bash
# lockstep diff finds every kind of difference between tensors, and nothing else.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"

differs() {
    expect_status 1 lockstep diff a.h5 "$1"
    expect_once "$2"
}

oracle diff_files
expect_status 0 lockstep diff a.h5 repacked.h5
mkdir run && cp a.h5 run/latest.h5
expect_status 0 lockstep diff run repacked.h5
expect_once '^all 5 tensors are identical$'
expect_once 'from steps 5 and 6'

differs weight.h5 '^/model/layer.weight: 1 of 9000 differ, most by 0.5 at \[2, 2999\] \(2 against 2.5\)'
expect_once '^1 of 5 tensors differ; the largest difference is 0.5$'
differs last-bit.h5 'most by 2.38e-07 at \[0, 1\]'
differs nan.h5 'most by inf at \[1, 0\] \(2 against nan\)'
differs sign.h5 'layer.bias: 1 of 2 differ, most by 0 at \[0\] \(0 against -0\)'
differs moment.h5 '^/optimizer/first/layer.weight: .*relative norm 0.2$'
differs count.h5 '^/optimizer/steps: 1 of 1 differ'
differs shape.h5 'float32 \[3, 3000\] against float32 \[3000, 3\]'
differs double.h5 'float32 \[3, 3000\] against float64 \[3, 3000\]'
differs renamed.h5 '^/model/empty: only in a.h5'
expect_once '^/model/new: only in renamed.h5'

expect_status 0 lockstep diff a.h5 moment.h5 --model-only
expect_status 0 lockstep diff a.h5 weight.h5 --tolerance 0.5
expect_status 1 lockstep diff a.h5 weight.h5 --tolerance 0.49
expect_status 1 lockstep diff a.h5 nan.h5 --tolerance 1e30

head -c 3000 a.h5 >cut.h5
refused 'cannot read cut.h5' lockstep diff a.h5 cut.h5
refused 'cannot read absent.h5' lockstep diff absent.h5 a.h5
refused 'dataset.h5 is no checkpoint' lockstep diff dataset.h5 dataset.h5
refused 'text.h5: /model/layer.bias does not hold numbers' lockstep diff a.h5 text.h5
