"""Take the runs that differ only in their seed as one, with the mean and the spread of each figure."""

import json
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from fewbits.sweep.records import RunRecord, stages_done

_NOT_FIGURES = ("seed", "n", "batch_size", "test_examples")


@dataclass(frozen=True)
class MeanRecord(RunRecord):
    """Its figures are means over `seeds`, and `spread` has their sample standard deviations."""

    seeds: tuple[int | None, ...] = ()
    spread: dict[str, float] = field(default_factory=dict)

    def row(self) -> dict[str, Any]:
        row = super().row()
        del row["spread"], row["seed"]
        return row | {"seeds": list(self.seeds)} | {f"{name}_sd": value for name, value in self.spread.items()}


def over_seeds(records: Sequence[RunRecord]) -> list[RunRecord]:
    """A record for each setting of all but `train.seed`, in the order of their first runs.

    A run that failed, or that came less far than the others, is no part of their mean and stays a record of its own.
    """
    groups: dict[str, list[RunRecord]] = {}
    for record in records:
        settings = {key: value for key, value in record.settings.items() if key != "train.seed"}
        state = record.id if record.error else stages_done(record)
        groups.setdefault(json.dumps([settings, record.data_id, state], sort_keys=True), []).append(record)
    has_several = any(len({each.seed for each in group}) > 1 for group in groups.values())
    return [_mean(group) for group in groups.values()] if has_several else list(records)


def spread_of(record: RunRecord, name: str) -> float | None:
    """The deviation of a figure over seeds, if the record is a mean of several."""
    return record.spread.get(name) if isinstance(record, MeanRecord) else None


def _mean(runs: list[RunRecord]) -> MeanRecord:
    values = {each.name: [getattr(run, each.name) for run in runs] for each in fields(RunRecord)}
    figures = {name: each for name, each in values.items() if all(type(value) in (int, float) for value in each)}
    figures = {name: each for name, each in figures.items() if name not in _NOT_FIGURES}
    shared: dict[str, Any] = {
        name: each[0] if each.count(each[0]) == len(runs) else None for name, each in values.items()
    }
    first = runs[0]
    train = {key: value for key, value in first.config.get("train", {}).items() if key != "seed"}
    kept = {name: getattr(first, name) for name in ("id", "network_id", "versions", "batch_size", "operations")}
    kept |= {
        "config": first.config | ({"train": train} if train else {}),
        "shared_machine": any(values["shared_machine"]),
    }
    kept |= {
        name: "; ".join(sorted(set(filter(None, values[name])))) or None for name in ("predicted_on", "measured_on")
    }
    means = {name: statistics.mean(each) for name, each in figures.items()}
    spread = {name: float(statistics.stdev(each)) for name, each in figures.items() if len(runs) > 1}
    return MeanRecord(**shared | kept | means, seeds=tuple(values["seed"]), spread=spread)
