#!/usr/bin/env bash
# Datasets from other programs' files, against h5py.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"

oracle dataset_files
