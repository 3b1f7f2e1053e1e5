"""The tables and the plot of what experiments/wire.py measures."""

import io
import json
from typing import Any

from bench import cells
from bench.results import FOLDER

MODEL, RECORD = "hcnn-mnist-2bit", FOLDER / "wire.json"
_LABELS = {"default": "The default", "link": "`link_mbit=10`", "flooded": "`flooding_bits=40`"}


def _record() -> Any:
    return json.loads(RECORD.read_text())


def targets(record: dict[str, Any] | None = None) -> list[list[str]]:
    record = record or _record()
    plans, batches, encrypting = record["plans"], record["batches"], record["encrypt_s"]
    sizes = [
        ("The default plan, keys", plans["default"]["key_bytes"], 25e6),
        ("The default plan, request", plans["default"]["request_bytes"], 1.6e6),
        ("`link_mbit=10`, keys", plans["link"]["key_bytes"], 16e6),
        ("`link_mbit=10`, request", plans["link"]["request_bytes"], 0.75e6),
        ("`batch_size=16`, request for each input", batches["16"]["request_bytes"] / 16, 0.25e6),
    ]
    shares = [
        ("Encrypting, over the time for a request of version 1", encrypting["seeded"] / encrypting["version 1"], 1),
        (
            "`batch_size=16`, time for each input over one input's",
            batches["16"]["server_s"] / 16 / batches["1"]["server_s"],
            1 / 3,
        ),
        ("`batch_size=128`, time over a full batch's", batches["128"]["server_s"] / batches["8192"]["server_s"], 1 / 2),
    ]
    return [
        ["Work", "Target", "Measured", "Holds"],
        *(
            [work, f"≤ {shown(most)}", shown(found), "yes" if found <= most else "**no**"]
            for rows, shown in ((sizes, cells.size), (shares, cells.percent))
            for work, found, most in rows
        ),
    ]


def table() -> str:
    record, names = _record(), ("key_bytes", "request_bytes", "response_bytes", "memory_bytes")
    found = {_LABELS[name]: each for name, each in record["plans"].items()}
    found |= {f"`batch_size={size}`": each for size, each in record["batches"].items() if size != "1"}
    rows = [
        [label, cells.seconds(each["server_s"]), *(cells.size(each[name]) for name in names)]
        for label, each in found.items()
    ]
    return cells.markdown([["Plan", "Server", "Keys", "Request", "Response", "Predicted memory"], *rows])


def plot(file_format: str = "svg") -> bytes:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    from bench.plot import STYLE

    batches = list(_record()["batches"].values())
    counts = [each["inputs"] for each in batches]
    panels = (
        ("server_s", "Server time for each input", cells.seconds),
        ("request_bytes", "Request for each input", cells.size),
    )
    with rc_context(STYLE):  # type: ignore[arg-type]
        figure = Figure((6.5, 2.5), dpi=200, layout="constrained")
        for axes, (name, title, shown) in zip(figure.subplots(1, 2), panels, strict=True):
            values = [each[name] / each["inputs"] for each in batches]
            axes.loglog(counts, values, marker="o", markersize=4, color="#0072b2")
            for count, value, following in zip(counts, values, [*values[1:], 0], strict=True):
                is_crowded = 2 * count in counts or following > value
                offset, side = ((2, -10), "right") if is_crowded else ((3, 4), "left")
                axes.annotate(shown(value), (count, value), offset, textcoords="offset points", fontsize=7, ha=side)
            axes.set_xticks(counts, [f"{count:,}" for count in counts], fontsize=7)
            axes.set(
                xlabel="Inputs in a batch", yticks=[], xlim=(0.7, 50_000), ylim=(min(values) / 1.5, max(values) * 2)
            )
            axes.set_title(title, loc="left", fontsize=8, fontweight="bold")
            axes.minorticks_off()
            axes.spines[["top", "right", "left"]].set_visible(False)
        figure.savefig(
            picture := io.BytesIO(),
            format=file_format,
            metadata={"Date": None, "Creator": None} if file_format == "svg" else None,
        )
    return picture.getvalue()
