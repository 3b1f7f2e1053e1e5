"""Take one run through the stages that its record lacks, and save the record after each."""

import math
import traceback
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.backends import backend_named
from bfv_runtime.backends.calibration import calibrate
from bfv_runtime.compiler.compile import compile
from bfv_runtime.plan import Plan, operation_counts, speed
from fewbits.evaluation import EngineFactory, evaluate, random_inputs
from fewbits.sweep import machine, training
from fewbits.sweep.format_v1 import SharedSpeed, SharedWidths
from fewbits.sweep.identity import blank_record, digest, given_network, read_data, sha256_of
from fewbits.sweep.records import TABLE_CALLS, RunRecord, stages_done
from fewbits.sweep.settings import STAGES
from fewbits.sweep.store import Store
from fewbits_base.errors import FewbitsError
from fewbits_base.files import write_atomically
from fiw.analysis import analyze
from fiw.network import Network, load
from fiw.tables import tables
from qat.data.dataset import Split
from qat.metrics import measure_network
from qat.training.errors import ConfigError

_Fields = dict[str, Any]  # some of a record's

LESS_MEMORY = "use fewer jobs or workers, or set compile.max_memory"


def advance(store: Store, planned: RunRecord, goal: str) -> RunRecord:
    """Bring a run up to the stage `goal`. A failure goes into the record, which keeps what came before it."""
    with store.locked(planned.id):
        record = store.record(planned.id) or planned
        if record.reached(goal):
            return record
        record = replace(record, status="unfinished", error=None)
        try:
            run = _Stages(store, planned)
            if record.network_sha256 and record.network_sha256 != sha256_of(run.net):
                record = planned  # its network was removed, and training it again gave another
            for stage in STAGES[stages_done(record) : STAGES.index(goal) + 1]:
                fields = getattr(run, stage)()
                versions = record.versions | fields.pop("versions", {}) | machine.versions(machine.PACKAGES)
                status = "done" if stage == goal else "unfinished"
                store.save(record := replace(record, **fields, stage=stage, status=status, versions=versions))
        except Exception as error:
            store.save(record := replace(record, status="failed", error=_explain(error, store, record)))
        return record


def _explain(error: Exception, store: Store, record: RunRecord) -> str:
    if isinstance(error, FewbitsError):
        return str(error)
    if isinstance(error, MemoryError):
        return f"out of memory; {LESS_MEMORY}"
    path = store.root / "logs" / f"{record.id}.txt"
    write_atomically(path, traceback.format_exc().encode(errors="backslashreplace"))
    return f"{type(error).__name__}: {error}; the traceback is in {path}"


class _Stages:
    """A method for each stage, which gives that stage's fields of the record."""

    def __init__(self, store: Store, planned: RunRecord) -> None:
        self.store, self.planned, self.config = store, planned, planned.config
        self.data = read_data(self.config["data"])
        if blank_record(self.config, self.data).id != planned.id:
            raise ConfigError("the run's data or files have changed since the sweep began; run the sweep again")

    def train(self) -> _Fields:
        """A given network gets no validation score, since it may have learned from those examples."""
        fields: _Fields = {}
        if "network" in self.config:
            figures = {"test": measure_network(self.net, self.test)} if self.test else {}
        else:
            assert self.data is not None
            scores = training.trained(self.store, self.config, self.data)
            fields["versions"] = scores.versions
            figures = {split: each for split in ("validation", "test") if (each := getattr(scores, split))}
            if self.config["quant"]["method"] != "float":
                product = training.product_of(self.store, self.config, self.data)
                fields["network_file"] = product.relative_to(self.store.root).as_posix()
                fields["network_sha256"] = sha256_of(self.net)
        fields |= {f"{split}_score": each[str(self.planned.metric)] for split, each in figures.items()}
        return fields | {"test_auc": figures.get("test", {}).get("auc")}

    def analyze(self) -> _Fields:
        settings = self.config["analyze"]

        def widths() -> SharedWidths:
            x = self.net.quantize(self.test.x[: settings["count"]]) if self.test else None
            report = analyze(self.net, x, settings["search"])
            return SharedWidths(report.proven_bits, report.interval_bits, report.found_bits, report.observed_bits)

        name = f"widths-{digest([sha256_of(self.net), self.planned.data_id, settings])}"
        fields: _Fields = self.store.once(name, SharedWidths, widths).tree(defaults=True)
        found = tables(self.net)
        return fields | ({"operations": {TABLE_CALLS: sum(table.calls for table in found)}} if found else {})

    def compile(self) -> _Fields:
        plan, spec, params, cpu = self.plan, self.plan.client_spec, self.plan.params, machine.processor()
        # Each process times the machine a little differently. With one timing for all, predictions rank as costs do.
        calibrate()
        own = speed.seconds(1, 8192)
        common = self.store.once(f"speed-{digest(cpu)}", SharedSpeed, lambda: SharedSpeed(own)).seconds
        return {
            "n": params.n,
            "q_bits": params.q_bits,
            "moduli": list(params.moduli),
            "instances": params.instances,
            "batch_size": plan.batch_size,
            "operations": operation_counts(plan),
            "key_bytes": spec.key_bytes,
            "request_bytes": spec.request_bytes,
            "response_bytes": spec.response_bytes,
            "predicted_memory_bytes": int(plan.peak_bytes()),
            "predicted_budget_bits": plan.predicted_budget_bits,
            "predicted_seconds": float(f"{plan.predicted_seconds * common / own:.6g}"),
            "predicted_on": cpu,
        }

    def encrypted(self) -> _Fields:
        settings, plan, cpu = self.config["encrypted"], self.plan, machine.processor()
        x = self._inputs(settings["count"])
        # Another node may prove another width, and its times must not join those of this one.
        progress = self.store.work_file(f"{digest([self.planned.id, plan.client_spec.plan_id, cpu])}.progress.json")
        watch = machine.LoadWatch()
        make_engine = EngineFactory(settings["backend"], settings["workers"])
        done = evaluate(self.net, x, None, lambda: plan, make_engine, progress)
        shared = watch.shared()
        progress.unlink()
        if not backend_named(settings["backend"]).scheme.encrypts:  # the time of a simulation says nothing
            return {"exact_inputs": len(x)}
        seconds = {name: total / math.ceil(len(x) / plan.batch_size) for name, total in done.record.seconds.items()}
        return {
            "exact_inputs": len(x),
            "measured_budget_bits": done.record.least_budget_bits,
            "measured_seconds": seconds["server"],
            "measured_client_seconds": seconds["encrypt"] + seconds["decrypt"],
            "measured_on": cpu,
            "shared_machine": shared or (None if done.earlier else shared),  # of an earlier part, nothing is known
        }

    @property
    def test(self) -> Split | None:
        return self.data.splits.test if self.data is not None and len(self.data.splits.test) else None

    @cached_property
    def net(self) -> Network:
        if "network" in self.config:
            return given_network(self.config)
        assert self.data is not None
        training.trained(self.store, self.config, self.data)
        return load(training.product_of(self.store, self.config, self.data))

    @cached_property
    def plan(self) -> Plan:
        settings, sample = self.config["compile"], None
        if settings["width"] == "observed":
            if self.data is None:
                raise ConfigError("compile.width=observed takes its sample from the validation split; name some data")
            sample = self.net.quantize(self.data.splits.validation.x)
        return compile(self.net, **settings, sample=sample)

    def _inputs(self, count: int) -> NDArray[np.int64]:
        return self.net.quantize(self.test.x[:count]) if self.test else random_inputs(self.net, count)
