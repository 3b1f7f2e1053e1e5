"""A player's process, as seen by whoever gives it commands."""

import json
import select
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bench.players.protocol import Figures


class PlayerError(Exception):
    """A player ended, gave no answer in time, or could not be installed."""


class Player:
    """Starts the module `name` of bench.players. `launch` goes to Popen."""

    def __init__(
        self, name: str, settings: Mapping[str, Any], python: Path = Path(sys.executable), **launch: Any
    ) -> None:
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115 (it lives as long as the process)
        self.process = subprocess.Popen(
            [python, "-m", f"bench.players.{name}", json.dumps(settings)],
            cwd=Path(__file__).parents[1],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            bufsize=0,
            **launch,
        )

    def ask(self, command: str, limit_s: float | None = None) -> Figures:
        commands, answers = self.process.stdin, self.process.stdout
        assert commands is not None
        assert answers is not None
        try:
            commands.write(f"{command}\n".encode())
        except BrokenPipeError:
            raise PlayerError(self._last_words()) from None
        if not select.select([answers], [], [], limit_s)[0]:
            raise PlayerError(f"`{command}` was stopped after {limit_s:g} s")
        if not (line := answers.readline()):
            raise PlayerError(self._last_words())
        figures: Figures = json.loads(line)
        return figures

    def close(self) -> None:
        with self._log, self.process:
            self.process.kill()

    def _last_words(self) -> str:
        """Why the process ended. The end of its error stream goes to ours."""
        status = self.process.wait()
        self._log.seek(0)
        lines = self._log.read().strip().splitlines()[-30:]
        print(*lines, sep="\n", file=sys.stderr)
        return f"ended by signal {-status}" if status < 0 else lines[-1] if lines else f"ended with status {status}"
