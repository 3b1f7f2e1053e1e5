"""The tables of results/papers/hyphen.md."""

from ..workshop import Record
from .cells import table, time


def table_2(result: Record) -> str:
    rows: list[list[object]] = []
    for block in result["blocks"]:
        name, lee = f"{block['channels']}x{block['side']}x{block['side']}", _sum(block["multiplexed_formula"])
        rows.append([name, "Lee et al.", lee, lee, None, None, None])
        for d, run in block["hybrid"].items():
            packing = f"`hyphen`, ({block['gap'] ** 2 // int(d)}, {d})"
            rows.append([None, packing, *map(_sum, run["formula"].values()), *_ours(run)])
        rows.append([None, "`orion-partitioned`", None, None, *_ours(block["partitioned"])])
    header = ["Block", "Packing, (m, d)", "Table 2: first", "Table 2: second", "Ours: first", "Ours: second", "Time"]
    return table(header, rows)


def _sum(terms: list[int]) -> str:
    return f"{' + '.join(map(str, terms))} = {sum(terms)}"


def _ours(run: Record) -> list[object]:
    return [*run["compiled"].values(), time(run["measured_s"])]


TABLES = {"table_2": table_2}
