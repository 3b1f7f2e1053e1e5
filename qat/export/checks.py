"""Refuse a network over the reals that cannot be exported."""

from dataclasses import fields

import numpy as np

from fewbits_base.errors import NetworkError
from fiw.processing import InputSpec
from qat.floatnet import Affine, FloatNet, Pool, Quadratic, Weighted


def check_input(net: FloatNet, spec: InputSpec) -> None:
    """Refuse an input of another shape than the network's."""
    if tuple(net.input_shape) != spec.shape:
        raise NetworkError(f"the network takes shape {net.input_shape}, its input has {spec.shape}; make them agree")


def check_parameters(net: FloatNet) -> None:
    """Refuse parameters that are not finite, or that do not fit the channels."""
    shapes = net.shapes
    for node in net.nodes:
        if not isinstance(node.op, Weighted | Pool | Affine | Quadratic):
            continue
        for entry in fields(node.op):
            value, channels = getattr(node.op, entry.name), shapes[node.name][0]
            if isinstance(value, np.ndarray | float) and not np.isfinite(value).all():
                raise NetworkError(f"{node.name}: its {entry.name} holds NaN or an infinity; train the model again")
            if isinstance(value, np.ndarray) and entry.name != "weight" and value.shape not in ((1,), (channels,)):
                raise NetworkError(
                    f"{node.name}: its {entry.name} has shape {value.shape}; give 1 or {channels} values"
                )
