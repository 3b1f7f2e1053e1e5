"""Which runs can be compared, and which of them no other beats."""

from collections.abc import Sequence
from typing import Literal, get_args

from fewbits.sweep.records import RunRecord
from fewbits_base.checks import check_one_of
from fewbits_base.errors import InputError

Cost = Literal["width", "predicted", "measured"]
SplitName = Literal["validation", "test"]
COSTS: tuple[Cost, ...] = get_args(Cost)


def cost_of(record: RunRecord, cost: Cost) -> float | None:
    """The proven bits, or the server's seconds for each input of a full batch. A failed run has no time."""
    if cost == "width":
        return record.proven_bits if record.table_calls is None else None  # tables make the logits' width no cost
    seconds = record.predicted_seconds if cost == "predicted" else record.measured_seconds
    return None if not seconds or record.status == "failed" else seconds / (record.batch_size or 1)


def score_of(record: RunRecord, split: SplitName) -> float | None:
    return record.validation_score if split == "validation" else record.test_score


def comparable_groups(records: Sequence[RunRecord], cost: Cost) -> list[list[RunRecord]]:
    """The runs that have this cost, by data set. For times, batches also stay apart from single inputs."""
    groups: dict[object, list[RunRecord]] = {}
    for record in records:
        if cost_of(record, cost) is not None:
            groups.setdefault((record.data_id, cost != "width" and record.batch_size == 1), []).append(record)
    return list(groups.values())


def pareto_front(records: Sequence[RunRecord], cost: Cost = "width", by: SplitName = "validation") -> list[RunRecord]:
    """The runs that no comparable run beats, cheapest first within each group of comparable ones.

    One run beats another if it is better in the cost or in the score on the split `by`, and worse in neither. A run
    without that score takes no part.
    """
    check_one_of("cost", cost, tuple(COSTS), InputError)
    check_one_of("by", by, get_args(SplitName), InputError)
    front = []
    for group in comparable_groups(records, cost):
        best: tuple[float, float] | None = None
        places = [(place, record) for record in group if (place := _place(record, cost, by)) is not None]
        for place, record in sorted(places, key=lambda pair: pair[0]):
            if best is None or place[1] < best[1] or place == best:
                best = place
                front.append(record)
    return front


def _place(record: RunRecord, cost: Cost, by: SplitName) -> tuple[float, float] | None:
    """The cost and the loss: less is better in both."""
    price, score = cost_of(record, cost), score_of(record, by)
    if price is None or score is None:
        return None
    return price, score if record.metric == "rmse" else -score
