"""Fit a program to keys that exist already: a rotation that has no key is made of several that have one."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cache, partial

import numpy as np

from bfv_runtime.compiler.lowering.draft import Draft, even_tiles
from bfv_runtime.program import Diagonals, RotateSum, Step
from bfv_runtime.schemes.geometry import Rotation, SlotGeometry
from fewbits_base.errors import CapacityError

_LONGEST = 16  # rotations that may stand for one

Term = tuple[int, Rotation]
Path = tuple[Rotation, ...]
Usable = Callable[[int], Collection[Rotation]]
"""The rotations that have a key at a step, which is given by its index."""


def no_fit(cause: str) -> CapacityError:
    return CapacityError(
        f"this network does not fit the earlier plan's keys: {cause}; pass the options that the earlier plan had, "
        "or leave out keys_of, and have the clients make new keys"
    )


def with_detours(draft: Draft, usable: Usable, geometry: SlotGeometry, spare: Usable | None = None) -> Draft:
    """The same program with only the rotations that are `usable`. One that is `spare` may be used on its own."""
    paths = cache(partial(_paths, geometry=geometry))
    steps, counts, value = list[Step](), [draft.packing.request_ciphertexts], [0]  # `value` renumbers the values
    for index, step in enumerate(draft.steps):
        step, keys = replace(step, sources=tuple(value[source] for source in step.sources)), frozenset(usable(index))
        if isinstance(step, Diagonals | RotateSum) and not step.keys <= keys:
            found = partial(_ending_in, keys, paths(keys.union(spare(index) if spare else ())))
            if lacking := [rotation for rotation in step.keys if found(rotation) is None]:
                raise no_fit(f"they cannot make the rotation by {lacking[0]} that {step.layer} needs")
            available = sum(counts[source] for source in step.sources)
            *detours, step = _rerouted(step, found, available, first_value=len(steps) + 1)
            steps += detours
            counts += [detour.outputs for detour in detours]
        steps.append(step)
        counts.append(step.outputs)
        value.append(len(steps))
    return replace(draft, steps=tuple(steps))


def _ending_in(
    keys: frozenset[Rotation], path_of: Callable[[Rotation], Path | None], rotation: Rotation
) -> Path | None:
    """A path whose last rotation, which the step itself does, is one of `keys` or none."""
    path = path_of(rotation)
    return (*path, 0) if path and path[-1] not in keys else path


def _rerouted(
    step: Diagonals | RotateSum, path_of: Callable[[Rotation], Path | None], available: int, first_value: int
) -> list[Step]:
    """A step for each rotation of the longest path but its last, and then `step`, which reads what those make."""
    terms = step.babies if isinstance(step, Diagonals) else [term for row in step.rows for term in row]
    paths = {(source, rotation): path_of(rotation) or (0,) for source, rotation in terms}
    place: dict[tuple[int, Path], int] = {(source, ()): source for source, _ in terms}
    detours, sources = list[Step](), step.sources
    for depth in range(1, max(map(len, paths.values()))):
        made = sorted({(source, path[:depth]) for (source, _), path in paths.items() if len(path) > depth})
        rows = tuple(((place[source, path[:-1]], path[-1]),) for source, path in made)
        detours.append(RotateSum(layer=step.layer, sources=sources, rows=rows, tile_starts=even_tiles(len(rows))))
        place |= {each: available + at for at, each in enumerate(made)}
        sources, available = (*sources, first_value + depth - 1), available + len(made)

    def last(term: Term) -> Term:
        return place[term[0], paths[term][:-1]], paths[term][-1]

    if isinstance(step, Diagonals):
        return [*detours, replace(step, sources=sources, babies=tuple(map(last, step.babies)))]
    return [*detours, replace(step, sources=sources, rows=tuple(tuple(map(last, row)) for row in step.rows))]


def _paths(keys: frozenset[Rotation], geometry: SlotGeometry) -> Callable[[Rotation], Path | None]:
    """What gives the fewest of `keys` that add up to a rotation, by a breadth-first search along a row."""
    length = geometry.row_length
    last, frontier = np.zeros(length, dtype=np.int64), np.zeros(1, dtype=np.int64)
    for _ in range(_LONGEST):
        reached = [frontier[:0]]
        for key in sorted(keys - {0, geometry.swap}):
            ends = (frontier + key) % length
            reached.append(new := ends[(last[ends] == 0) & (ends != 0)])
            last[new] = key
        frontier = np.concatenate(reached)

    def path_of(rotation: Rotation) -> Path | None:
        if rotation == 0 or rotation in keys:
            return (rotation,) * bool(rotation)
        if rotation == geometry.swap or not (key := int(last[rotation])):
            return None
        return *(path_of((rotation - key) % length) or ()), key

    return path_of
