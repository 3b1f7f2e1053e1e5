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
    "bfv_runtime.cluster": {"bfv_runtime.cluster": "RayWorkers=cluster_executor"},
    "bfv_runtime.cluster.connection": {"bfv_runtime.cluster.ray_adapter": ""},
    "bfv_runtime.cluster.pool": {"bfv_runtime.cluster.executor": "Pool=RayWorkers"},
    "bfv_runtime.cluster.remote": {"bfv_runtime.cluster.worker": ""},
    "bfv_runtime.compiler.client_packing": {"bfv_runtime.compiler.lowering.client_packing": ""},
    "bfv_runtime.compiler.coefficient": {
        "bfv_runtime.compiler.methods.coefficient": "",
        "bfv_runtime.compiler.frontend.convolution": "as_convolution",
    },
    "bfv_runtime.compiler.costs": {"bfv_runtime.compiler.bfv.costs": ""},
    "bfv_runtime.compiler.diagonals": {
        "bfv_runtime.compiler.lowering.diagonals": "Split=SplitRule Schedule=DiagonalProduct schedule=by_diagonals"
    },
    "bfv_runtime.compiler.draft": {"bfv_runtime.compiler.lowering.draft": ""},
    "bfv_runtime.compiler.drafter": {"bfv_runtime.compiler.search.planner": ""},
    "bfv_runtime.compiler.folds": {"bfv_runtime.compiler.lowering.folds": ""},
    "bfv_runtime.compiler.fusion": {"bfv_runtime.compiler.frontend.fusion": ""},
    "bfv_runtime.compiler.latency": {"bfv_runtime.compiler.methods.beam": ""},
    "bfv_runtime.compiler.layouts": {"bfv_runtime.compiler.layouts": "Grid=PixelGrid"},
    "bfv_runtime.compiler.limits": {
        "bfv_runtime.compiler.search.limits": "",
        "bfv_runtime.compiler.search.planner": "DEFAULT_MEMORY",
    },
    "bfv_runtime.compiler.lowering": {
        "bfv_runtime.compiler.lowering": "",
        "bfv_runtime.compiler.lowering.base": "Setting=Context Source Lowering Wires=Edges",
        "bfv_runtime.compiler.lowering.folds": "bits_of",
        "bfv_runtime.compiler.layouts": "distinct",
    },
    "bfv_runtime.compiler.methods.base": {
        "bfv_runtime.compiler.methods.base": "",
        "bfv_runtime.compiler.methods.beam": "Method",
        "bfv_runtime.compiler.lowering.diagonals": "Repaired",
    },
    "bfv_runtime.compiler.narrowing": {"bfv_runtime.compiler.narrowing": "Narrower=NarrowerPlan"},
    "bfv_runtime.compiler.noise": {"bfv_runtime.compiler.bfv.noise": ""},
    "bfv_runtime.compiler.parameters": {
        "bfv_runtime.compiler.bfv.parameters": "Fit=Candidate Candidates=RingChoices fits=with_parameters"
    },
    "bfv_runtime.compiler.planner": {"bfv_runtime.compiler.search.planner": ""},
    "bfv_runtime.compiler.scalars": {"bfv_runtime.compiler.lowering.scalars": "with_scalars=by_scalars"},
    "bfv_runtime.compiler.stages": {"bfv_runtime.compiler.frontend.stages": ""},
    "bfv_runtime.compiler.throughput": {"bfv_runtime.compiler.methods.throughput": ""},
    "bfv_runtime.compiler.width": {"bfv_runtime.compiler.frontend.width": ""},
    "bfv_runtime.counts": {"bfv_runtime.program.schedule": ""},
    "bfv_runtime.engine": {"bfv_runtime.server.engine": ""},
    "bfv_runtime.errors": {"bfv_runtime.errors": "", "fewbits_base.errors": "CapacityError"},
    "bfv_runtime.executors": {"bfv_runtime.server.executors": "", "bfv_runtime.server.workers": "Answer"},
    "bfv_runtime.formats.messages": {
        "bfv_runtime.formats.messages": "",
        "bfv_runtime.formats.keys": "KEYS keys_chunks read_keys load_keys",
    },
    "bfv_runtime.formats.specs": {
        "bfv_runtime.formats.specs": "",
        "bfv_runtime.formats.v1.specs": "MAX_CIPHERTEXTS",
        "fewbits_base.arrays": "within",
    },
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
        "bfv_runtime.formats.plans": "PLAN",
        "bfv_runtime.formats.specs": "SPEC",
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
    "bfv_runtime.remote.retries": {"bfv_runtime.remote.replies": ""},
    "bfv_runtime.residues": {"bfv_runtime.schemes.residues": ""},
    "bfv_runtime.seal_format": {"bfv_runtime.adapters.seal": ""},
    "bfv_runtime.service.bodies": {"bfv_runtime.service.bodies": "Answer=HeldResponse check_length=checked_length"},
    "bfv_runtime.service.connections": {
        "bfv_runtime.service.connections": "",
        "bfv_runtime.service.uvicorn_adapter": "MAX_HEADER_BYTES MAX_PIPELINED Connection=BoundedHttp",
    },
    "bfv_runtime.service.errors": {"bfv_runtime.errors": ""},
    "bfv_runtime.service.keystore": {
        "bfv_runtime.service.keystore": "",
        "bfv_runtime.service.access": "Name=KeySetName",
    },
    "bfv_runtime.service.limits": {"bfv_runtime.service.limits": "Limits=ServiceLimits"},
    "bfv_runtime.service.metrics": {"bfv_runtime.service.metrics": "CountResponses=Metrics"},
    "bfv_runtime.service.protocol": {"bfv_runtime.protocol.routes": ""},
    "bfv_runtime.service.refusals": {"bfv_runtime.service.refusals": "Refusal=HttpRefusal"},
    "bfv_runtime.service.tokens": {
        "bfv_runtime.service.access": "",
        "bfv_runtime.protocol.tokens": "MIN_CHARACTERS MAX_CHARACTERS parse_tokens read_tokens",
    },
    "bfv_runtime.sizes": {"bfv_runtime.plan.sizes": "TILE_CIPHERTEXTS=PART_CIPHERTEXTS"},
    "bfv_runtime.speed": {"bfv_runtime.plan.speed": "", "bfv_runtime.backends.calibration": "ntt_seconds"},
    "bfv_runtime.tasks": {"bfv_runtime.program.schedule": "Agenda=Schedule"},
    "fewbits.cli.encrypted": {"fewbits.cli.evaluate": "", "fewbits.cli.output": "Facts"},
    "fewbits.cli.inspect": {"fewbits.cli.inspect": "Facts=Contents"},
    "fewbits.cli.predictions": {"fewbits.cli.predictions": "Record=Prediction"},
    "fewbits.sweep.grid": {"fewbits.sweep.grid": "Grid=SweepGrid"},
    "fewbits.sweep.labels": {"fewbits.sweep.plots": ""},
    "fewbits.sweep.pareto": {"fewbits.sweep.pareto": "Split=SplitName"},
    "fewbits.sweep.store": {"fewbits.sweep.store": "", "fewbits.cli.output": "Facts"},
    "fewbits.sweep.worker": {"fewbits.sweep.worker": "Task=Assignment"},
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
    "qat.data.cells": {"fewbits_base.readers.cells": ""},
    "qat.data.checks": {"fewbits_base.readers.checks": ""},
    "qat.data.examples": {
        "qat.data.examples": "",
        "fewbits_base.readers.checks": "MISSING_POLICIES",
        "fewbits_base.readers.arrays": "PART_NAMES=SPLIT_NAMES check_complete",
    },
    "qat.data.features": {"qat.data.features": "", "fewbits_base.readers.table": "LABEL_NAMES"},
    "qat.data.folders": {"qat.data.folders": "", "fewbits_base.readers.images": "MAX_FILES IMAGE_SUFFIXES"},
    "qat.data.images": {"fewbits_base.readers.images": ""},
    "qat.data.inputs": {"fewbits.inputs": ""},
    "qat.data.npz": {"fewbits_base.readers.arrays": ""},
    "qat.data.table": {"fewbits_base.readers.csv_file": ""},
    "qat.data.text": {"fewbits_base.readers.text": ""},
    "qat.export.checks": {"fiw.real.floatnet": ""},
    "qat.floatnet": {
        "fiw.real.floatnet": "Pool=FloatPool Affine=ScaleShift",
        "fiw.real.channels": "by_input response regrouped",
    },
    "qat.importing.aten": {"qat.importing.aten": "Call=AtenCall"},
    "qat.importing.convert_calls": {"qat.importing.convert_calls": "closing_parts=closing_modules"},
    "qat.importing.modules": {"qat.importing.modules": "parts=submodules"},
    "qat.importing.network": {"qat.importing.network": "", "qat.importing.options": "check_options"},
    "qat.importing.onnx_ops": {"qat.importing.onnx_ops": "Call=OnnxCall"},
    "qat.importing.probe": {"qat.importing.probe": "Run=TracingRun"},
    "qat.training.architecture": {"qat.training.architecture": "build_parts=build_nodes"},
    "qat.training.checkpoint": {"qat.training.checkpoint": "", "qat.training.folder": "FILE_NAME=CHECKPOINT_FILE"},
    "qat.training.fixed_scale": {"qat.export.ptq": ""},
    "qat.training.model": {"qat.training.model": "Part=ModelNode"},
    "qat.training.records": {"qat.training.outputs": ""},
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
