"""The programs that are worth trying for a network, by the goal and the method. They do not depend on its width."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from bfv_runtime.compiler.frontend.fusion import Fusions
from bfv_runtime.compiler.frontend.stages import to_stages
from bfv_runtime.compiler.lowering.base import Setting
from bfv_runtime.compiler.lowering.draft import Draft
from bfv_runtime.compiler.methods import METHODS
from bfv_runtime.compiler.methods.beam import latency_drafts
from bfv_runtime.compiler.methods.coefficient import Convolution, as_convolution, coefficient_draft
from bfv_runtime.compiler.methods.throughput import throughput_draft
from bfv_runtime.compiler.options import Options
from fewbits_base.errors import CapacityError
from fiw.layers import Conv, Square
from fiw.network import Network


class Drafter:
    """Does the work that all ring degrees share only once."""

    def __init__(self, net: Network, options: Options) -> None:
        self.net, self.options = net, options

    def drafts(self, n: int, few_keys: bool) -> Iterator[Draft]:
        """It may yield some, and then raise CapacityError."""
        options = self.options
        if options.method == "coefficient":
            yield coefficient_draft(self._convolution, n)
        elif options.goal == "throughput":
            yield throughput_draft(self._fusions, n)
        else:
            kinds, is_free = {type(node.layer) for node in self.net.nodes}, options.method == "auto"
            if is_free and options.zero_skipping and Conv in kinds and Square not in kinds:
                with suppress(CapacityError):
                    yield coefficient_draft(self._convolution, n)
            # All layers share the few keys of Halevi and Shoup's product.
            for name in (options.method, "halevi-shoup") if is_free and few_keys else (options.method,):
                setting = Setting(n, options.hoisting or METHODS[name].hoisting, few_keys, options.copies)
                yield from latency_drafts(self._fusions, METHODS[name], setting)

    @cached_property
    def _fusions(self) -> Fusions:
        return Fusions(to_stages(self.net, self.options.zero_skipping), fuses=self.options.zero_skipping)

    @cached_property
    def _convolution(self) -> Convolution:
        return as_convolution(self.net)
