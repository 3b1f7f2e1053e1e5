"""The files that a run leaves at its end: its network, its metrics, and a plot of its curves."""

import io
import json
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fewbits_base.files import all_or_nothing, check_distinct, check_output, write_atomically
from fewbits_base.readers.images import IMAGE_SUFFIXES
from fiw.real.network import AnyNetwork
from qat.training.folder import NETWORK_FILE

METRICS_FILE = "metrics.json"
CURVES_FILE = "curves.png"

_PANELS: dict[str, dict[str, str | None]] = {
    "Loss": {"train_loss": "training", "loss": "validation"},
    "Validation accuracy": {"accuracy": None},
    "Validation AUC": {"auc": None},
    "Validation average precision": {"average_precision": None},
    "Validation RMSE": {"rmse": None},
    "Proven width (bits)": {"proven_bits": None},
}


def check_outputs(folder: Path, inputs: list[Path]) -> None:
    """Before a run starts, refuse a folder where it cannot write, or where it would replace one of its `inputs`."""
    outputs = [folder / name for name in (NETWORK_FILE, METRICS_FILE, CURVES_FILE)]
    for path in outputs:
        check_output(path)
    check_distinct(outputs, inputs, IMAGE_SUFFIXES)


def write_outputs(folder: Path, metrics: dict[str, Any], network: AnyNetwork | None) -> None:
    """Write as one set the metrics, the plot if any epoch was run, and the network if there is one."""
    with all_or_nothing():
        write_atomically(folder / METRICS_FILE, json.dumps(metrics, indent=1).encode())
        if metrics["history"]:
            write_atomically(folder / CURVES_FILE, _plot(metrics["history"], metrics["best_epoch"]))
        if network is not None:
            network.save(folder / NETWORK_FILE)


def _plot(history: list[dict[str, Any]], best_epoch: int | None) -> bytes:
    recorded = {key for record in history for key, value in record.items() if value is not None}
    panels = {title: curves for title, curves in _PANELS.items() if recorded.issuperset(curves)}
    figure = Figure(figsize=(4 * len(panels), 3.2), layout="constrained")
    for axes, (title, curves) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        for key, label in curves.items():
            axes.plot(*zip(*((r["epoch"], r[key]) for r in history if key in r), strict=True), ".-", label=label)
        if best_epoch is not None:
            axes.axvline(best_epoch, color="grey", linestyle=":", label="epoch kept")
        axes.set(title=title, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        if "proven_bits" in curves:
            axes.yaxis.set_major_locator(MaxNLocator(integer=True))
        if len(curves) > 1:
            axes.legend()
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=110)
    return picture.getvalue()
