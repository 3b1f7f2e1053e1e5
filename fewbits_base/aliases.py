"""The one table of released import paths that have moved. Programs that use them keep working.

For each old module, the first entry is the module that an import of it gives. The entries list the names that are not
found there as they were, with the module that has them now; `old=new` is a name that has changed.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

ALIASES: dict[str, dict[str, str]] = {
    "bfv_runtime.ciphers": {"bfv_runtime.client.ciphers": ""},
    "bfv_runtime.counts": {"bfv_runtime.program.counts": ""},
    "bfv_runtime.engine": {"bfv_runtime.server.engine": ""},
    "bfv_runtime.errors": {"bfv_runtime.errors": "", "fewbits_base.errors": "CapacityError"},
    "bfv_runtime.executors": {"bfv_runtime.server.executors": ""},
    "bfv_runtime.formats.messages": {"bfv_runtime.formats.v1.messages": ""},
    "bfv_runtime.formats.names": {"bfv_runtime.formats.v1.names": ""},
    "bfv_runtime.formats.plans": {"bfv_runtime.formats.v1.plans": ""},
    "bfv_runtime.formats.secret_keys": {"bfv_runtime.formats.v1.secret_keys": ""},
    "bfv_runtime.formats.specs": {"bfv_runtime.formats.v1.specs": ""},
    "bfv_runtime.interpreter": {"bfv_runtime.server.interpreter": ""},
    "bfv_runtime.memory": {"bfv_runtime.plan.memory": "", "fewbits_base.resources": "installed_bytes=usable_bytes"},
    "bfv_runtime.messages": {"bfv_runtime.plan.messages": "tiles=part_members"},
    "bfv_runtime.packing": {"bfv_runtime.program.packing": ""},
    "bfv_runtime.params": {
        "bfv_runtime.schemes.bfv": "",
        "bfv_runtime.schemes.security": "MAX_Q_BITS",
        "bfv_runtime.plan.sizes": "EAGER_REQUEST_BYTES",
    },
    "bfv_runtime.plan": {
        "bfv_runtime.plan": "",
        "bfv_runtime.formats.v1.plans": "PLAN",
        "bfv_runtime.formats.v1.specs": "SPEC",
        "bfv_runtime.plan.storage": "Saved",
    },
    "bfv_runtime.program": {
        "bfv_runtime.program": "",
        "bfv_runtime.schemes.geometry": "Rotation",
        "bfv_runtime.schemes.keyswitch": "RELINEARISATION",
        "bfv_runtime.program.steps": "Round",
    },
    "bfv_runtime.pyfhel_client": {"bfv_runtime.client.pyfhel": ""},
    "bfv_runtime.pyfhel_format": {"bfv_runtime.adapters.pyfhel": ""},
    "bfv_runtime.residues": {"bfv_runtime.schemes.residues": ""},
    "bfv_runtime.seal_format": {"bfv_runtime.adapters.seal": ""},
    "bfv_runtime.service.errors": {"bfv_runtime.protocol.errors": ""},
    "bfv_runtime.service.protocol": {"bfv_runtime.protocol.routes": ""},
    "bfv_runtime.service.tokens": {
        "bfv_runtime.service.access": "",
        "bfv_runtime.protocol.tokens": "MIN_CHARACTERS MAX_CHARACTERS parse_tokens read_tokens",
    },
    "bfv_runtime.sizes": {"bfv_runtime.plan.sizes": "TILE_CIPHERTEXTS=PART_CIPHERTEXTS"},
    "bfv_runtime.speed": {"bfv_runtime.plan.speed": "", "bfv_runtime.backends.calibration": "ntt_seconds"},
    "bfv_runtime.tasks": {"bfv_runtime.program.schedule": "Agenda=Schedule"},
    "fiw.checks": {
        "fewbits_base.checks": "settle=store_checked",
        "fewbits_base.arrays": "Shape Integers finite_numbers whole_numbers python_ints first_of",
    },
    "fiw.container": {"fewbits_base.container": ""},
    "fiw.errors": {"fewbits_base.errors": ""},
    "fiw.extras": {"fewbits_base.extras": ""},
    "fiw.files": {"fewbits_base.files": ""},
    "fiw.layers": {"fiw.layers": "", "fiw.format_v1": "LAYER_TYPES"},
    "fiw.progress": {"fewbits_base.progress": ""},
    "fiw.proof.certificate": {"fiw.proof.certificate": "Tiles=Blocks"},
    "fiw.proof.cones": {"fiw.proof.cones": "MAX_STEP_SIZE=MAX_REACH_SIZE Step=Reach"},
    "fiw.trees": {"fewbits_base.records": ""},
}


def install() -> None:
    """Make the import system consult the table."""
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in ALIASES:
            return None
        if (home := next(iter(ALIASES[name]))) != name:
            return ModuleSpec(name, _MovedModule(name, home))
        if (spec := PathFinder.find_spec(name, path)) is not None:
            spec.loader = _ModuleThatLostNames(name, str(spec.origin))
        return spec


class _MovedModule(SourceFileLoader):
    """Gives the new module itself, whose name is `path`, so that both paths lead to the same objects."""

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[self.name] = import_module(self.path)
        _answer_to_old_names(sys.modules[self.name], ALIASES[self.name])


class _ModuleThatLostNames(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _answer_to_old_names(module, ALIASES[self.name])


def _answer_to_old_names(module: ModuleType, entries: dict[str, str]) -> None:
    """Give `module` a `__getattr__` that imports each old name when it is first asked for."""
    names = ((home, *name.split("=")) for home, listed in entries.items() for name in listed.split())
    moved = {old: (home, new[0] if new else old) for home, old, *new in names}
    otherwise = vars(module).get("__getattr__")

    def find(name: str) -> Any:
        if name in moved:
            home, new = moved[name]
            return getattr(import_module(home), new)
        if otherwise is None:
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        return otherwise(name)

    vars(module)["__getattr__"] = find
