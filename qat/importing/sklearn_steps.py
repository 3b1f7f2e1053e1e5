"""Follow a table's columns through scikit-learn's transformers. Each ends as a linear function of the table's features.

fewbits_base/readers/named.py says how those features are named.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn import compose, decomposition, feature_selection, impute, pipeline, preprocessing

from fewbits_base.readers.frames import cell_text
from fewbits_base.readers.text import tidy
from fiw.real.floatnet import Floats

_SCALERS = (
    preprocessing.StandardScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MaxAbsScaler,
    preprocessing.RobustScaler,
)
_PROJECTIONS = (decomposition.PCA, decomposition.IncrementalPCA, decomposition.TruncatedSVD)
_TAKING_UNKNOWN = ("infrequent_if_exist", "warn", "ignore", "use_encoded_value")  # values of handle_unknown
_NOT_LINEAR = (
    "it is not a linear map; use scalers, PCA, SimpleImputer, OneHotEncoder and ColumnTransformer, "
    "or apply it to the data before the pipeline, on the client's side"
)


@dataclass(frozen=True)
class Raw:
    """gain * a column of the table + shift, and `fill` where that has no value."""

    name: str
    gain: float = 1.0
    shift: float = 0.0
    fill: object = None


@dataclass(frozen=True)
class Combination:
    """A weighted sum of features, plus a constant."""

    weights: dict[str, float] = field(default_factory=dict)
    constant: float = 0.0


Column = Raw | Combination


class Tracker:
    """Gathers the features that the steps read, the fills for missing numbers, and the steps that it refuses."""

    def __init__(self) -> None:
        self.features: dict[str, None] = {}
        self.fills: dict[str, float] = {}
        self.offences: list[tuple[str, str, str]] = []

    def through(self, name: str, step: Any, columns: Sequence[Column]) -> list[Column]:
        """The columns that a fitted step makes of these. One that is refused gives none."""
        if (
            step is None
            or step == "passthrough"
            or (isinstance(step, preprocessing.FunctionTransformer) and step.func is None)
        ):
            return list(columns)
        if step == "drop":
            return []
        if isinstance(step, pipeline.Pipeline):
            for inner, each in step.steps:
                columns = self.through(inner, each, columns)
            return list(columns)
        if isinstance(step, compose.ColumnTransformer | pipeline.FeatureUnion):
            return self._side_by_side(step, columns)
        if cause := _refusal(step, columns):
            self.offences.append((name, type(step).__name__, cause))
        if cause or len(columns) != getattr(step, "n_features_in_", None):  # an earlier step was refused
            return []
        if isinstance(step, _SCALERS):
            shifts, at_one = _transformed(step, np.stack([np.zeros(len(columns)), np.ones(len(columns))]))
            return [_scaled(*each) for each in zip(columns, _gains(step, at_one - shifts), shifts, strict=True)]
        if isinstance(step, _PROJECTIONS):
            shifts, *rows = _transformed(step, np.vstack([np.zeros(len(columns)), np.eye(len(columns))]))
            return list(self.combined(columns, np.transpose(rows - shifts), shifts))
        if isinstance(step, impute.SimpleImputer):
            return self._imputed(step, columns)
        if isinstance(step, preprocessing.OneHotEncoder | preprocessing.OrdinalEncoder):
            return self._encoded(step, [each for each in columns if isinstance(each, Raw)])
        return [columns[index] for index in step.get_support(indices=True)]

    def combined(self, columns: Sequence[Column], matrix: Floats, constants: Floats) -> list[Combination]:
        """matrix @ columns + constants."""
        sums = list(map(self._as_sum, columns))
        names = list(dict.fromkeys(name for each in sums for name in each.weights))
        place, inner = {name: index for index, name in enumerate(names)}, np.zeros((len(sums), len(names)))
        for row, each in zip(inner, sums, strict=True):
            row[[place[name] for name in each.weights]] = list(each.weights.values())
        totals = matrix @ [each.constant for each in sums] + constants
        return [
            Combination(dict(zip(names, row, strict=True)), total)
            for row, total in zip(matrix @ inner, totals, strict=True)
        ]

    def _as_sum(self, column: Column) -> Combination:
        if isinstance(column, Combination):
            return column
        self.features[column.name] = None
        weights = {column.name: column.gain}
        if column.fill is not None and column.gain:
            fill = (float(column.fill) - column.shift) / column.gain  # type: ignore[arg-type]
            if not np.isclose(fill, first := self.fills.setdefault(column.name, fill), rtol=1e-9):
                weights[self._feature(column, None)] = column.gain * (fill - first)
        return Combination(weights, column.shift)

    def _feature(self, column: Raw, category: object) -> str:
        self.features[name := f"{column.name}={tidy(cell_text(category))}"] = None
        return name

    def _side_by_side(self, step: Any, columns: Sequence[Column]) -> list[Column]:
        is_union, found = isinstance(step, pipeline.FeatureUnion), []
        if not is_union and len(columns) != step.n_features_in_:
            return []
        for name, each, *chosen in step.transformer_list if is_union else step.transformers_:
            own = list(columns) if is_union else [columns[index] for index in _indices(step, *chosen)]
            weight = (step.transformer_weights or {}).get(name, 1)
            found += [_scaled(column, weight, 0) for column in self.through(name, each, own)] if own else []
        return found

    def _imputed(self, step: Any, columns: Sequence[Column]) -> list[Column]:
        kept = [
            (each, fill) for each, fill in zip(columns, step.statistics_, strict=True) if cell_text(fill) or fill == ""
        ]
        found = [
            replace(each, fill=fill) if isinstance(each, Raw) and each.fill is None else each for each, fill in kept
        ]
        flagged = [columns[index] for index in step.indicator_.features_] if step.add_indicator else []
        return found + [Combination({self._feature(each, None): 1.0}) for each in flagged if isinstance(each, Raw)]

    def _encoded(self, step: Any, columns: Sequence[Raw]) -> list[Column]:
        """Ask the encoder what each category becomes. An unknown one sets no feature, and so gives the constants."""
        usual = np.array([categories[0] for categories in step.categories_], dtype=object)
        takes_unknown = getattr(step, "handle_unknown", "error") in _TAKING_UNKNOWN
        widths = _widths(step)
        found: list[Column] = []
        for index, (column, categories) in enumerate(zip(columns, step.categories_, strict=True)):
            unknown = "\0" if categories.dtype.kind in "OU" else np.nanmax(categories) + 1.5
            rows = np.tile(usual, (len(categories) + takes_unknown, 1))
            rows[:, index] = [*categories, *[unknown] * takes_unknown]
            codes = _transformed(step, rows)[:, sum(widths[:index]) : sum(widths[: index + 1])]
            constants = codes[-1] if takes_unknown else np.zeros(widths[index])
            by_feature = {
                self._feature(column, each): code - constants for each, code in zip(categories, codes, strict=False)
            }
            if column.fill is not None:
                filled = f"{column.name}={tidy(cell_text(column.fill))}"
                by_feature[self._feature(column, None)] = by_feature.get(filled, 0 * constants)
            found += [
                Combination({name: code[at] for name, code in by_feature.items() if code[at]}, constants[at])
                for at in range(widths[index])
            ]
        return found


def _refusal(step: Any, columns: Sequence[Column]) -> str:
    if isinstance(step, impute.SimpleImputer):
        return (
            ""
            if not cell_text(step.missing_values)
            else "it takes a value of its own for missing; make those NaN first"
        )
    if isinstance(step, preprocessing.OneHotEncoder | preprocessing.OrdinalEncoder):
        is_direct = all(isinstance(each, Raw) and (each.gain, each.shift) == (1, 0) for each in columns)
        return "" if is_direct else "it encodes what another step has computed; give it the table's own columns"
    if getattr(step, "clip", False):
        return "it clips; set clip=False"
    return "" if isinstance(step, (*_SCALERS, *_PROJECTIONS, feature_selection.SelectorMixin)) else _NOT_LINEAR


def _transformed(step: Any, rows: Any) -> Floats:
    with warnings.catch_warnings(action="ignore"):  # of the names that these rows lack, and of unknown categories
        result = step.transform(rows)
    return np.asarray(result.toarray() if hasattr(result, "toarray") else result, dtype=np.float64)


def _gains(step: Any, roughly: Floats) -> Floats:
    """From a scaler's own attribute, since a difference of two shifted values loses digits."""
    scale = getattr(step, "scale_", None)
    if scale is None:
        return np.where(np.isnan(roughly), 0.0, 1.0)
    return np.nan_to_num(scale if isinstance(step, preprocessing.MinMaxScaler) else 1 / np.asarray(scale, np.float64))


