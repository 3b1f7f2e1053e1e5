"""Seeded mutations that know the structure of our files, and the limits that a parser must keep under them.

FEWBITS_FUZZ=20 runs twenty times as many cases, and FEWBITS_FUZZ_SEED picks others.
"""

import contextlib
import os
import random
import signal
import tracemalloc

import numpy as np
import tampering

from fewbits_base import container

CPU_SECONDS = 20
NUMBERS = (0, 1, -1, 2, 3, 255, 2048, 4096, 8192, 2**24, 2**31, 2**32, 2**48, 2**62, 2**63 - 1, 2**63, -(2**63), 2**200)
STRANGERS = (None, True, False, 0.5, 1e308, "", "x", "\x1b[2J", "\ud800", [], [[]], [0], {}, {"kind": "Square"})


def cases(name, quick):
    """A generator of random numbers for each case. A failure shows the number of its case."""
    seed = os.environ.get("FEWBITS_FUZZ_SEED", "0")
    for case in range(round(quick * float(os.environ.get("FEWBITS_FUZZ", "1")))):
        print(f"{name}: case {case}")
        yield random.Random(f"{seed} {name} {case}")


@contextlib.contextmanager
def bounded(limit_bytes=None):
    """Fail on a hang, by processor time, and on an allocation past the limit, even one that is never touched."""

    def hung(*_):
        raise AssertionError(f"this case took over {CPU_SECONDS} s")

    before = signal.signal(signal.SIGPROF, hung)
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    if limit_bytes:
        tracemalloc.start()
    try:
        yield
        assert not limit_bytes or tracemalloc.get_traced_memory()[1] < limit_bytes
    finally:
        tracemalloc.stop()
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)


def number(rng, old):
    return rng.choice([old + 1, old - 1, old + 1, old - 1, old * 2, old // 2, -old, *rng.sample(NUMBERS, 3)])


def mutated_bytes(rng, raw, span):
    """A change that starts within the first `span` bytes."""
    data, at = bytearray(raw), rng.randrange(min(span, len(raw)))
    match rng.randrange(6):
        case 0 | 1:
            data[at] ^= 1 << rng.randrange(8)
        case 2:
            data[at : at + 8] = (rng.choice(NUMBERS) % 2**64).to_bytes(8, "little")
        case 3:
            data[at:at] = rng.choice([rng.randbytes(rng.randint(1, 9)), b"9" * rng.choice([1, 12, 5000]), b"[" * 5000])
        case 4:
            del data[at : at + rng.randint(1, 9)]
        case _:
            del data[rng.choice([at, rng.randrange(len(raw))]) :]
    return bytes(data)


def mutate_tree(rng, tree):
    """Change, drop or repeat one node, at any depth."""
    parent, key = rng.choice(list(_places(tree)))
    old, way = parent[key], rng.randrange(10)
    if way == 0:
        del parent[key]
    elif way == 1 and isinstance(parent, list):
        parent.insert(rng.randrange(len(parent)), old)
    elif way > 2 and isinstance(old, np.ndarray):
        parent[key] = _mutated_array(rng, old)
    elif way > 2 and type(old) is int:
        parent[key] = number(rng, old)
    elif way > 2 and isinstance(old, list) and old:
        parent[key] = rng.choice([old[::-1], old[1:], old * 2, [*old, rng.choice(NUMBERS)]])
    elif way > 2 and isinstance(old, dict) and "kind" in old:
        extra = {"cuts": [1], "round_size": 1, "stored": False, "polynomials": True, "hoisting": "none"}
        old.update([rng.choice([*extra.items(), ("kind", "Combine"), ("kind", "SquareSums"), ("kind", "Square")])])
    else:
        parent[key] = rng.choice([*STRANGERS, *NUMBERS[:4], np.array([1, 2])])


def mutated_file(rng, path, under=None):
    """The bytes of a file whose tree, or the branch `under`, has changed. Checksum and fingerprints are right."""
    form, tree = tampering.tree_of(path)
    mutate_tree(rng, tree[under] if under else tree)
    if form.kind in ("plan", "client spec", "secret key", "public key"):
        with contextlib.suppress(AttributeError, LookupError, TypeError):  # the change took the spec away
            tampering.refingerprint(tree)
    return container.pack(form, tree)


def _places(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from _places(node[key])


def _mutated_array(rng, old):
    if rng.randrange(3) == 0 or not old.size:
        shapes = [old[1:], old[:0], old[None], old.reshape(-1), np.concatenate([old, old]), old[..., :1], old[::-1]]
        return rng.choice(shapes)
    new, at = old.astype(object), rng.randrange(rng.choice([min(4, old.size), old.size]))
    new.flat[at] = number(rng, int(new.flat[at]))
    return new
