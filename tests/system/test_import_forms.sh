#!/usr/bin/env bash
# Tables as NumPy, R, pandas, Fortran and office programs write them; gaps; kinds of label.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"

oracle import_forms
