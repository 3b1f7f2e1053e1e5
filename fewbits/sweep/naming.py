"""Tell runs apart in few words."""

from collections.abc import Sequence
from typing import Any

from fewbits.sweep.records import RunRecord
from fewbits.text import printable

# The settings that are named whenever they vary, and how a label words each.
_AXES = {
    "model": "{}",
    "quant.method": "{}",
    "quant.weight_bits": "{}-bit",
    "quant.act_bits": "{}-bit activations",
    "quant.input_bits": "{}-bit input",
    "quant.quantiser": "{}",
    "quant.max_fiw": "≤ {} bits",
    "compile.goal": "{}",
    "compile.method": "{}",
    "compile.n": "N = {}",
    "encrypted.backend": "{}",
    "train.seed": "seed {}",
}
_OF_A_FLOAT_RUN = ("quant.method", "quant.input_bits", "quant.centred_input")


def settings_of(record: RunRecord) -> dict[str, Any]:
    """What may name a run. "model" is its model's name, or the network that it was given."""
    settings = record.settings
    model = settings.pop("network", None) or settings.pop("model.name", None)
    hidden = ("data.", "model.", "quant.") if settings.get("quant.method") == "float" else ("data.", "model.")
    own = {key: value for key, value in settings.items() if key.startswith("model.module.")}
    shown = {key: value for key, value in settings.items() if key in _OF_A_FLOAT_RUN or not key.startswith(hidden)}
    return {"model": model, **own, **shown, "id": record.id}


def distinguishing_keys(
    records: Sequence[RunRecord], ignore: tuple[str, ...] = (), first: str | None = None
) -> list[str]:
    """The main axes that vary, and as many further settings as it takes to tell apart the runs on one data set.

    A setting that only follows another, as the epochs follow the model, is left out. So are those under `ignore`.
    The setting `first` is tried ahead of all others.
    """
    settings = [settings_of(record) for record in records]
    keys = dict.fromkeys(
        [*filter(None, [first]), *_AXES, *(key for each in settings for key in each if key != "id"), "id"]
    )
    chosen, names = [], [(str(record.data_id),) for record in records]
    for key in (key for key in keys if not key.startswith(ignore)):
        longer: list[Any] = [(*name, repr(each.get(key))) for name, each in zip(names, settings, strict=True)]
        varies = len({repr(each[key]) for each in settings if key in each}) > 1
        if (key in _AXES and varies) or len(set(longer)) > len(set(names)):
            chosen.append(key)
            names = longer
    return chosen


def label(record: RunRecord, keys: Sequence[str]) -> str:
    """Such as "QAT, 2-bit, lr = 0.01"."""
    settings, words = settings_of(record), []
    for key in keys:
        if (value := settings.get(key)) is not None:
            text = str(value).upper() if key == "quant.method" and value != "float" else str(value)
            words.append(
                _AXES[key].format(text)
                if key in _AXES
                else f"{key.removeprefix('model.').partition('.')[2] or key} = {text}"
            )
    return printable(", ".join(words))


def data_names(records: Sequence[RunRecord]) -> dict[str | None, str]:
    """A name of its own for each data set among the records, by `data_id`."""
    names = {record.data_id: record.dataset or "no data" for record in records}
    plain = list(names.values())
    return {key: printable(name if plain.count(name) == 1 else f"{name} {key}") for key, name in names.items()}
