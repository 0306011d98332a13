"""Plot few-shot accuracy beside the xMDETR paper's.

    python benchmarks/xmdetr_plot.py SCORES.json docs/images/few-shot.svg

SCORES.json is what xmdetr.py writes. For the reader's line, add `pt-reader`, `pt-reader-5` and so on to it, each with
the `accuracy` and `interval` that `teaching.py --only few-shot` prints.
"""

import json
import sys
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

PHOTOS = (0, 5, 10, 25)
LANGUAGES = {"pt": "Portuguese", "bn": "Bengali"}
PAPER = {"pt": (39.74, 40.19, 43.38, 45.90), "bn": (24.08, 28.32, 32.08, 38.10)}  # Wang et al. 2023, Table 2.
METHODS = {"reader": ("reader, BLIP, dev", "#0072b2"), "quick": ("xmdetr, BLIP, dev", "#d55e00")}

scores = json.loads(Path(sys.argv[1]).read_text())
figure = Figure(figsize=(7.5, 3.2), layout="constrained")
for axes, (code, language) in zip(figure.subplots(1, 2, sharey=True), LANGUAGES.items(), strict=True):
    for method, (label, color) in METHODS.items():
        names = {photos: f"{code}-{method}-{photos}".removesuffix("-0") for photos in PHOTOS}
        if points := [
            (n, scores[run]["accuracy"], scores[run]["interval"]) for n, run in names.items() if run in scores
        ]:
            axes.errorbar(*zip(*points, strict=True), marker="o", capsize=3, color=color, label=label)
    axes.plot(PHOTOS, PAPER[code], "s--", color="gray", label="paper, MDETR, test")
    axes.set(title=language, xlabel="training photos", xticks=PHOTOS)
    axes.spines[["top", "right"]].set_visible(False)
figure.axes[0].set_ylabel("xGQA accuracy, %")
figure.axes[0].legend(frameon=False, loc="lower right")
with rc_context({"svg.fonttype": "none", "svg.hashsalt": "polyglance"}):
    figure.savefig(sys.argv[2])
