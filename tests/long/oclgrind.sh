#!/usr/bin/env bash
# The tiny cases of every unit suite, on Oclgrind's simulated GPU.
exec bash "$LOCKSTEP_SOURCE/tests/system/test_oclgrind.sh" tiny '\w+'
