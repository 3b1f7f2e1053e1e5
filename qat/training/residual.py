"""Write out the `residual` entries of a model config, each of which stands for one stage of a ResNet.

A run's identity holds the layers that result. So a change to their order or their names orphans every earlier run.
"""

from collections.abc import Iterator, Mapping, Sequence
from string import ascii_lowercase
from typing import Any

from fiw.graph import INPUT
from qat.training.errors import ConfigError
from qat.training.settings import check_names, one_of, within

RESIDUAL = "residual"
_DEFAULTS = {"maps": None, "blocks": 1, "stride": 1, "activation": "relu", "shortcuts": True, "projection": None}

Entry = dict[str, Any]


def expanded(entries: Sequence[Any]) -> list[Any]:
    """The same layers, with each `residual` entry written out. Other entries pass unchecked.

    >>> [layer["type"] for layer in expanded([{"type": "residual", "maps": 8}])]
    ['shortcut', 'conv', 'batch_norm', 'relu', 'conv', 'batch_norm', 'add', 'relu']
    """
    layers: list[Any] = []
    stage = 0
    for place, entry in enumerate(entries, start=1):
        if not isinstance(entry, Mapping) or entry.get("type") != RESIDUAL:
            layers.append(entry)
            continue
        stage += 1
        try:
            options = _checked({key: value for key, value in entry.items() if key != "type"})
        except ConfigError as error:
            raise ConfigError(f"layer {place} of the model ({RESIDUAL}): {error}") from None
        layers += list(_stage(stage, [layer for layer in layers if isinstance(layer, Mapping)], **options))
    return layers


def _checked(given: Entry) -> Entry:
    check_names(given, list(_DEFAULTS))
    options: Entry = _DEFAULTS | given
    within("maps", options["maps"], 1, 2**16)
    within("blocks", options["blocks"], 1, len(ascii_lowercase))
    within("stride", options["stride"], 1, 2**16)
    one_of("activation", options["activation"], ("relu", "square", "aespa"))
    if not isinstance(options["shortcuts"], bool):
        raise ConfigError(f"shortcuts is {options['shortcuts']!r}; give true or false")
    if options["projection"] is None:
        options["projection"] = options["activation"] != "relu"
    if not isinstance(options["projection"], bool):
        raise ConfigError(f"projection is {options['projection']!r}; give true or false")
    return options


def _stage(
    number: int,
    before: Sequence[Mapping[str, Any]],
    *,
    maps: int,
    blocks: int,
    stride: int,
    activation: str,
    shortcuts: bool,
    projection: bool,
) -> Iterator[Entry]:
    conv = {"type": "conv", "maps": maps, "kernel": 3, "padding": 1}
    first, skipped = conv | ({"stride": stride} if stride > 1 else {}), _last_name(before)
    channels = next((layer["maps"] for layer in reversed(before) if "maps" in layer), None)
    if shortcuts and (stride > 1 or channels != maps):
        first, skipped = first | {"input": skipped}, f"shortcut{number}"
        kind = {"type": "conv", "kernel": 1} if projection else {"type": "shortcut"}
        yield {**kind, "maps": maps, "stride": stride, "name": skipped}
    for letter in ascii_lowercase[:blocks]:
        yield from (dict(first), {"type": "batch_norm"}, {"type": activation}, dict(conv), {"type": "batch_norm"})
        if shortcuts:
            yield {"type": "add", "other": skipped}
        first, skipped = conv, f"block{number}{letter}"
        yield {"type": activation, "name": skipped}


def _last_name(layers: Sequence[Mapping[str, Any]]) -> Any:
    if not layers:
        return INPUT
    kinds = [layer.get("type") for layer in layers]
    return layers[-1].get("name", f"{kinds[-1]}{kinds.count(kinds[-1])}")
