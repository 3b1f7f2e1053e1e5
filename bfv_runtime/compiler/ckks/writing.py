"""Lay out each stage of a network with staircases, and write its steps with the one lowering."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bfv_runtime.compiler.ckks.grids import Grid, folded, in_lanes
from bfv_runtime.compiler.ckks.tables import Group, Tables
from bfv_runtime.compiler.frontend.stages import Affine, Indices
from bfv_runtime.compiler.frontend.sums import Sum, image_shape, matrix
from bfv_runtime.compiler.layouts import Layout, power_of_two
from bfv_runtime.compiler.lowering.base import KeyPolicy, Lowering, Products, RotationContext
from bfv_runtime.compiler.lowering.blocks import by_blocks
from bfv_runtime.compiler.lowering.diagonals import by_diagonals
from bfv_runtime.compiler.lowering.draft import Draft, Note, Writer
from bfv_runtime.compiler.lowering.folds import BitFolds, spare_bits
from bfv_runtime.plan.circuit_costs import CkksCosts
from bfv_runtime.program import Hoisting, Lookup, Square
from bfv_runtime.program.bootstrap import shortest_period
from bfv_runtime.program.packing import EMPTY, Packing
from bfv_runtime.schemes.ckks import chain, ckks_geometry, hybrid_basis
from bfv_runtime.schemes.embedding import LEAST_PERIOD
from fewbits_base.arrays import Shape
from fiw.graph import INPUT

_TYPICAL_LEVEL, _SERIES_LEVEL = 6, 11
_LEVEL = 600  # in NTTs: what one more level adds to the table call before
_KEY_PRICE = 8.0  # for each level; a key takes about that long to make, send and load
_SAMPLE = 2**16  # weights by which the ways to run a layer are compared


class _Placed(NamedTuple):
    """Where a source lies, and which value of the program holds it."""

    layout: Layout
    grid: Grid
    value: int


@dataclass(frozen=True)
class _Costs:
    """What the lowering asks for, with diagonals of one period."""

    base: CkksCosts
    period: int

    @property
    def level(self) -> int:
        return self.base.level

    def diagonals(self, counts: Products, hoisting: Hoisting) -> float:
        base = self.base
        each = base.plain_product(2 * self.period, base.raised if counts.rotations else base.level, stored=False)
        babies = counts.decomposed * base.mod_up + counts.rotations * base.key_product
        return babies + counts.products * each + counts.outputs * base.mod_down(1)

    def rotate_sum(self, rotations: int, outputs: int) -> float:
        return self.base.rotate_sum(rotations, outputs)


class ProgramWriter:
    """Writes a program for ring degree `n`, in which one input takes `lanes` slots of each ciphertext."""

    def __init__(self, n: int, lanes: int) -> None:
        self._geometry, self._slots, self._lanes = ckks_geometry(n), n // 2, lanes
        self._costs = CkksCosts(hybrid_basis(chain(n), _TYPICAL_LEVEL), _TYPICAL_LEVEL, n)
        self._placed: dict[str, _Placed] = {}
        self._gated, self._with_tables = set[str](), set[str]()  # stages by name, and layers

    def write(self, groups: Sequence[Group], input_shape: Shape) -> Draft:
        request = self._place_input(groups, input_shape)
        writer = Writer(request.ciphertexts, self._geometry)
        for group in groups:
            self._write(writer, group)
        logits = self._placed[name := groups[-1].members[0].name]
        writer.value[name] = logits.value
        outputs = logits.layout.address // self._slots * self._lanes + logits.layout.address % self._slots
        inputs = self._spread(request, np.arange(len(request.address)), EMPTY)
        return writer.finish(name, Packing(self._slots // self._lanes, inputs, outputs, side_by_side=True))

    def _place_input(self, groups: Sequence[Group], shape: Shape) -> Layout:
        """The client can lay out an input as it likes, so that takes the grid which suits its first reader."""
        stride: Shape = (1, 1)
        image, column_bit = image_shape(shape), 0
        reader = next((group for group in groups if INPUT in group.members[0].sum.strides), None)
        if reader is not None and reader.image[1:] != (1, 1):
            stride = reader.members[0].sum.strides[INPUT]
            column_bit = Grid.compact(reader.image, reader.spacing).column_bit
        addresses, grid = folded(image, stride, column_bit)
        self._placed[INPUT] = _Placed(in_lanes(addresses, self._slots, self._lanes), grid, 0)
        return self._placed[INPUT].layout

    def _write(self, writer: Writer, group: Group) -> None:
        stage, series = group.as_stage(), group.series
        tables = None if series is None else Tables.of(stage.functions, series, stage.unit)
        x, label = stage.sum if tables is None else stage.sum.shifted(-tables.starts), stage.label
        # What a gate leaves between its values is large, so a product with a mask clears it ahead of a square.
        if x.is_source and not (stage.kind == "square" and x.matrices[0].source in self._gated):
            layout, grid, value = self._placed[x.matrices[0].source]
        else:
            layout, grid, value = self._write_sum(writer, x, label, group.spacing, tables)
        if tables is not None:
            places = self._places(layout, tables)
            fields = {name: getattr(tables, name) for name in ("tables", "ends", "period", "guard")}
            one_by_one = tuple(range(1, len(places)))
            value = writer.add(Lookup(layer=label, sources=(value,), places=places, tile_starts=one_by_one, **fields))
        elif stage.kind == "square":
            value = writer.add(Square(layer=label, sources=(value,), count=writer.ciphertexts[value]))
        self._gated.update(member.name for member in group.members if series and series.is_gated)
        kind = "" if series is None else f", {'gated' if series.is_gated else 'plain'} {series.degree}"
        if label not in self._with_tables:  # a layer is known by its first table
            writer.notes[label] = Note("digits" if stage.wraps else f"{layout.ciphertexts} ct{kind}")
        self._with_tables.update([label] if series else ())
        starts = np.cumsum([len(member.sum.bias) for member in group.members])
        for member, address in zip(group.members, np.split(layout.address, starts[:-1]), strict=True):
            self._placed[member.name] = _Placed(replace(layout, address=address), grid, value)

    def _write_sum(self, writer: Writer, x: Sum, label: str, spacing: int, tables: Tables | None) -> _Placed:
        stage, sources = x.as_stage(label), [self._placed[each.source] for each in x.matrices]
        layouts = [source.layout for source in sources]

        def cost(option: tuple[Lowering, Grid]) -> float:
            return option[0].cost + option[0].depth * _LEVEL + self._table_cost(option[0].layout, tables)

        grids = [
            source.grid.strided(x.strides[each.source], x.image, spacing)
            for each, source in zip(x.matrices, sources, strict=True)
        ]
        grids = [Grid.compact(x.image, spacing), *(grids if x.image[1:] != (1, 1) else ())]
        targets = {in_lanes(grid.addresses(x.image), self._slots, self._lanes): grid for grid in grids[::-1] if grid}
        fewest = min(target.ciphertexts for target in targets)
        options = (
            (lowering, grid)
            for target, grid in targets.items()
            if target.ciphertexts == fewest
            for lowering in self._lowerings(stage, sources, target, grid)
        )
        lowering, grid = min(options, key=cost)
        value = lowering.write(writer, stage, layouts, tuple(source.value for source in sources))
        return _Placed(lowering.layout, grid, writer.bias(label, value, self._spread(lowering.layout, x.bias, 0)))

    def _lowerings(self, stage: Affine, sources: Sequence[_Placed], target: Layout, grid: Grid) -> Iterator[Lowering]:
        """One product, and two in blocks of about a pixel or a row."""
        layouts, lanes = [source.layout for source in sources], self._lanes

        def lower(stage: Affine, layouts: Sequence[Layout], target: Layout, period: int, may_fold: bool) -> Lowering:
            spare = spare_bits(target, period) & -grid.spacing  # a gate needs zeros in the slots between its values
            above = spare & -power_of_two(int((target.address % self._slots).max()) + 1)
            folds = [BitFolds(bits) for bits in ({0, spare, above} if may_fold else {0})]
            sample, costs = _sampled(stage), _Costs(self._costs, max(period, LEAST_PERIOD))
            contexts = (
                RotationContext(self._geometry, costs, keys=KeyPolicy(_KEY_PRICE, tree)) for tree in (False, True)
            )
            best = min(
                (by_diagonals(sample, layouts, target, each, folds) for each in contexts), key=lambda each: each.cost
            )
            return replace(best, layout=target, period=period)

        yield lower(stage, layouts, target, lanes, True)
        pitches = [grid.column_bit, *(source.grid.column_bit for source in sources)]
        for bit in sorted({*range(max(min(pitches), max(pitches) - 2, 1), max(pitches) + 1), grid.row_bit}):
            if 1 << bit < lanes and (found := by_blocks(stage, layouts, target, self._slots, lanes, 1 << bit, lower)):
                yield found

    def _table_cost(self, layout: Layout, tables: Tables | None) -> float:
        """A table that repeats only after many slots is slow to encode."""
        if tables is None:
            return 0
        periods = (len(shortest_period(row)) for row in self._places(layout, tables))
        each = (self._costs.plain_product(2 * period, _SERIES_LEVEL, stored=False) for period in periods)
        return len(tables.tables[0]) * sum(each)

    def _places(self, layout: Layout, tables: Tables) -> Indices:
        return self._spread(layout, tables.of_channel.repeat(len(layout.address) // len(tables.of_channel)), EMPTY)

    def _spread(self, layout: Layout, values: Indices, elsewhere: int) -> Indices:
        """[ciphertext, lane]: each value in its slot."""
        slots = np.full((layout.ciphertexts, self._lanes), elsewhere)
        slots[np.divmod(layout.address, self._slots)] = values
        return slots


def _sampled(stage: Affine) -> Affine:
    """The stage with so few of its weights that searches are quick."""
    rng = np.random.default_rng(0)
    picks = (
        rng.integers(len(each.rows), size=_SAMPLE) if len(each.rows) > _SAMPLE else np.s_[:] for each in stage.matrices
    )
    kept = (
        matrix(each.source, each.rows[at], each.columns[at], each.weights[at])
        for each, at in zip(stage.matrices, picks, strict=True)
    )
    return replace(stage, matrices=tuple(kept))
