#!/usr/bin/env bash
# The real cuDNN plans more shapes of attention for an H100 than the quick tests have time for.
# Usage: tests/support/run-test.sh bash "$PWD/tests/long/cudnn_plans.sh"
exec bash "$LOCKSTEP_SOURCE/tests/cudnn/test_plans.sh" more/
