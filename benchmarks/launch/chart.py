"""Draw a run saved with --json: python benchmarks/launch/chart.py times.json chart.svg"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt
from figures import figures

OTHERS = ("C loop", "cuda.core", "CuPy RawKernel", "Triton")
LEFT_OUT = ("C loop, ", "bound, cluster", "bound, struct (NumPy)", "bound, struct (ctypes)")

saved = json.loads(Path(sys.argv[1]).read_bytes())
rows = {name: row for name, row in figures(saved["runs"]).items() if not name.startswith(LEFT_OUT)}
rows["bound, under --gpu"] = figures(saved["in_a_test"])["bound"]
names = sorted(rows, key=lambda name: -rows[name].median)
median = [rows[name].median for name in names]
spread = [(rows[n].median - rows[n].low, rows[n].high - rows[n].median) for n in names]

plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "chart"})
figure, axes = plt.subplots(figsize=(7.5, 4.6), layout="constrained")
bars = axes.barh(
    [name if name in OTHERS else f"launchlib: {name}" for name in names],
    median,
    xerr=list(zip(*spread, strict=True)),
    capsize=2,
    color=["#9aa0a6" if name in OTHERS else "#2e7d32" for name in names],
)
axes.bar_label(bars, [f"{each:.2f}" for each in median], padding=4)
axes.set(xlabel=f"µs a launch, median and quartiles, on {saved['device'].partition(',')[0]}")
axes.margins(x=0.1)
axes.spines[["top", "right"]].set_visible(False)
figure.savefig(sys.argv[2], metadata={"Date": None})
