"""Run contenders, heat by heat. Those of a heat take turns, so that a machine whose speed drifts treats all alike."""

import os
import signal
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from itertools import groupby
from pathlib import Path
from time import perf_counter

from bench.environments import peer_python
from bench.heats import Contender
from bench.players.protocol import Figures
from bench.process import Player, PlayerError
from fewbits_base.resources import usable_bytes

LONG_ROUND_S = 10
"""The first round only warms up, unless the server takes longer than this."""

_ONE_THREAD = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "GOMAXPROCS", "RAYON_NUM_THREADS")
_VARIABLES = dict.fromkeys(_ONE_THREAD, "1") | {
    # Go lets garbage grow as large as the live heap, which on CIFAR-10 could get Orion killed.
    "GOMEMLIMIT": str(usable_bytes() * 7 // 10)
}


def measure(contenders: Iterable[Contender], peers: Path) -> Iterator[tuple[str, Figures]]:
    """Each contender's name and figures, as soon as it is done. Those of one that failed hold only `failed`."""
    for _, members in groupby(contenders, key=lambda contender: contender.heat):
        with ExitStack() as stack:
            lanes = [stack.enter_context(Lane(contender, peers)) for contender in members]
            turns = [(lane, lane.turns()) for lane in lanes]
            while turns:
                for lane, steps in turns.copy():
                    try:
                        figures = next(steps)
                    except PlayerError as error:
                        figures = {"failed": str(error)}
                    if figures is not None:
                        lane.stop()
                        turns.remove((lane, steps))
                        _report(lane, figures)
                        yield lane.contender.name, figures


class Lane:
    """A contender's processes. They are pinned to its cores, and frozen while it is not their turn."""

    def __init__(self, contender: Contender, peers: Path) -> None:
        self.contender, self.peers, self.spent_s = contender, peers, 0.0
        self._player: Player | None = None

    def turns(self) -> Iterator[Figures | None]:
        """Takes a turn for each item. The last is the figures, in which those of each round are lists."""
        contender, samples = self.contender, defaultdict[str, list[float]](list)
        for _ in range(contender.set_ups):
            self._start()
            facts = self._ask("set_up")
            if "setup_s" not in facts:  # it was only planned
                yield facts
                return
            samples["setup_s"].append(facts["setup_s"])
        yield None
        warm = False
        while len(samples["server_s"]) < contender.rounds and sum(samples["server_s"]) < contender.enough_s:
            figures = self._ask("round")
            if warm or figures["server_s"] > LONG_ROUND_S:
                for name, value in figures.items():
                    samples[name].append(value)
            warm = True
            yield None
        yield facts | self._ask("finish") | samples

    def stop(self) -> None:
        if self._player is not None:
            self._signal(signal.SIGKILL)
            self._player.close()
            self._scratch.cleanup()
            self._player = None

    def __enter__(self) -> "Lane":
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    def _start(self) -> None:
        self.stop()
        contender, cores = self.contender, sorted(os.sched_getaffinity(0))
        if len(cores) < contender.cores:
            raise PlayerError(f"it needs {contender.cores} cores")
        python = peer_python(contender.peer, self.peers) if contender.peer else Path(sys.executable)
        print(f"setting up {contender.name}", file=sys.stderr, flush=True)
        self._scratch = tempfile.TemporaryDirectory(prefix="fewbits-bench-")
        variables = {**_VARIABLES, "TMPDIR": self._scratch.name, **contender.variables}
        self._player = Player(
            contender.player,
            contender.settings,
            python,
            env=os.environ | variables,
            process_group=0,
            preexec_fn=partial(os.sched_setaffinity, 0, cores[-contender.cores :]),
        )

    def _ask(self, command: str) -> Figures:
        assert self._player is not None
        start = perf_counter()
        self._signal(signal.SIGCONT)
        try:
            return self._player.ask(command, self.contender.limit_s)
        finally:
            self._signal(signal.SIGSTOP)
            self.spent_s += perf_counter() - start

    def _signal(self, number: int) -> None:
        """To the player, and to all that it started."""
        assert self._player is not None
        with suppress(ProcessLookupError):
            os.killpg(self._player.process.pid, number)


def _report(lane: Lane, figures: Figures) -> None:
    outcome = f"FAILED: {figures['failed']}" if "failed" in figures else "planned"
    if times := figures.get("server_s"):
        outcome = f"{statistics.median(times):.4g} s, the median of {len(times)}"
    print(f"{lane.contender.name}: {outcome} (took {lane.spent_s:.0f} s)", file=sys.stderr, flush=True)
