"""Lay out each stage of a network with staircases, and write its steps."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from bfv_runtime.compiler.ckks.grids import lane_addresses
from bfv_runtime.compiler.ckks.sums import Placed, SumWriter, spread, typical_costs
from bfv_runtime.compiler.ckks.tables import Group, Tables
from bfv_runtime.compiler.frontend.stages import Indices
from bfv_runtime.compiler.frontend.sums import Sum
from bfv_runtime.compiler.layouts import Layout
from bfv_runtime.compiler.lowering.draft import Draft, Note, Writer
from bfv_runtime.program import Lookup, Square
from bfv_runtime.program.packing import EMPTY, Packing
from bfv_runtime.program.table_calls import shortest_period
from bfv_runtime.schemes.ckks import ckks_geometry
from fewbits_base.arrays import Shape
from fiw.graph import INPUT

_SERIES_LEVEL = 11  # at which the cost of a table's series is estimated, ahead of any levels


class ProgramWriter:
    """Writes a program for ring degree `n`, in which one input takes `lanes` slots of each ciphertext."""

    def __init__(self, n: int, lanes: int) -> None:
        self._geometry, self._slots, self._lanes = ckks_geometry(n), n // 2, lanes
        self._costs, self._sums = typical_costs(n), SumWriter(n, lanes, pairs=True)
        self._placed: dict[str, Placed] = {}
        self._gated, self._with_tables = set[str](), set[str]()  # stages by name, and layers

    def write(self, groups: Sequence[Group], input_shape: Shape) -> Draft:
        reader = next((group for group in groups if INPUT in group.members[0].sum.strides), None)
        first = replace(reader.members[0].sum, shape=reader.image) if reader else None
        self._placed[INPUT] = self._sums.place_input(input_shape, first, reader.spacing if reader else 1)
        request = self._placed[INPUT].layout
        writer = Writer(request.ciphertexts, self._geometry)
        for group in groups:
            self._write(writer, group)
        logits = self._placed[name := groups[-1].members[0].name]
        writer.value[name] = logits.value
        outputs = lane_addresses(logits.layout, self._slots, self._lanes)
        inputs = self._spread(request, np.arange(len(request.address)), EMPTY)
        return writer.finish(name, Packing(self._slots // self._lanes, inputs, outputs, side_by_side=True))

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
            self._placed[member.name] = Placed(replace(layout, address=address), grid, value)

    def _write_sum(self, writer: Writer, x: Sum, label: str, spacing: int, tables: Tables | None) -> Placed:
        sources = [self._placed[each.source] for each in x.matrices]
        table_cost = partial(self._table_cost, tables=tables)
        layout, grid, value = self._sums.write(writer, x, label, sources, spacing, table_cost)
        return Placed(layout, grid, writer.bias(label, value, self._spread(layout, x.bias, 0)))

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
        return spread(layout, values, elsewhere, self._slots, self._lanes)
