"""What a float model would cost under encryption by each route, before it has trained for one."""

import json
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from textwrap import fill
from typing import Any, Literal

from bfv_runtime.backends.calibration import calibrate
from bfv_runtime.compiler.compile import compile
from bfv_runtime.compiler.frontend.stages import products
from bfv_runtime.compiler.options import Options
from fewbits.report.fewer_squares import REFUSALS
from fewbits.report.wording import counted
from fewbits.text import PARAGRAPH_COLUMNS, duration, size, table_text, terminal_columns
from fewbits_base.checks import check_within
from fewbits_base.errors import InputError, NetworkError, WidthError
from fiw.network import Network
from fiw.tables import tables
from qat.importing.convert import MOST_SQUARES
from qat.importing.modules import in_normal_mode
from qat.standins import Architecture, FloatModel
from qat.training.errors import ConfigError
from qat.training.settings import QuantSettings, check_names, names_of

FEWER_SQUARES, ACT_BITS = 2, 4
QUICK_PRODUCTS = 2**24
"""The most products of a weight and a value in a network that is planned unless the forecast is thorough."""

# The `quant` settings that a forecast does not take, with the values that it gives them.
_UNUSED: dict[str, Any] = {"method": "qat", "max_fiw": None, "ptq_scale": QuantSettings.ptq_scale}

RouteName = Literal["squares", "fewer squares", "staircases"]


@dataclass(frozen=True)
class Route:
    """One way to make a model run on integers. A figure that is not known is None, and `refusal` or `note` says why."""

    name: RouteName
    activations: int  # that it keeps
    width_bits: int | None = None  # of the logits or, with staircases, of the widest accumulator
    table_calls: int | None = None
    seconds: float | None = None  # for one batch, on one thread of a server
    batch_size: int = 1
    key_bytes: int | None = None
    peak_bytes: int | None = None
    refusal: str | None = None
    note: str | None = None


@dataclass(frozen=True)
class Forecast:
    """What `forecast` gives. It prints as a table."""

    routes: dict[str, Route]
    basis: str

    def to_json(self) -> str:
        """docs/forecast.md lists its fields."""
        return json.dumps({"format": "fewbits-forecast", "version": 1, **asdict(self)}, indent=2) + "\n"

    def __str__(self) -> str:
        heading = ["route", "activations", "width", "table calls", "time", "keys", "memory"]
        remarks = [f"{each.name}: {text}" for each in self.routes.values() if (text := each.refusal or each.note)]
        table = table_text([heading, *map(_row, self.routes.values())], 1, terminal_columns())
        lines = "\n".join([*remarks, self.basis]).splitlines()
        return "\n".join([table, *(fill(line, PARAGRAPH_COLUMNS, subsequent_indent="    ") for line in lines)])


def forecast(
    model: FloatModel,
    input_shape: Iterable[int] | None = None,
    *,
    squares: int | None = None,
    thorough: bool = False,
    **settings: Any,
) -> Forecast:
    """The width, time, keys and memory of a float module or ONNX model with squares, fewer squares, and staircases.

    Nothing is trained: the proof and the planner are asked about random weights. A route that cannot work has a
    `refusal`. `squares` is the budget of the second route, by default two, or one for a model with two activations.
    `settings` are the `quant` settings of `train`, such as weight_bits and act_bits, and the planner's of `compile`.
    A very large network with squares is planned only if the forecast is `thorough`, which can take minutes.
    """
    planner_names = names_of(Options)
    check_names(settings, [*(name for name in names_of(QuantSettings) if name not in _UNUSED), *planner_names])
    options = Options(**{name: settings.pop(name) for name in planner_names if name in settings})
    quant = quant_settings(settings)
    return forecast_routes(Architecture.of_model(model, input_shape), quant, options, squares, thorough=thorough)


def quant_settings(given: dict[str, Any]) -> QuantSettings:
    """The settings of quantisation-aware training without a budget for the width, and with bits for staircases."""
    settings = given | _UNUSED
    if settings.get("act_bits") is None:
        settings["act_bits"] = ACT_BITS
    return QuantSettings(**settings)


@in_normal_mode
def forecast_routes(
    architecture: Architecture, quant: QuantSettings, options: Options, squares: int | None, *, thorough: bool
) -> Forecast:
    """The forecast for a model that has been read."""
    count = len(architecture.activations)
    if squares is not None:
        check_within("squares", squares, 0, MOST_SQUARES, InputError)
    budget = min(FEWER_SQUARES, max(count - 1, 1)) if squares is None else squares

    def by_squares(route: Route) -> Route:
        net = architecture.with_squares(route.activations, quant)
        route = replace(route, width_bits=net.proven_range.bits)
        total = sum(products(net, node, options.zero_skipping) for node in net.nodes)
        if total > QUICK_PRODUCTS and not thorough:
            return replace(
                route, note=f"its {total:,} products are slow to plan; a thorough forecast tells if it can run"
            )
        return _planned(route, net, options)

    def by_staircases(route: Route) -> Route:
        net = architecture.with_staircases(quant)
        route = replace(route, width_bits=max((table.accumulator.bits for table in tables(net)), default=None))
        return _planned(route, net, options.for_tables())

    calibrate()
    routes = [_unless_refused(Route("squares", count), by_squares)]
    if budget < count:
        routes.append(_unless_refused(Route("fewer squares", budget), by_squares))
    if count:
        routes.append(_unless_refused(Route("staircases", count), by_staircases))
    bits = f"{quant.weight_bits}-bit weights, {quant.input_bits}-bit inputs and {quant.act_bits}-bit staircases"
    basis = f"For {bits}. The weights are random, so a trained network will differ somewhat."
    if shortcuts := ", ".join(architecture.shortcuts):
        basis += f" Squares need a convolution of kernel 1 in place of {shortcuts}, and the forecast has those."
    return Forecast({route.name: route for route in routes}, basis)


def _unless_refused(route: Route, figures: Callable[[Route], Route]) -> Route:
    try:
        return figures(route)
    except (WidthError, NetworkError, ConfigError) as error:
        return replace(route, refusal=str(error))


def _planned(route: Route, net: Network, options: Options) -> Route:
    try:
        plan = compile(net, **vars(options))
    except REFUSALS as error:
        return replace(route, refusal=str(error))
    route = replace(route, key_bytes=plan.client_spec.key_bytes, peak_bytes=plan.peak_bytes())
    return replace(
        route, seconds=plan.predicted_seconds, batch_size=plan.batch_size, table_calls=plan.table_calls or None
    )


def _row(route: Route) -> list[str]:
    time = "refused" if route.refusal else "" if route.seconds is None else duration(route.seconds)
    return [
        route.name,
        str(route.activations),
        "" if route.width_bits is None else counted(route.width_bits, "bit"),
        "" if route.table_calls is None else str(route.table_calls),
        time if route.batch_size == 1 else f"{time} for {route.batch_size:,}",
        *("" if each is None else size(each) for each in (route.key_bytes, route.peak_bytes)),
    ]
