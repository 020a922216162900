"""train_pinn's model in NumPy. pinn.py RUN checks its last loss, its error and its predictions."""

import json
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np

VISCOSITY = 0.01 / np.pi


def solution(weights, x, t):
    def network(h):
        for i in range(len(weights) // 2):
            h = (np.tanh(h) if i else h) @ weights[f"layers.{i}.weight"].T
            h = h + weights[f"layers.{i}.bias"]
        return h[:, 0]

    odd = network(np.stack([x, t], 1)) - network(np.stack([-x, t], 1))
    return t * (x * x - 1) * odd - np.sin(np.pi * x)


def loss(weights, x, t, h=1e-4):
    """By central differences."""
    u, left, right = (solution(weights, x + shift, t) for shift in (0, -h, h))
    u_t = (solution(weights, x, t + h) - solution(weights, x, t - h)) / (2 * h)
    residual = u_t + u * (right - left) / (2 * h) - VISCOSITY * (left - 2 * u + right) / h**2
    return np.mean((x * x + 0.001) * residual**2)


def cole_hopf(x, t):
    """By Gauss-Hermite quadrature."""
    nodes, shares = np.polynomial.hermite.hermgauss(80)
    start = np.pi * (x[:, None] - np.sqrt(4 * VISCOSITY * t)[:, None] * nodes)
    shares = shares * np.exp(-np.cos(start) / (2 * np.pi * VISCOSITY))
    return -(shares * np.sin(start)).sum(1) / shares.sum(1)


def main(run):
    lines = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    with h5py.File(run / "latest.h5") as file:
        weights = {name: value[:] for name, value in file["model"].items()}
    x, t = (a.ravel() for a in np.meshgrid(np.linspace(-1, 1, 256), np.linspace(0, 1, 101)))
    u, exact = solution(weights, x, t), cole_hopf(x, t)
    error = np.linalg.norm(u - exact) / np.linalg.norm(exact)
    np.testing.assert_allclose(lines[-1]["relative_l2"], error, rtol=2e-3)
    np.testing.assert_allclose(lines[-1]["loss"], loss(weights, x, t), rtol=2e-2)
    assert lines[-2]["loss"] < lines[0]["loss"] / 2, (lines[0], lines[-2])

    np.savetxt("points.csv", np.stack([t, x], 1)[::999], delimiter=",", header="t,x", comments="")
    subprocess.run(["lockstep", "predict", run, "--data", "points.csv", "-o", "u.csv"], check=True)
    predicted = np.loadtxt("u.csv", delimiter=",", skiprows=1, ndmin=2)[:, -1]
    doubles = weights["layers.0.bias"].dtype == "f8"
    np.testing.assert_allclose(predicted, u[::999], rtol=0, atol=1e-13 if doubles else 1e-4)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
