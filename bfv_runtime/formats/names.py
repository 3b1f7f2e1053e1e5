"""The names of a request's inputs. They are private, so they lie in a file of their own that stays with the client."""

from dataclasses import asdict, dataclass, field

from bfv_runtime.formats.specs import MAX_SPEC_BYTES, load_tree, refusing
from fiw import container
from fiw.files import PathLike, write_atomically
from fiw.trees import from_tree

NAMES = container.Format("input names", version=1)


@dataclass(frozen=True)
class InputNames:
    """`request_id` ties the names to one request, and so to its response."""

    plan_id: str
    key_id: str
    request_id: str
    names: tuple[str, ...] = field(repr=False)

    def save(self, path: PathLike) -> None:
        write_atomically(path, container.pack(NAMES, asdict(self)))


def load_names(path: PathLike) -> InputNames:
    tree = load_tree(NAMES, path, MAX_SPEC_BYTES)
    with refusing(NAMES, str(path)):
        return from_tree(InputNames, tree)