def _widths(encoder: Any) -> list[int]:
    """How many outputs an encoder has for each column."""
    if isinstance(encoder, preprocessing.OrdinalEncoder):
        return [1] * len(encoder.categories_)
    rare = getattr(encoder, "infrequent_categories_", None) or [None] * len(encoder.categories_)
    dropped = [None] * len(rare) if encoder.drop_idx_ is None else encoder.drop_idx_
    each = zip(encoder.categories_, rare, dropped, strict=True)
    return [len(every) - (0 if few is None else len(few) - 1) - (drop is not None) for every, few, drop in each]


def _scaled(column: Column, gain: float, shift: float) -> Column:
    if isinstance(column, Combination):
        return Combination({name: gain * each for name, each in column.weights.items()}, gain * column.constant + shift)
    if (gain, shift) == (1, 0):
        return column
    fill = None if column.fill is None else gain * float(column.fill) + shift  # type: ignore[arg-type]
    return Raw(column.name, gain * column.gain, gain * column.shift + shift, fill)


def _indices(step: Any, chosen: Any) -> list[int]:
    """The places of the columns that a ColumnTransformer names, numbers, slices or masks."""
    names, places = list(getattr(step, "feature_names_in_", ())), np.arange(step.n_features_in_)
    if isinstance(chosen, slice) and any(isinstance(end, str) for end in (chosen.start, chosen.stop)):
        chosen = slice(chosen.start and names.index(chosen.start), chosen.stop and names.index(chosen.stop) + 1)
    elif not isinstance(chosen, slice):
        chosen = [names.index(each) if isinstance(each, str) else each for each in np.ravel(chosen).tolist()]
    return list(places[chosen].tolist())
