"""Say, in the names of the user's own layers, why no table can take some of an imported network's staircases."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Literal

from fiw.layers import Add, MaxPool, Reshape, Staircase
from fiw.network import Network
from fiw.tables import obstacles
from qat.export.integer import Export
from qat.importing.graph import Place
from qat.importing.refusals import TableWarning, UnsupportedModelError

TooWide = Literal["refuse", "warn"]

_UNEVEN_ADD = (
    "it adds branches whose scales are in no simple ratio, which makes the sum too wide for a table; "
    "pass both branches through one and the same QuantIdentity ahead of the add"
)
_UNEVEN_INPUT = (
    "its input's channels differ in scale, or a zero is no whole number of their steps, which makes its sums too wide "
    "for a table; give the quantiser ahead of it one scale for all channels, or put a QuantIdentity there"
)


def check_obstacles(export: Export, places: Mapping[str, Place], too_wide: TooWide) -> None:
    """Raise one error, or give one warning, that names each layer which stands in the way of the tables.

    A quantiser on the scores only gives them their last form, and gets a warning in any case.
    """
    causes, nodes = obstacles(export.network), export.network.nodes
    if not causes:
        return
    last = [node for node in nodes if not isinstance(node.layer, Reshape)][-1]
    excused = {last.name} if isinstance(last.layer, Staircase) else set()
    if too_wide == "refuse" and (refused := {name: cause for name, cause in causes.items() if name not in excused}):
        trouble = 'fit no table; change them, or pass too_wide="warn" for a network that is exact in the clear'
        raise UnsupportedModelError(_offences(export, places, refused), trouble)
    error = UnsupportedModelError(_offences(export, places, causes), "fit no table")
    warnings.warn(TableWarning(f"the network is exact in the clear, but {error}"), stacklevel=5)


def _offences(export: Export, places: Mapping[str, Place], causes: Mapping[str, str]) -> list[tuple[str, str, str]]:
    """Each layer's name and kind, and the cause with its remedy. Long multipliers count against the layer with them."""

    def place(name: str) -> Place:
        """A node that the export added is named after the one that it serves."""
        while name not in places and "." in name:
            name = name.rpartition(".")[0]
        return places.get(name, Place(name, "input"))

    network, found = export.network, []
    layers = {node.name: node.layer for node in network.nodes}
    for name, cause in causes.items():
        uneven = [source for source in _summed_into(network, name) if source in export.uneven]
        for source in uneven:
            text = _UNEVEN_ADD if isinstance(layers[source], Add) else _UNEVEN_INPUT
            found.append((place(source).name, place(source).kind, text))
        if not uneven:
            found.append((place(name).name, place(name).kind, cause))
    return found


def _summed_into(network: Network, name: str) -> Iterator[str]:
    """The nodes between node `name` and the tables before it."""
    needed = {name}
    for node in reversed(network.nodes):
        if node.name == name or (node.name in needed and not isinstance(node.layer, Staircase | MaxPool)):
            needed.update(node.inputs)
            yield node.name
