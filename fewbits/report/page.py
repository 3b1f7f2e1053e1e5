"""A report as one web page. Jinja escapes every value, so names stay text."""

import math
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from itertools import accumulate, count

import jinja2

from bfv_runtime.compiler.bfv.noise import MARGIN_BITS
from fewbits.report import table_wording, wording
from fewbits.report.advice import what_to_change
from fewbits.report.findings import Findings
from fewbits.text import duration, size
from fiw.tables import MAX_ERROR

_MOST_TICKS = 6


@dataclass(frozen=True)
class Axis:
    """A scale from 0. Charts are laid out in percent, so they stretch to any screen and their text does not.

    >>> Axis(41).ticks, Axis(40)(10)
    ([0, 10, 20, 30, 40], '25.00%')
    """

    end: float

    def __call__(self, value: float) -> str:
        return f"{100 * max(value, 0) / (self.end or 1):.2f}%"

    @property
    def ticks(self) -> list[int]:
        steps = (digit * 10**power for power in count() for digit in (1, 2, 5))
        return list(range(0, int(self.end) + 1, next(step for step in steps if self.end < step * _MOST_TICKS)))


def page(findings: Findings) -> str:
    widths, moduli = findings.widths, findings.plan.params.moduli if findings.plan else ()
    ends = list(accumulate(map(math.log2, moduli), initial=0.0))
    return _template().render(
        report=findings,
        widths=widths,
        plan=findings.plan,
        margin_bits=round(-math.log2(2 * MAX_ERROR)) if widths.tables else MARGIN_BITS,
        advice=what_to_change(findings),
        measures=[name for name in ("observed", "found", "proven") if getattr(widths.layers[0], name) is not None],
        modulus_spans=list(zip(moduli, ends, ends[1:], strict=False)),
    )


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fewbits.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"counted": wording.counted, "duration": duration, "size": size}
    known = {"Axis": Axis, "log2": math.log2, "wording": wording, "table_wording": table_wording}
    return environment.get_template("page.html", globals=known | {"version": version("fewbits")})
