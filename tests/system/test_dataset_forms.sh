#!/usr/bin/env bash
# Scientists' own files: gaps, kinds of label, fields that lie apart, and formats other than HDF5.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"

oracle dataset_forms
