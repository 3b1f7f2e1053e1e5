"""What makes a run, or a trained network, the same as another: all that decides its result, and nothing else.

Data and files count by their contents, so moving them changes nothing, and editing them gives a new run.
"""

import hashlib
import json
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version

import numpy as np

from bfv_runtime.backends import backend_named
from fewbits.loading import is_onnx, load_model, model_file
from fewbits.sweep.records import RunRecord
from fewbits.sweep.settings import GROUPS, ONLY_IF_SET, STAGES, Config, FloatSettings
from fewbits_base.errors import FileError
from fewbits_base.files import as_path
from fiw.network import Network
from qat.data.builtin import BUILTIN
from qat.data.dataset import Dataset
from qat.data.sources import load_data
from qat.training.errors import ConfigError
from qat.training.folder import CHECKPOINT_FILE
from qat.training.settings import WITHOUT_STAIRCASES, QuantSettings, TrainSettings, read_settings
from qat.training.user_code import MODULE

_TRAINING = ("model", "quant", "train", "floats")
_AFTER_TRAINING = ("analyze", "compile", "encrypted")


@dataclass(frozen=True, eq=False)
class Data:
    """A data set, and the digest of its contents."""

    splits: Dataset
    id: str


def read_data(settings: Config) -> Data | None:
    """What the `data` group names."""
    if settings.get("source") is None:
        return None
    data = load_data(**settings)
    arrays = [array for split in (data.train, data.validation, data.test) for array in (split.x, split.y)]
    contents = [(a.shape, a.dtype.str, hashlib.sha256(np.ascontiguousarray(a).data).hexdigest()) for a in arrays]
    ranges = [data.ranges] if data.ranges else []
    return Data(data, digest([data.name, data.task, data.class_names, data.feature_names, contents, *ranges]))


def settled(config: Config) -> Config:
    """A composed config with its values checked, and without the settings that have no effect on this run."""
    later = {group: asdict(GROUPS[group](**config[group])) for group in _AFTER_TRAINING}
    later["compile"] = {key: value for key, value in later["compile"].items() if value or key not in ONLY_IF_SET}
    later["encrypted"]["backend"] = backend_named(later["encrypted"]["backend"]).name
    if config["network"] is not None:
        importing = {"importing": config["importing"]} if config.get("importing") else {}
        return {"network": config["network"], **importing, "data": config["data"], **later}
    has_relu = any(
        isinstance(each, dict) and each.get("type") in ("relu", MODULE) for each in config["model"]["layers"]
    )
    if config["quant"]["method"] == "float" or not has_relu:
        config = config | {"quant": config["quant"] | WITHOUT_STAIRCASES}
    quant, train = read_settings(config)
    floats = config["floats"]
    if quant.method == "float":
        return _float_config(config, quant, train)
    if quant.method == "qat":
        quant = replace(quant, ptq_scale=QuantSettings.ptq_scale)
        if both := [key for key in ("init", "teacher") if floats[key] and getattr(train, key) is not None]:
            raise ConfigError(f"floats.{both[0]} and train.{both[0]} are both set; keep one of them")
        floats = floats if floats["init"] or floats["teacher"] else asdict(FloatSettings())
    else:
        quant, floats = replace(quant, quantiser=None), floats | {"init": False, "teacher": False}
    training = {"model": config["model"], "quant": quant.recorded(), "train": train.recorded(), "floats": floats}
    return {**training, "data": config["data"], **later}


def float_start(config: Config) -> Config | None:
    """The settled config of the float network that a run takes its weights from or learns from, if there is one."""
    quant, train = read_settings(config)
    floats = config.get("floats", {})
    if floats.get("init") or floats.get("teacher") or (quant.method == "ptq" and train.epochs):
        return _float_config(config, quant, replace(train, **floats["train"]))
    return None


def training_id(config: Config, data: Data) -> str:
    """The identity of the network that a settled config trains."""
    earlier = {key: _checkpoint_digest(folder) for key in ("init", "teacher") if (folder := config["train"][key])}
    training = {key: config.get(key) for key in _TRAINING} | {"train": config["train"] | earlier | {"device": None}}
    start = float_start(config)
    return digest([training, data.id, None if start is None else training_id(start, data)])


def blank_record(config: Config, data: Data | None) -> RunRecord:
    """The record of a settled config before any stage has run."""
    if "network" in config:
        net = given_network(config)
        if data is not None:
            _check_fit(config["network"], net, data.splits)
        network_id, seed = digest(sha256_of(net)), None
    else:
        assert data is not None
        network_id, seed = training_id(config, data), config["train"]["seed"]
    run_id = digest([network_id, data and data.id, *(config.get(group) for group in _AFTER_TRAINING)])
    record = RunRecord(run_id, config, seed=seed, network_id=network_id)
    if data is None:
        return record
    splits, metric = data.splits, "rmse" if data.splits.task == "regression" else "accuracy"
    return replace(record, dataset=splits.name, data_id=data.id, test_examples=len(splits.test), metric=metric)


def given_network(config: Config) -> Network:
    """The network that a config names, in place of training one."""
    is_imported = is_onnx(model_file(config["network"]))
    return load_model(config["network"], ({"verbose": False} if is_imported else {}) | config.get("importing", {}))


def last_stage(config: Config) -> str:
    """How far a run of a settled config can go. Floats have no integer network."""
    return STAGES[-1] if "compile" in config else "train"


def digest(tree: object) -> str:
    """A name for plain data under this release of fewbits, as another may train or plan differently."""
    return hashlib.sha256(json.dumps([version("fewbits"), tree], sort_keys=True).encode()).hexdigest()[:12]


def sha256_of(net: Network) -> str:
    """A network's name by its contents. The look of its images decides no figure."""
    return hashlib.sha256(replace(net, input=net.input.without_look()).to_bytes()).hexdigest()


def _float_config(config: Config, quant: QuantSettings, train: TrainSettings) -> Config:
    inputs_only = QuantSettings(method="float", input_bits=quant.input_bits, centred_input=quant.centred_input)
    return {
        "model": config["model"],
        "quant": inputs_only.recorded(),
        "train": train.recorded(),
        "data": config["data"],
    }


def _checkpoint_digest(folder: str) -> str:
    try:
        with (as_path(str(folder)) / CHECKPOINT_FILE).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise FileError(
            f"{folder} holds no readable {CHECKPOINT_FILE}; give the output folder of a training run"
        ) from error


def _check_fit(name: str, net: Network, data: Dataset) -> None:
    remedy = "name the data that it learned from, or set data=none"
    learned = net.notes.get("dataset")
    if data.name in BUILTIN and learned not in (None, data.name):
        raise ConfigError(f"{name} was trained on {learned}, not on {data.name}; {remedy}")
    names = (net.input.feature_names, data.feature_names), (net.output.class_names, data.class_names)
    if (
        data.test.x.shape[1:] not in (net.input.shape, net.input.image_shape)
        or net.outputs != data.outputs
        or any(ours and theirs and ours != theirs for ours, theirs in names)
    ):
        raise ConfigError(f"{name} has other inputs or outputs than {data.name}, or another order of them; {remedy}")
