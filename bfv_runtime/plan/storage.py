"""How a plan, a spec or a message saves and fingerprints itself without knowing any format.

The formats build on those classes, so they cannot be imported from here. `bfv_runtime/__init__.py` plugs them in.
"""

from typing import Any, ClassVar, Protocol

from bfv_runtime.program import Step
from fewbits_base.files import PathLike


class Codec(Protocol):
    """What bfv_runtime.formats provides."""

    def save(self, item: Any, path: PathLike) -> None: ...

    def program_id(self, steps: tuple[Step, ...]) -> str: ...

    def plan_id(self, spec: Any) -> str: ...

    def fingerprinted_tree(self, spec: Any) -> dict[str, Any]: ...


class Saved:
    """An object that has a file format. See docs/formats.md."""

    codec: ClassVar[Codec]

    def save(self, path: PathLike) -> None:
        """Write the file. A failed write leaves what was at `path`, and a secret key there is never replaced."""
        self.codec.save(self, path)
