#!/usr/bin/env bash
# The test of random kills, with 200 of them that all fall while several ranks save their parts.
# Usage: tests/support/run-test.sh bash $PWD/tests/long/sharded_kills.sh [SEED]
exec bash "$LOCKSTEP_SOURCE/tests/system/test_kills.sh" 200 "${1:-3}" sharded
