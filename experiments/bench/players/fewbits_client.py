"""fewbits. This process compiles, holds the secret key and checks every logit. It starts the server in another."""

import statistics
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

import fewbits as fb
from bench.networks import multiplications, network
from bench.players.protocol import Figures, memory_bytes, play, timing
from bench.process import Player, PlayerError
from bfv_runtime import formats


@dataclass
class Fewbits:
    network: dict[str, Any]
    options: dict[str, Any] = field(default_factory=dict)  # of compile()
    backend: str = "native"
    workers: int = 1
    one_request: bool = False  # whether all rounds run the same request, which saves encrypting batches
    profiles: int = 0  # runs at the end, in which each operation is timed
    longest_s: float = 600  # a plan that is predicted to take longer is only compiled

    def set_up(self) -> Figures:
        self.net, self.rng = network(**self.network), np.random.default_rng(0)
        self.expected: Any = None  # the logits for the request that the server holds
        figures: Figures = {"multiplications": multiplications(self.net)}
        with timing(figures, "prove_s"):
            figures["proven_bits"] = self.net.proven_range.bits
        with timing(figures, "compile_s"):
            plan = fb.compile(self.net, **self.options)
        if hasattr(fb, "calibrate"):  # the last release times the core by itself
            fb.calibrate()
        figures |= {"compile_bytes": memory_bytes(), **_facts(plan)}
        if plan.predicted_seconds > self.longest_s:
            return figures

        with timing(figures, "keygen_s"):
            self.client = fb.Client(plan.client_spec)
            keys = self.client.evaluation_keys()
        self.folder, self.batch_size = Path(tempfile.mkdtemp()), plan.batch_size  # the referee clears TMPDIR
        self._write("plan", plan)
        with timing(figures if figures["table_calls"] else {}, "keygen_s"):  # those keys are made as they are written
            figures["key_bytes"] = self._write("keys", keys)
        self.server = Player(
            "fewbits_server", {"folder": str(self.folder), "backend": self.backend, "workers": self.workers}
        )
        figures |= self.server.ask("set_up")
        return figures | {"setup_s": sum(figures[name] for name in ("prove_s", "compile_s", "keygen_s", "load_s"))}

    def round(self) -> Figures:
        figures: Figures = {}
        if self.expected is None or not self.one_request:
            self._send_request(figures)
        figures |= self.server.ask("round")
        response = formats.load_response(self.folder / "response", self.client.spec)
        with timing(figures if "client_s" in figures else {}, "client_s"):
            logits = self.client.decrypt(response)
        if not np.array_equal(logits, self.expected):
            raise SystemExit("a logit differs from the integer network's")
        return figures | {"error": 0}

    def finish(self) -> Figures:
        sizes = {f"{name}_bytes": (self.folder / name).stat().st_size for name in ("request", "response")}
        figures = self.server.ask("finish") | sizes | {"client_bytes": memory_bytes()}
        if runs := [self.server.ask("profile") for _ in range(self.profiles)]:
            figures["profile_s"] = {name: statistics.mean(run[name] for run in runs) for name in runs[0]}
        return figures

    def _send_request(self, figures: Figures) -> None:
        x = self.rng.integers(*self.net.input.range, (self.batch_size, *self.net.input.shape), endpoint=True)
        self.expected = self.net(x)
        with timing(figures, "encrypt_s"):
            request = self.client.encrypt(x)

        def parts() -> Iterator[Any]:
            """A large request is encrypted only as it is written, and never held whole."""
            unread = iter(request)
            while True:
                with timing(figures, "encrypt_s"):
                    part = next(unread, None)
                if part is None:
                    return
                yield part

        self._write("request", replace(request, parts=parts))
        figures["client_s"] = figures["encrypt_s"]

    def _write(self, name: str, item: Any) -> int:
        with (self.folder / name).open("wb") as stream:
            return sum(map(stream.write, formats.chunks(item)))


def _facts(plan: fb.Plan) -> Figures:
    return {
        "plan_id": plan.client_spec.plan_id,
        "n": plan.params.n,
        "q_bits": plan.params.q_bits,
        "moduli": len(plan.params.moduli),
        "images": plan.batch_size,
        "table_calls": getattr(plan, "table_calls", 0),  # the last release has none
        "rotations": fb.operation_counts(plan).get("rotations", 0),
        "predicted_s": plan.predicted_seconds,
        "predicted_bytes": plan.peak_bytes(),
    }


if __name__ == "__main__":
    try:
        play(Fewbits)
    except PlayerError as error:
        raise SystemExit(f"the server failed: {error}") from error
