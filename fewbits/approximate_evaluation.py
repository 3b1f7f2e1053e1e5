"""Run inputs of an approximate network under encryption, and hold the scores against the simulation's."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.backends import backend_named
from bfv_runtime.client import Client
from bfv_runtime.compiler.approximate.simulation import Simulation
from bfv_runtime.errors import RangeError
from bfv_runtime.server import Server
from fewbits.evaluation import EngineFactory, peak_bytes
from fewbits_base.progress import progress_bar

# An encrypted score and a simulated one may differ by this many times the predicted error, besides their rounding.
_TAIL = 8


@dataclass(frozen=True, eq=False)
class Comparison:
    """What was `simulated` and what was `decrypted`, in one form, and the server's time for each request."""

    simulated: Simulation
    decrypted: Simulation
    seconds: list[float]
    peak_bytes: int

    @property
    def differences(self) -> NDArray[np.float64]:
        """[input, score], for the inputs that neither flags and that stay within the ranges."""
        ours, theirs = self.decrypted, self.simulated
        kept, output = ~(ours.flagged | theirs.flagged | theirs.left), ours.plan.client_spec.output
        return np.asarray(np.abs(ours.logits - theirs.logits)[kept] * output.scale)

    @property
    def tolerance(self) -> float:
        spec = self.decrypted.plan.client_spec
        assert spec.approximation is not None
        return _TAIL * spec.approximation.score_error + spec.approximation.step * spec.output.scale

    @property
    def agrees(self) -> bool:
        """Whether every score is within the tolerance, each flag has a cause in its batch, and the alarm works.

        Past a value that has wrapped, the two runs part ways, so only most flags need be the same.
        """
        size, suspect = self.decrypted.plan.batch_size, self.simulated.flagged | self.simulated.left
        batch = np.arange(len(suspect)) // size
        is_explained = np.isin(batch[self.decrypted.flagged], batch[suspect]).all()
        expected = self.decrypted.flagged[self.simulated.flagged & self.simulated.left]
        return bool(2 * expected.sum() >= len(expected) and is_explained and (self.differences <= self.tolerance).all())


def compare(
    simulated: Simulation,
    x: NDArray[np.int64],
    make_engine: EngineFactory,
    clock: Callable[[], float] = time.perf_counter,
) -> Comparison:
    """Runs the plan of a simulation on its inputs `x`."""
    plan, seconds = simulated.plan, []
    logits, flagged = np.zeros_like(simulated.logits), np.zeros(len(x), dtype=bool)
    with progress_bar("Encoding weights"):
        client, engine = Client(plan.client_spec, backend_named(make_engine.backend).name), make_engine(plan)
    with engine:
        server = Server.on(engine, client.evaluation_keys())
        with progress_bar("Running", -(-len(x) // plan.batch_size)) as advance:
            for batch in (np.s_[start : start + plan.batch_size] for start in range(0, len(x), plan.batch_size)):
                request, began = client.encrypt(x[batch]), clock()
                response = server.run(request, advance)
                seconds.append(clock() - began)
                try:
                    logits[batch] = client.decrypt(response)
                except RangeError as error:
                    logits[batch], flagged[batch] = error.logits, error.flagged
    return Comparison(simulated, replace(simulated, logits=logits, flagged=flagged), seconds, peak_bytes())
