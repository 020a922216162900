#!/usr/bin/env bash
# Predictions for rows with gaps, for folders of images, and for classes with other numbers.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"

oracle prediction_forms
