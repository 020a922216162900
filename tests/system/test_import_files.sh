#!/usr/bin/env bash
# IDX and .npy files, images and text become datasets, or are refused without harm.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"

oracle import_files
