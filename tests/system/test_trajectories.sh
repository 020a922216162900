#!/usr/bin/env bash
# Simulation data in each of its usual layouts gives the right rows.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"

oracle trajectories
