"""The card and the loss plot that a pack carries for people to read."""

import io

import numpy as np

from polyglance.packs.format import Manifest
from polyglance.teaching.loop import Report


def card_files(manifest: Manifest, report: Report) -> dict[str, str]:
    scores = [f"| {name} | {report.before.get(name, '')} | {after} |" for name, after in report.after.items()]
    data = [f"| {entry['input']} | `{entry['file']}` | {entry['licence']} |" for entry in manifest.data]
    card = [
        f"# polyglance `{manifest.task}` pack: {', '.join(manifest.languages) or 'en'}",
        "",
        f"Taught by the `{manifest.method}` method for `{manifest.base_model}`, in {report.steps:,} steps "
        f"({report.seconds / 60:.1f} minutes). Licence: {manifest.licence}.",
        *["", "| Held-out score | Before | After |", "|---|---|---|", *scores],
        *["", "| Input | File | Credit and licence |", "|---|---|---|", *data],
        *["", "![Training loss](loss.svg)", ""],
    ]
    return {"README.md": "\n".join(card), "loss.svg": _loss_plot(report)}


def _loss_plot(report: Report) -> str:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 3.2), layout="constrained")
    axes = figure.subplots()
    for name, history in report.losses.items():
        bins = np.array_split(np.array(history), min(100, len(history)))
        axes.plot(*np.array([points.mean(0) for points in bins]).T, label=name)
    axes.set(xlabel="step", ylabel="loss")
    axes.legend(frameon=False)
    svg = io.StringIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "loss"}):  # Without a salt, its ids are random.
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return svg.getvalue()
