"""burgers.py OUT POINTS: the FNO paper's problem (arXiv 2010.08895), solved exactly.

u_t + u u_x = 0.1 u_xx on the unit circle, from a(x) at t = 0 to u(x) at t = 1, where a has the mean
0 and is drawn from N(0, 625 (25 - Laplacian)^-2). Every POINTS gives the same 1,200 functions.
"""

import sys

import h5py
import numpy as np

VISCOSITY, FINE = 0.1, 4096

wavenumber = 2 * np.pi * np.arange(FINE // 2 + 1)
noise = np.random.default_rng(0).normal(size=(1200, len(wavenumber), 2)) @ [1, 1j]
start = noise * FINE * 25 / (25 + wavenumber**2) / np.sqrt(2)
start[:, [0, -1]] = 0

# Cole and Hopf: u = -2 viscosity h_x / h, where h follows the heat equation.
integral = np.fft.irfft(start / (1j * np.maximum(wavenumber, 1)))
heat = np.fft.rfft(np.exp(-integral / (2 * VISCOSITY))) * np.exp(-VISCOSITY * wavenumber**2)
end = -2 * VISCOSITY * np.fft.irfft(1j * wavenumber * heat) / np.fft.irfft(heat)

with h5py.File(sys.argv[1], "w") as file:
    for name, values in ("x", np.fft.irfft(start)), ("y", end):
        coarse = values[:, :: FINE // int(sys.argv[2])].astype("f4")
        file[f"train/{name}"], file[f"test/{name}"] = coarse[:1000], coarse[1000:]
