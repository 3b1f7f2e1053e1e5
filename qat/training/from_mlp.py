"""Fine-tune scikit-learn's MLP as an integer network, with the original as its teacher."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from fewbits_base.errors import InputError
from fewbits_base.readers.frames import cell_text
from fiw.network import Network
from qat.data.sources import load_data
from qat.importing.modules import in_normal_mode
from qat.importing.sklearn_heads import Head
from qat.importing.sklearn_model import Fitted
from qat.layers import Square
from qat.training.from_module import train

_ACTIVATIONS: dict[str, type[nn.Module]] = {"relu": nn.ReLU, "tanh": nn.Tanh, "logistic": nn.Sigmoid}
_WITH_SQUARES = {"weight_bits": 6, "input_bits": 6}
_WITH_STAIRCASES = {"weight_bits": 5, "input_bits": 5, "lr": 0.003}


@in_normal_mode
def fine_tuned(model: Fitted, y: Any, settings: dict[str, Any]) -> Network:
    """Squares replace the activations, or with `act_bits` staircases do. Without `y`, the teacher alone is followed."""
    head, keeps_relus = model.head, settings.get("act_bits") is not None
    labels = model.predicted if y is None else np.asarray(y).reshape(len(y), -1)
    if head.class_names is not None and y is not None:
        if unknown := {cell_text(each) for each in labels.flat} - set(head.class_names):
            raise InputError(
                f"y holds {sorted(unknown)[0]!r}, which is none of the model's classes; give its own labels"
            )
        labels = np.array([head.class_names.index(cell_text(each)) for each in labels.flat])
    source = {"x": model.rows, "y": labels} | ({"feature_names": model.feature_names} if model.feature_names else {})
    data = load_data(source, task=head.task, class_names=head.class_names, test=0)
    data = replace(data, name="the rows", test=data.test.take(slice(0)))
    defaults = (_WITH_STAIRCASES if keeps_relus else _WITH_SQUARES) | ({"distill": 1.0} if y is None else {})
    teacher = _module(head, _ACTIVATIONS[head.activation])
    return train(_module(head, nn.ReLU if keeps_relus else Square), data, **{"teacher": teacher} | defaults | settings)


def _module(head: Head, activation: type[nn.Module]) -> nn.Module:
    layers: list[nn.Module] = []
    for weight, bias in head.layers:
        dense = nn.Linear(weight.shape[1], len(weight), device="meta")
        dense.weight, dense.bias = (nn.Parameter(torch.tensor(each)) for each in (weight, bias))
        layers += [dense, activation()]
    return nn.Sequential(*layers[:-1])
