"""Plans, client specs, keys, requests and responses as bytes: the same in a file and on a socket.

docs/formats.md describes them. Whatever is read is checked first, and nothing in it is executed.
"""

from collections.abc import Iterator

from bfv_runtime.errors import ParameterError
from bfv_runtime.formats.keys import keys_chunks, load_keys, read_keys
from bfv_runtime.formats.messages import load_request, load_response, message_chunks, read_request, read_response
from bfv_runtime.formats.plans import load_plan, plan_chunks, program_id
from bfv_runtime.formats.specs import fingerprinted_tree, load_spec, plan_id, read_spec, spec_chunks
from bfv_runtime.plan import ClientSpec, Plan
from bfv_runtime.plan.keys import KeyStream
from bfv_runtime.plan.messages import EvaluationKeys, Message
from bfv_runtime.plan.storage import Saved
from fewbits_base.container import Chunk
from fewbits_base.files import PathLike, check_room, write_atomically

__all__ = [
    "chunks",
    "fingerprinted_tree",
    "load_keys",
    "load_plan",
    "load_request",
    "load_response",
    "load_spec",
    "plan_id",
    "program_id",
    "read_keys",
    "read_request",
    "read_response",
    "read_spec",
    "save",
]


def chunks(item: Saved) -> Iterator[Chunk]:
    """The bytes of `item`, made as they are read. Those of keys and messages add up to `item.nbytes`."""
    match item:
        case Plan():
            return plan_chunks(item)
        case ClientSpec():
            return spec_chunks(item)
        case EvaluationKeys() | KeyStream():
            return keys_chunks(item)
        case Message():
            return message_chunks(item)
    raise ParameterError(f"a {type(item).__name__} cannot be sent; pass a plan, a client spec, keys or a message")


def save(item: Saved, path: PathLike) -> None:
    """Write `item` to `path`. A failed write leaves what was there."""
    if isinstance(item, KeyStream):  # now, and not after a minute's work
        check_room(path, item.nbytes, "or name a file on another disk")
    write_atomically(path, chunks(item))
