"""Read a service's tokens and models again while it runs. What cannot be read stays as it was."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from bfv_runtime.server.engine import Engine
from bfv_runtime.service.access import Tokens
from bfv_runtime.service.refusals import is_foreseen
from bfv_runtime.service.state import State


@dataclass(frozen=True)
class Reloader:
    """`engines` is given those that run, and hands back any that are to stay. Both are called on another thread."""

    tokens: Callable[[], Tokens]
    engines: Callable[[Mapping[str, Engine]], Mapping[str, Engine]]
    on_done: Callable[[], None] = lambda: None

    async def reload(self, state: State) -> None:
        """The tokens come first, so that withdrawing one waits for no compiler."""
        running = {name: model.engine for name, model in state.models.items()}
        try:
            state.set_tokens(await asyncio.to_thread(self.tokens))
        except Exception as error:
            _report("tokens", error)
        try:
            state.set_models(await asyncio.to_thread(self.engines, running))
        except Exception as error:
            _report("models", error)
        self.on_done()


def _report(what: str, error: Exception) -> None:
    logging.getLogger(__name__).error("the %s stay as they were: %s", what, error, exc_info=not is_foreseen(error))
