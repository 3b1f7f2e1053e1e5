"""The names of a request's inputs. They are private, so they lie in a file of their own that stays with the client."""

from dataclasses import dataclass, field, replace

import msgspec

from bfv_runtime.formats.specs import MAX_SPEC_BYTES
from bfv_runtime.formats.v1 import records
from bfv_runtime.formats.v2 import records as records_v2
from fewbits_base import container
from fewbits_base.files import PathLike, read_tree, write_atomically
from fewbits_base.records import refusing, require, require_printable

NAMES = container.Format("input names", version=2)


@dataclass(frozen=True)
class InputNames:
    """`request_id` ties the names to one request, and so to its response. `ids` come from a table's `id_column`."""

    plan_id: str
    key_id: str
    request_id: str
    names: tuple[str, ...] = field(repr=False)
    id_column: str = ""
    ids: tuple[str, ...] = field(default=(), repr=False)

    def to_bytes(self) -> bytes:
        version, kind = (2, records_v2.InputNames) if self.ids else (1, records.InputNames)
        return container.pack(replace(NAMES, version=version), kind.of(self).tree(defaults=True))

    def save(self, path: PathLike) -> None:
        write_atomically(path, self.to_bytes())


def load_names(path: PathLike) -> InputNames:
    tree = read_tree(NAMES, path, MAX_SPEC_BYTES)
    with refusing(NAMES.kind, str(path)):
        found = msgspec.convert(
            tree, records_v2.InputNames if isinstance(tree, dict) and "ids" in tree else records.InputNames
        ).build(InputNames)
        require_printable(
            "a name", found.plan_id, found.key_id, found.request_id, found.id_column, *found.names, *found.ids
        )
        require(len(found.ids) in (0, len(found.names)), "it has not one ID for each input")
        return found
