"""The names of a request's inputs. They are private, so they lie in a file of their own that stays with the client."""

from dataclasses import dataclass, field

import msgspec

from bfv_runtime.formats.specs import MAX_SPEC_BYTES
from bfv_runtime.formats.v1 import records
from fewbits_base import container
from fewbits_base.files import PathLike, read_tree, write_atomically
from fewbits_base.records import refusing, require_printable

NAMES = container.Format("input names", version=1)


@dataclass(frozen=True)
class InputNames:
    """`request_id` ties the names to one request, and so to its response."""

    plan_id: str
    key_id: str
    request_id: str
    names: tuple[str, ...] = field(repr=False)

    def to_bytes(self) -> bytes:
        return container.pack(NAMES, records.InputNames.of(self).tree(defaults=True))

    def save(self, path: PathLike) -> None:
        write_atomically(path, self.to_bytes())


def load_names(path: PathLike) -> InputNames:
    tree = read_tree(NAMES, path, MAX_SPEC_BYTES)
    with refusing(NAMES.kind, str(path)):
        record = msgspec.convert(tree, records.InputNames)
        require_printable("a name", record.plan_id, record.key_id, record.request_id, *record.names)
        return record.build(InputNames)
