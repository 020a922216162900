#!/usr/bin/env python3
"""Draws docs/speed.svg from the first table of docs/performance.md, with Matplotlib."""

from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).resolve().parents[2] / "docs"
SERIES = ("AVX-512", "AVX2")  # each has a column headed "NAME: ratio"


def first_table(page: str) -> list[list[str]]:
    lines = page[page.index("\n|") + 1 :].split("\n\n")[0].splitlines()
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]


def main() -> None:
    headings, _, *rows = first_table((DOCS / "performance.md").read_text())
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "lockstep"}
    figure, axes = plt.subplots(figsize=(7, 0.9 + 0.4 * len(rows)), layout="constrained")
    for shift, name in zip((-0.2, 0.2), SERIES):
        column = headings.index(f"{name}: ratio")
        found = {i + shift: float(r[column].rstrip("x")) for i, r in enumerate(rows) if r[column]}
        bars = axes.barh(list(found), list(found.values()), 0.4, label=name)
        axes.bar_label(bars, fmt="%.1fx", padding=2, fontsize=8)
    axes.set_yticks(range(len(rows)), [row[0] for row in rows])
    axes.invert_yaxis()
    axes.axvline(1, color="grey", linewidth=1)
    axes.set_xlabel("Lockstep's speed, as a multiple of PyTorch's best")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
