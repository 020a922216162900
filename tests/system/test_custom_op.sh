#!/usr/bin/env bash
# The example learns the frequency that its samples were made with.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"

expect_status 0 custom_op graph.dot
expect_once '^a = 1\.500$'
expect_once '^t3 = snake\('
grep -q 'label="snake' graph.dot || fail "the Graphviz file lacks the op"

expect_status 1 custom_op missing/graph.dot
expect_once 'cannot create missing/graph.dot'
