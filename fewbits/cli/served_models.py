"""The models that `fewbits serve` is given: their names, and an engine for each, at the start and on each reload."""

import argparse
import hashlib
import os
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from weakref import WeakKeyDictionary

from bfv_runtime import formats
from bfv_runtime.compiler.compile import compile
from bfv_runtime.errors import ParameterError
from bfv_runtime.plan import Plan
from bfv_runtime.protocol.routes import MODEL_NAME
from bfv_runtime.server.engine import Engine
from fewbits.cli import serving, sources
from fewbits.loading import is_onnx, load_any_model, model_file
from fewbits_base.errors import CapacityError
from fewbits_base.files import as_path, read_format, reading
from fiw.real.network import AnyNetwork


class ServedModels:
    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        self._digests = WeakKeyDictionary[Engine, bytes]()  # of the file that each was made from

    def engines(self, running: Mapping[str, Engine]) -> dict[str, Engine]:
        """An engine for each model. One that runs stays, if its file has not changed."""
        found = {}
        for name, source in self._sources().items():
            with reading(model_file(source)) as stream:
                digest = hashlib.file_digest(stream, "sha256").digest()  # type: ignore[call-overload]
            old = running.get(name)
            is_same = old is not None and self._digests.get(old) == digest
            found[name] = old if old and is_same else serving.engine_for(self._plan(name, source, old), self._options)
            self._digests[found[name]] = digest
        return found

    def _sources(self) -> dict[str, str]:
        named, folder = list(map(_named, self._options.plan)), self._options.plans
        if folder is not None:
            if not as_path(folder).is_dir():
                raise ParameterError(f"{folder} is no folder; give --plans one that holds files named NAME.plan")
            named += (_by_its_file(str(path)) for path in sorted(as_path(folder).glob("[!.]*.plan")))
        if not named:
            raise ParameterError("there is no model to serve; name one, or give --plans a folder with NAME.plan in it")
        names = [name for name, _ in named]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ParameterError(f"two models would be named {twice[0]}; give one of them as NAME=PLAN")
        return dict(named)

    def _plan(self, name: str, source: str, replaced: Engine | None) -> Plan:
        form, importing = read_format(path := model_file(source)), sources.importing(self._options)
        if not (is_onnx(path) or (form is not None and form.kind in ("network", "approximate net"))):
            if len(self._options.plan) == 1 and any(value is not None for value in importing.values()):
                raise ParameterError(f"{source} is no ONNX file; leave out the flags for importing one")
            if (plan := formats.load_plan(path)).client_spec.transport is None:
                warnings.warn(
                    f"{source} is of version 1, so its messages are large, and its responses are not hidden from the "
                    "line; compile it again",
                    stacklevel=1,
                )
            return plan
        net = load_any_model(source, importing if is_onnx(path) or len(self._options.plan) == 1 else {})
        return self._compiled(name, net, replaced)

    def _compiled(self, name: str, net: AnyNetwork, replaced: Engine | None) -> Plan:
        """A plan that the keys of the last one of this name serve, if any can. --key-dir keeps that one's spec."""
        kept = None if self._options.key_dir is None else as_path(self._options.key_dir) / f"{name}.served"
        earlier, plan = replaced.plan.client_spec if replaced else None, None
        if earlier is None and kept is not None and kept.exists():
            earlier = formats.load_spec(kept)
        with suppress(CapacityError):
            plan = compile(net, keys_of=earlier) if earlier else None
        plan = plan or compile(net)
        if kept is not None:
            plan.client_spec.save(kept)
        return plan


def _named(argument: str) -> tuple[str, str]:
    name, _, source = argument.partition("=")
    is_named = source and MODEL_NAME.fullmatch(name) and not os.path.lexists(argument)
    return (name, source) if is_named else _by_its_file(argument)


def _by_its_file(source: str) -> tuple[str, str]:
    """A model, under the nearest to its file's name that a URL can hold.

    >>> _by_its_file("plans/my digits.plan")[0], _by_its_file("lola-mnist-2bit")[0]
    ('my-digits', 'lola-mnist-2bit')
    """
    return re.sub(r"[^A-Za-z0-9._-]+", "-", Path(source).stem).lstrip("._-")[:64] or "model", source
