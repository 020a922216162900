#!/usr/bin/env bash
# The Fortran module and its example.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"

ranks 2 fortran_calls
ranks 1 fortran_long_run

# Ranges and heights reach 1 and 0.35.
expect_status 0 ranks 2 train_fortran --steps 2500
expect_once 'Finished at step 2500'
expect_once 'largest error on new throws: 0\.0[0-5]'
refused 'ERROR STOP there is no flag --speed' ranks 1 sh -c 'train_fortran --speed || exit 2'
