#!/usr/bin/env bash
# lockstep plot draws what metrics.jsonl holds.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"

oracle plot_curves
