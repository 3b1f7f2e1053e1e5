"""All that a service holds: its models and tokens, which a reload replaces, and what its clients have left with it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from bfv_runtime import formats
from bfv_runtime.errors import ParameterError
from bfv_runtime.formats.specs import core_of
from bfv_runtime.protocol.routes import MODEL_NAME, MODELS_ROUTE, Code
from bfv_runtime.server.engine import Engine
from bfv_runtime.service.access import Tokens
from bfv_runtime.service.allowance import Allowance
from bfv_runtime.service.jobs import Jobs
from bfv_runtime.service.keystore import KeyStore
from bfv_runtime.service.limits import ServiceLimits
from bfv_runtime.service.metrics import Figures, Metrics
from bfv_runtime.service.refusals import HttpRefusal
from bfv_runtime.service.shelf import KeyShelf
from bfv_runtime.service.uploads import Uploads
from bfv_runtime.service.work import WorkQueue


class Model:
    """One engine, and the key sets for it. A request stays with the model that it met as its headers came."""

    def __init__(self, name: str, engine: Engine, store: KeyStore, limits: ServiceLimits) -> None:
        self.name, self.engine, self.store, self.requests = name, engine, store, 0
        self.spec = spec = engine.plan.client_spec
        self.max_body_bytes = limits.body_bytes(spec)
        self.spec_bytes, self.oldest_spec_bytes = (b"".join(formats.chunks(each)) for each in (spec, core_of(spec)))

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self.requests += 1
        try:
            yield
        finally:
            self.requests -= 1


class State:
    """`threads` requests run at a time. Once the service listens, only its event loop's thread may touch this."""

    def __init__(
        self, engines: Mapping[str, Engine], tokens: Tokens, limits: ServiceLimits, threads: int, shelf: KeyShelf | None
    ) -> None:
        self.tokens, self.limits, self.shelf, self.is_stopping = tokens, limits, shelf, False
        self.queue, self.allowance = WorkQueue(limits.queue(len(tokens)), threads), Allowance(limits.batches_per_hour)
        self.uploads, self.jobs = Uploads(self.queue.quota, limits), Jobs(limits.jobs(len(tokens)), limits)
        self.metrics = Metrics(self._figures)
        self.models: dict[str, Model] = {}
        self._replaced: list[Model] = []
        self._past_evictions = 0
        self.set_models(engines)

    def model(self, name: str | None = None) -> Model:
        """The model of this name, or else the first."""
        if name is not None and name not in self.models:
            raise HttpRefusal(Code.UNKNOWN_MODEL, f"there is no such model; GET {MODELS_ROUTE} lists them")
        return self.models[name or next(iter(self.models))]

    def set_tokens(self, tokens: Tokens) -> None:
        """From now on accept only these. Requests that are under way go on."""
        self.tokens, self.jobs.quota = tokens, self.limits.jobs(len(tokens))
        self.queue.quota = self.uploads.quota = self.limits.queue(len(tokens))
        for model in self.models.values():
            self._set_quotas(model)

    def set_models(self, engines: Mapping[str, Engine]) -> None:
        """Serve these from now on, or else refuse and change nothing. A replaced engine is closed once idle."""
        models = {name: self._model_for(name, engine) for name, engine in engines.items()}
        for name, old in self.models.items():
            if (new := models.get(name)) is not old:
                old.store.unload()
                self._replaced.append(old)
                self._past_evictions += 0 if new and new.store is old.store else old.store.evictions
        self.models = models
        self.set_tokens(self.tokens)

    def tidy(self) -> None:
        """Let go of all that has expired or been replaced."""
        self.uploads.expire()
        self.jobs.expire()
        for model in self.models.values():
            model.store.expire()
        for model in [model for model in self._replaced if not model.requests]:
            self._replaced.remove(model)
            if all(other.engine is not model.engine for other in [*self.models.values(), *self._replaced]):
                model.engine.close()

    def close_engines(self) -> None:
        for model in [*self.models.values(), *self._replaced]:
            model.engine.close()

    def _model_for(self, name: str, engine: Engine) -> Model:
        if (old := self.models.get(name)) is not None and old.engine is engine:
            return old
        if not MODEL_NAME.fullmatch(name):
            raise ParameterError(f"{name!r} cannot name a model; use up to 64 letters, digits, '.', '_' and '-'")
        if not engine.encrypted:
            raise ParameterError("the clear back end encrypts nothing, so no service runs on it; pick another")
        spec, tokens = engine.plan.client_spec, len(self.tokens)
        quota, keys_id = self.limits.key_sets(spec, tokens), f"{name} {spec.keys_id}"
        if self.shelf is not None:
            self.limits.key_disk(spec, tokens)
        if engine.plan.scheme == "ckks":
            engine.check_room_for_keys(quota.total, "lower --max-key-memory")
        if old is not None and old.store.keys_id == keys_id:
            return Model(name, engine, old.store, self.limits)
        return Model(name, engine, KeyStore(quota, self.limits, self.queue, self.shelf, keys_id), self.limits)

    def _set_quotas(self, model: Model) -> None:
        model.store.quota = self.limits.key_sets(model.spec, len(self.tokens))
        if self.shelf is not None:
            model.store.disk_quota = self.limits.key_disk(model.spec, len(self.tokens))

    def _figures(self) -> Figures:
        models = self.models.values()
        return Figures(
            queued=len(self.queue),
            jobs=len(self.jobs),
            key_sets=sum(len(model.store) for model in models),
            key_bytes=sum(len(model.store) * model.spec.key_bytes for model in models),
            evictions=self._past_evictions + sum(model.store.evictions for model in models),
        )
