"""Make a report, and give it the form of JSON or of a web page."""

import html
import json
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from bfv_runtime.backends.calibration import calibrate
from bfv_runtime.compiler.compile import compile
from bfv_runtime.compiler.narrowing import plan_and_narrower
from bfv_runtime.compiler.options import Options
from bfv_runtime.errors import ParameterError
from fewbits.report.document import document
from fewbits.report.fewer_squares import REFUSALS, one_square_fewer
from fewbits.report.findings import Findings
from fewbits.text import printable
from fewbits_base.errors import FileError
from fewbits_base.files import PathLike, write_atomically
from fiw.analysis import analyze
from fiw.network import Network

Form = Literal["json", "html"]
_SUFFIXES: dict[str, Form] = {".json": "json", ".html": "html", ".htm": "html"}


class WidthReport(Findings):
    """What `width_report` gives. A notebook shows it as the page."""

    def to_json(self) -> str:
        """docs/report.md lists its fields."""
        return json.dumps(document(self), indent=2, allow_nan=False) + "\n"

    def to_html(self) -> str:
        """One page that needs no other file, no network and no script."""
        from fewbits.report.page import page  # importing fewbits need not wait for Jinja

        return page(self)

    def save(self, path: PathLike) -> None:
        """Write JSON or the page, as the name of the file says."""
        write_atomically(path, (self.to_json() if form_of(path) == "json" else self.to_html()).encode())

    def __repr__(self) -> str:
        if self.widths.tables:
            return f"WidthReport({self.name!r}, table_calls={self.widths.table_calls})"
        return f"WidthReport({self.name!r}, proven_bits={self.widths.proven_bits}, instances={self.instances})"

    def _repr_html_(self) -> str:
        """A frame keeps the page's style and the notebook's apart."""
        style = "width: 100%; height: 50rem; border: 1px solid #8884; resize: vertical"
        return f'<iframe title="Width report" sandbox style="{style}" srcdoc="{html.escape(self.to_html())}"></iframe>'


def width_report(
    net: Network,
    x: ArrayLike | None = None,
    *,
    search: bool = False,
    plan: bool = True,
    name: str = "A network",
    origin: str | None = None,
    **planner: Any,
) -> WidthReport:
    """The widths of `analyze(net, x, search)`, the plan of `compile(net, **planner)`, and what to change.

    A network that the compiler refuses still gets its report, with the reason. `plan=False` leaves the plan out.
    A network with staircases also gets its accumulators and their tables.
    `name` is the report's title, and `origin` says where the integer inputs `x` come from.
    """
    options, widths = _options(planner), analyze(net, x, search)
    count = 0 if x is None else len(np.asarray(x))
    origin = None if origin is None else printable(str(origin))
    report = WidthReport(printable(str(name)), net.notes, widths, count, origin, options)
    if not plan:
        return report
    try:
        chosen, narrower = (compile(net, **vars(options)), None) if widths.tables else plan_and_narrower(net, options)
        report = replace(report, plan=chosen, narrower=narrower)
    except REFUSALS as error:
        report = replace(report, refusal=str(error))
    calibrate()
    return report if widths.tables else replace(report, fewer_squares=one_square_fewer(net, options))


def form_of(path: PathLike) -> Form:
    """The form that a file's name asks for."""
    if (form := _SUFFIXES.get(Path(str(path)).suffix.lower())) is None:
        raise FileError(f"cannot tell what to write to {printable(str(path))}; end its name in .html or .json")
    return form


def _options(given: dict[str, Any]) -> Options:
    known = [field.name for field in fields(Options)]
    if unknown := sorted(given.keys() - set(known)):
        raise ParameterError(f"width_report() takes no {', '.join(unknown)}; the planner takes {', '.join(known)}")
    return Options(**given)
