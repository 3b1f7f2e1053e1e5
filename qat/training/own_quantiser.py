"""A layer whose weights are rounded by a Brevitas quantiser that the user names."""

from dataclasses import replace

import numpy as np
from brevitas.nn import QuantLinear
from brevitas.quant_tensor import IntQuantTensor
from torch import Tensor

from fiw.real.floatnet import Op, Weighted
from qat.training.blocks import to_floats
from qat.training.errors import ConfigError
from qat.training.user_code import named
from qat.training.weighted import WeightedBlock


class OwnQuantiserBlock(WeightedBlock):
    """The quantiser sees a row of weights for each output, and may have a scale for all or for each."""

    def __init__(self, op: Weighted, bits: int, name: str, *, reads_integers: bool, feeds_batch_norm: bool) -> None:
        super().__init__(op, bits, reads_integers=reads_integers, feeds_batch_norm=feeds_batch_norm)
        quantiser, rows = named(name, "quant.quantiser"), self.latent.data
        try:
            self.quantised = QuantLinear(*rows.shape[::-1], bias=False, weight_quant=quantiser.let(bit_width=bits))
            self.latent.data.copy_(rows)
            self.quantised.weight_quant.init_tensor_quant()  # a learned scale starts from the weights
            found = self.quantised.quant_weight()
        except Exception as error:  # Brevitas and its injectors raise many kinds
            raise ConfigError(
                f"quant.quantiser={name} cannot quantise a layer ({error!r}); name one for weights"
            ) from error
        is_usable = isinstance(found, IntQuantTensor) and found.scale.numel() in (1, len(rows))
        if not is_usable or not found.value.isfinite().all() or (found.zero_point % 1).any():
            raise ConfigError(
                f"quant.quantiser={name} gives no whole multiples of one scale for each output at {bits} bit(s); "
                "pick one such as brevitas.quant.Int8WeightPerChannelFloat, or more bits"
            )

    def freeze(self) -> Op:
        weight, bias, step = map(to_floats, self._terms(self.mean, self.spread))
        steps = np.resize(step, len(bias))
        whole = np.rint(weight.reshape(len(bias), -1) / steps[:, None])
        return replace(self.geometry, weight=(whole * steps[:, None]).reshape(weight.shape), bias=bias, step=steps)

    def settle(self, rate: float) -> None:
        """The levels move with the quantiser's scale, so nothing is pulled onto them."""

    def _unit(self) -> Tensor:
        scale: Tensor = self.quantised.quant_weight().scale
        return scale.flatten() * self.top
