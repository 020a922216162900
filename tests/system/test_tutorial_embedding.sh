#!/usr/bin/env bash
# The tutorial's commands work on an installed Lockstep, and its surrogate agrees with the maths.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
# shellcheck source=tests/install/lib.sh
source "$LOCKSTEP_SOURCE/tests/install/lib.sh"

install_build installed
use_prefix installed
"$LOCKSTEP_SOURCE/tests/support/tutorial.sh" "$LOCKSTEP_SOURCE/docs/tutorial-embedding.md"

"${LOCKSTEP_PYTHON:-/usr/bin/python3}" - <<'END'
from math import comb, cos, exp, pi
import h5py, numpy

with h5py.File("heat/latest.h5") as file:
    weights = file["model/leap.weight"][0]
numpy.testing.assert_allclose(weights, [comb(16, k) / 2**16 for k in range(17)], atol=1e-5)

k = 8 * pi / 256
for log in "heat.log", "again.log":
    height = {name: float(text) for name, text in map(str.split, open(log).readlines()[-3:])}
    assert abs(height["theory"] - exp(-40 * k * k)) < 1e-4, height
    assert abs(height["solver"] - cos(k / 2) ** 320) < 1e-4, height
    assert abs(height["surrogate"] - cos(k / 2) ** 320) < 3e-4, height
END
