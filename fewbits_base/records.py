"""Typed records: what a version of a format holds, declared apart from the classes that the program uses.

A released record never changes. So a class may gain a field, or rename one, and every stored file stays as it is.
"""

import contextlib
import dataclasses
import json
import sys
from collections.abc import Iterator
from functools import cache
from typing import Annotated, Any, Generic, Self, TypeVar

import msgspec
import numpy as np

from fewbits_base.errors import FewbitsError, FileError

Finite = Annotated[float, msgspec.Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
Count = Annotated[int, msgspec.Meta(ge=0)]

T = TypeVar("T")

_fields = cache(msgspec.structs.fields)


class Record(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The stored fields of one object. `msgspec.convert(tree, kind)` reads them, and checks each type."""

    @classmethod
    def of(cls, instance: Any, **converted: Any) -> Self:
        """The record of a dataclass, with `converted` in place of the attributes of those names.

        An attribute that the record has no field for must have its default, or the file would lose it.
        """
        for extra in dataclasses.fields(instance):
            is_known = extra.name in cls.__struct_fields__ or not extra.init
            if not is_known and not np.array_equal(getattr(instance, extra.name), extra.default):  # type: ignore[arg-type]
                raise FileError(
                    f"this version of the format has no place for {type(instance).__name__}.{extra.name}; "
                    "leave that at its default"
                )
        kept = (name for name in cls.__struct_fields__ if name not in converted)
        return cls(**{name: getattr(instance, name) for name in kept}, **converted)

    def build(self, kind: type[T], **converted: Any) -> T:
        """The inverse of `of`."""
        return kind(**msgspec.structs.asdict(self) | converted)

    def tree(self, *, defaults: bool) -> dict[str, Any]:
        """The fields under their stored names, with or without those that have the record's `defaults`."""
        config = self.__struct_config__
        tree: dict[str, Any] = {} if config.tag_field is None else {config.tag_field: config.tag}
        for field in _fields(type(self)):
            value = getattr(self, field.name)
            if defaults or isinstance(value, np.ndarray) or value != field.default:
                tree[field.encode_name] = value.tree(defaults=defaults) if isinstance(value, Record) else value
        return tree


class _Header(msgspec.Struct):
    format: str
    version: Annotated[int, msgspec.Meta(ge=1)]


@dataclasses.dataclass(frozen=True)
class JsonFormat(Generic[T]):
    """A JSON object that holds its `format`, its `version` and the fields of `record`."""

    name: str
    version: int
    record: type[T]
    remedy: str  # for a file that cannot be read

    def encode(self, record: T) -> bytes:
        tree = {"format": self.name, "version": self.version} | msgspec.to_builtins(record)
        return json.dumps(tree, indent=1).encode() + b"\n"

    def decode(self, raw: bytes, source: str) -> T:
        """The record in `raw`. `source` names the file in errors."""
        with refusing(self.name, source, self.remedy):
            header = msgspec.convert(tree := json.loads(raw), _Header)
            require(header.format == self.name, f"it is a {header.format!r}")
        check_version(self.name, source, header.version, self.version)
        with refusing(self.name, source, self.remedy):
            return msgspec.convert({key: tree[key] for key in tree.keys() - _Header.__struct_fields__}, self.record)


def check_version(kind: str, source: str, found: int, newest: int) -> None:
    """Refuse a file that a later release wrote."""
    if found > newest:
        raise FileError(
            f"{source} has {kind} format {found}, and this release reads up to {newest}; "
            "upgrade fewbits, unless the file is damaged"
        )


@contextlib.contextmanager
def refusing(kind: str, source: str, remedy: str = "have it made again") -> Iterator[None]:
    """Turn whatever is wrong with the contents of a file into one error, whose text is safe to show."""
    try:
        yield
    except (FewbitsError, LookupError, TypeError, ValueError, OverflowError, RecursionError) as error:
        cause = "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(error)[:500])
        raise FileError(f"{source} does not hold a valid {kind} ({cause}); {remedy}") from None


def require(condition: object, problem: str) -> None:
    """State a rule that a file must keep, for use under `refusing`."""
    if not condition:
        raise ValueError(problem)


def require_printable(name: str, *texts: str) -> None:
    """Refuse text that is unsafe to show on a terminal, for use under `refusing`."""
    for text in texts:
        require(text.isprintable(), f"{name} holds {text!r}, which has control characters")
