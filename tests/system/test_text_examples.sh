#!/usr/bin/env bash
# JSON records become examples, which are packed into rows and trained on, each as if it were alone.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"

oracle text_examples
