"""What to tell a user whose model holds operations with no integer form."""

import re
from collections.abc import Iterable

from fewbits_base.errors import NetworkError

ACTIVATION = re.compile(
    r"(leaky|p|r|thresholded)?relu(6|kernel|withnoise)?|[cgs]?elu|silu|mish|(hard)?(swish|tanh|sigmoid)|logsigmoid\w*"
    r"|soft(plus|sign)|(hard|soft|tanh)?shrink|threshold|clip|clamp(min|max)?"
)
"""Matches the plain name of any activation that a square can replace."""

QUANTISER = "it rounds values between layers, which BFV cannot do; remove it (weights and the input may be quantised)"

_ADVICE = (
    (ACTIVATION.pattern, "use fb.Square() or another quadratic activation"),
    (r".*max.*pool.*|amax", "use fb.SumPool2d or an average pool"),
    (r".*(layer|group|instance|rms|lp)norm.*|lrn", "use BatchNorm, which folds into the weights"),
    (r"(reflection|replication)pad.*", "pad with zeros"),
    (r"(log)?softmax", "keep it as the last layer, over the classes, where it is dropped"),
    (r"svm.*|imputer|onehotencoder|labelencoder|categorymapper", "import the pipeline itself with fb.from_sklearn"),
    (r"treeensemble.*", "use a linear model or an MLP"),
    (r".*(dropout|bernoulli).*", "use nn.Dropout, or pass training=self.training"),
    (r"round|floor|ceil|sign|.*quant.*", "remove the rounding between layers"),
    (r"upsample.*|resize|interpolate", "resize the data before it reaches the model"),
    (r"index.*|gather.*|scatter.*|roll|tile|expand", "arrange the data before it reaches the model"),
)
_SUPPORTED = "build it from convolutions, dense layers, sum or average pools, BatchNorm, quadratics, adds and reshapes"


class TableWarning(UserWarning):
    """An imported network gives its model's scores in the clear, but has a layer that no table takes."""


class RoundingWarning(UserWarning):
    """A model's float errors often decide how one of its quantisers rounds, which no integer network can follow."""


class AgreementWarning(UserWarning):
    """An imported network is unlike the model that it comes from, or unlike the one that was trained."""


class UnsupportedModelError(NetworkError):
    """A model with layers that have no integer form. `layers` names them all."""

    def __init__(self, offences: Iterable[tuple[str, str, str]], trouble: str = "cannot run under encryption") -> None:
        """Takes each layer's name, its kind, and the cause with its remedy; and what is true of them all."""
        self.offences, self._trouble = tuple(offences), trouble
        first = {name: f"\n  {name} ({kind}): {cause}" for name, kind, cause in reversed(self.offences)}
        self.layers = tuple(dict.fromkeys(name for name, _, _ in self.offences))
        message = f"{len(self.layers)} layer(s) {trouble}:" + "".join(first[name] for name in self.layers)
        if any("fb.S" in cause or cause == QUANTISER for _, _, cause in self.offences):
            message += "\nfb.convert(model) makes a copy with squares, sum pools and no inner quantisers, to fine-tune"
        if any("fb.Square" in cause for _, _, cause in self.offences):
            message += "\nexact=False (--approximate) keeps the activations as they are, and gives approximate scores"
        super().__init__(message)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self.offences, self._trouble)


def plain_name(operation: str) -> str:
    """One spelling for the names that PyTorch and ONNX give an operation.

    >>> plain_name("leaky_relu_"), plain_name("LeakyRelu")
    ('leakyrelu', 'leakyrelu')
    """
    return operation.replace("_", "").lower()


def no_integer_form(operation: str) -> str:
    """The cause and the remedy for an operation that is never supported."""
    advice = next((text for pattern, text in _ADVICE if re.fullmatch(pattern, plain_name(operation))), _SUPPORTED)
    return f"{operation.strip('_').removesuffix('_with_indices')} has no integer form; {advice}"
