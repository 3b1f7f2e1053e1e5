"""Find the scores among an ONNX model's outputs. What only turns them into a label, or into a table, is left off."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from fewbits_base.errors import InputError, NetworkError
from fewbits_base.readers.checks import listing
from fewbits_base.readers.frames import cell_text
from qat.importing.graph import Choice
from qat.importing.onnx_file import attributes_of

_PASSES_A_LABEL = ("Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten")
_SUMS_TO_ONE_ALREADY = ("LinearClassifier", "Softmax")


@dataclass(frozen=True)
class Scores:
    """A tensor of scores, and what the model's own label, if it has one, says of them."""

    tensor: str
    is_classifier: bool = False
    class_names: tuple[str, ...] | None = None


def find_scores(model: onnx.ModelProto, stored: Mapping[str, NDArray[Any]], output: Choice) -> list[Scores]:
    """The chosen outputs. By default there must be one, once labels and a softmax are traced back to their scores."""
    walker, names = _Walker(model, stored), [value.name for value in model.graph.output]
    found = [walker.scores(name) for name in names]
    if output is None:
        labelled = [each for each in found if each.is_classifier]
        squashed = {node.input[0] for each in found if (node := walker.maker(each.tensor, "Softmax", "Sigmoid"))}
        distinct = {each.tensor: each for each in labelled or found if each.tensor not in squashed or labelled}
        if len(distinct) > 1:
            raise NetworkError(
                f"the model has {len(names)} outputs; set output to one of {listing(names, 30)}, "
                "or to a list of those to join"
            )
        return list(distinct.values())
    by_key = {**dict(enumerate(found)), **dict(zip(names, found, strict=True))}
    chosen = [output] if isinstance(output, str | int) else list(output)
    if not chosen or not by_key.keys() >= set(chosen):
        raise InputError(f"the model has no output {output!r}; pick from {listing(names, 30)}")
    known = {each.tensor: each for each in found if each.is_classifier}
    return [known.get(by_key[key].tensor, by_key[key]) for key in chosen]


class _Walker:
    def __init__(self, model: onnx.ModelProto, stored: Mapping[str, NDArray[Any]]) -> None:
        self._makers = {name: node for node in model.graph.node for name in node.output}
        self._stored = stored

    def maker(self, tensor: str, *kinds: str) -> onnx.NodeProto | None:
        """The node that gives a tensor, if it is of one of these kinds."""
        node = self._makers.get(tensor)
        return node if node is not None and node.op_type in kinds and node.input else None

    def scores(self, tensor: str) -> Scores:
        return self._of_label(tensor, len(self._makers)) or Scores(self._bare(tensor))

    def _of_label(self, tensor: str, steps_left: int) -> Scores | None:
        for _ in range(steps_left):
            if not (node := self.maker(tensor, *_PASSES_A_LABEL)):
                break
            tensor = node.input[0]
        if (node := self.maker(tensor, "ArrayFeatureExtractor", "Gather")) and node.input[0] in self._stored:
            found = self._of_label(node.input[-1], steps_left - 1) if steps_left > 0 else None
            return found and replace(
                found, class_names=tuple(map(cell_text, self._stored[node.input[0]].ravel().tolist()))
            )
        if (node := self.maker(tensor, "ArgMax")) and attributes_of(node).get("axis", 0) in (1, -1):
            return Scores(self._bare(node.input[0]), is_classifier=True)
        if (node := self.maker(tensor, "LinearClassifier")) and tensor == node.output[0]:
            given = attributes_of(node)
            labels = given.get("classlabels_ints") or given.get("classlabels_strings", ())
            return Scores(node.output[-1], True, tuple(map(cell_text, labels)))
        return None

    def _bare(self, tensor: str) -> str:
        """Without a table around it, a division by the sum of probabilities, or the column 1 - p beside p."""
        for _ in self._makers:
            node = self.maker(tensor, "ZipMap", "Identity", "Normalizer", "Concat")
            if node is None or (node.op_type == "Normalizer" and not self.maker(node.input[0], *_SUMS_TO_ONE_ALREADY)):
                break
            if node.op_type == "Concat" and not self._is_one_minus(node):
                break
            tensor = node.input[-1]
        return tensor

    def _is_one_minus(self, concat: onnx.NodeProto) -> bool:
        node = self.maker(concat.input[0], "Sub")
        is_pair = len(concat.input) == 2 and node is not None and node.input[-1] == concat.input[1]
        return bool(node and is_pair and np.all(self._stored.get(node.input[0], 0) == 1))
