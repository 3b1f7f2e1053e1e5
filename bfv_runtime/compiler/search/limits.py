"""What a candidate needs of the memory, the keys and the requests that a user can limit, and of a user's time."""

from bfv_runtime.compiler.bfv.parameters import Candidate
from bfv_runtime.compiler.objective import KEY_USES, waited_seconds
from bfv_runtime.compiler.options import Needs, Options
from bfv_runtime.plan import memory, sizes, speed
from bfv_runtime.program import key_levels
from bfv_runtime.schemes.forms import Form

NEARLY = 1.15
"""A program counts as nearly the fastest within so many times the least time."""


def needs_of(candidate: Candidate, options: Options) -> Needs:
    return {
        "max_key_bytes": _key_bytes(candidate, options),
        "max_request_bytes": _request_bytes(candidate),
        "max_memory": _memory_bytes(candidate),
    }


def seconds_of(candidate: Candidate, options: Options) -> float:
    """What the planner makes least."""
    work_seconds = speed.reference_seconds(candidate.cost, candidate.params.n)
    sent = (_message_bytes(candidate), _key_bytes(candidate, options)) if options.link_mbit else (0, 0)
    return waited_seconds(work_seconds, candidate.outline.packing.batch_size, *sent, options)


def ranks_of(candidates: list[Candidate], options: Options) -> list[float]:
    """The candidate of the lowest rank is the best. That is its time, but for a batch over a link that is not known.

    Such a request takes megabytes. So of the programs that are nearly the fastest, and take at most twice its memory,
    the one that sends least comes first.
    """
    ranks = {each: seconds_of(each, options) for each in candidates}
    if candidates and options.side_by_side > 1 and not options.link_mbit:
        by_time = sorted(candidates, key=ranks.__getitem__)
        most_seconds, most_bytes = NEARLY * ranks[by_time[0]], 2 * _memory_bytes(by_time[0])
        for each in {each.outline: each for each in reversed(by_time)}.values():
            if ranks[each] <= most_seconds and _memory_bytes(each) <= most_bytes:
                ranks[each] = -1 / (_message_bytes(each) + _key_bytes(each, options) / KEY_USES)
    return list(ranks.values())


def _memory_bytes(candidate: Candidate) -> int:
    return memory.peak_bytes(candidate.steps, candidate.outline.schedule, candidate.params, workers=1)


def _message_bytes(candidate: Candidate) -> int:
    form, count = Form(trims=candidate.transport.response_trims), candidate.outline.packing.response_ciphertexts
    return _request_bytes(candidate) + sizes.message_size(candidate.params, count, candidate.steps[-1].level, form=form)


def _key_bytes(candidate: Candidate, options: Options) -> int:
    levels = options.keys_of.key_levels if options.keys_of else key_levels(candidate.steps)
    return sizes.keys_size(candidate.params, levels.values(), sizes.SEEDED)


def _request_bytes(candidate: Candidate) -> int:
    params, form = candidate.params, Form(seeded=True, trims=(candidate.transport.request_trim, 0))
    return sizes.message_size(params, candidate.outline.packing.request_ciphertexts, params.top_level, form=form)
