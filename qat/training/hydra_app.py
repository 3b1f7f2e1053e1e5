"""Compose configs with Hydra, and run a task on each. `@hydra.main` is avoided: it fails on Python 3.14."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast

from hydra import compose, version
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from qat.training.config_files import UserConfigs
from qat.training.errors import ConfigError
from qat.training.hydra_adapter import Hydra, create_config_search_path
from qat.training.overrides import as_typed
from qat.training.residual import expanded
from qat.training.settings import QuantSettings, TrainSettings, check_group, check_names
from qat.training.user_code import MODULE, as_layer, look_here_too

_ROOT_CONFIG = "config"
_KEYS = ("model", "data", "quant", "train", "output_root", "output_dir")

Config = dict[str, Any]


def compose_config(folders: Sequence[Path], overrides: Sequence[str]) -> Config:
    """The config of one run. The first folder holds our configs; the others hold a user's, which come first."""
    with running_hydra(folders):
        return plain_config(compose(_ROOT_CONFIG, as_typed(overrides)))


def single_run(folders: Sequence[Path], overrides: Sequence[str], task: Callable[[Config], object]) -> None:
    """Run `task` on one config as a job of Hydra's, so that its callbacks fire, and get what the task returns."""
    with running_hydra(folders) as app:
        app.run(_ROOT_CONFIG, lambda config: task(plain_config(config)), as_typed(overrides), False)


def multirun(folders: Sequence[Path], overrides: Sequence[str], task: Callable[[Config], object]) -> None:
    """Run `task` on every config of a sweep, through Hydra's sweeper and launcher."""
    with running_hydra(folders) as app:
        app.multirun(_ROOT_CONFIG, lambda config: task(plain_config(config)), as_typed(overrides, is_sweep=True))


@contextmanager
def running_hydra(folders: Sequence[Path], command: str = "train") -> Iterator[Hydra]:
    """Hydra, set up to read `folders`. Within the block, its errors become ours."""
    OmegaConf.register_new_resolver("package_dir", _package_dir, replace=True)
    Plugins.instance().register(UserConfigs)
    look_here_too()
    store = ConfigStore.instance()
    store.store(name="defaults", group="quant", node=QuantSettings)
    store.store(name="defaults", group="train", node=TrainSettings)
    search_path = create_config_search_path(str(folders[0].resolve()))
    for folder in folders[1:]:
        if not folder.is_dir():
            raise ConfigError(f"{folder} is not a folder; give one that holds groups such as model/")
        search_path.prepend("user", f"{UserConfigs.scheme()}://{folder.resolve()}", SearchPathQuery(provider="main"))
    version.setbase("1.3")
    try:
        yield Hydra.create_main_hydra2(command, search_path)
    except (HydraException, OmegaConfBaseException, YAMLError, UnicodeError) as error:
        cause = f"\n{error.__cause__}" if isinstance(error.__cause__, OmegaConfBaseException) else ""
        reason = f"{error}{cause}".split("Config search path")[0].strip()
        raise ConfigError(
            f"{reason}\nCheck the config; `fewbits {command} --show-config` lists the settings"
        ) from error
    finally:
        GlobalHydra.instance().clear()


def plain_config(config: DictConfig, further_keys: Sequence[str] = ()) -> Config:
    """A composed config as plain data, with its outline checked and its model's layers written out."""
    plain = cast(Config, OmegaConf.to_container(config, resolve=True, throw_on_missing=True))
    model = plain.get("model")
    if "recipe" in plain or "experiment" in plain or (isinstance(model, dict) and "model" in model):
        raise ConfigError(
            "a model, recipe or experiment config lacks its header; put the line `# @package _global_` at its top"
        )
    check_names(plain, keys := [*_KEYS, *further_keys])
    if absent := [key for key in keys if key not in plain and key != "model"]:
        raise ConfigError(f"the config lacks {', '.join(absent)}; remove no key, and put your files in group folders")
    for name in ("model", "data", "quant", "train"):
        check_group(name, plain.get(name, {}))
    if isinstance(model, dict) and MODULE in model:
        model["layers"] = [as_layer(model[MODULE])]
    if (
        not isinstance(model, dict)
        or model.keys() - {MODULE} != {"name", "layers"}
        or not isinstance(model["layers"], list)
    ):
        raise ConfigError(
            "a model config has a `name`, and a list of `layers` or a `module`; copy one of those in configs/model/"
        )
    if not isinstance(model["name"], str) or not re.fullmatch(r"[^/\\\x00-\x1f]{1,100}", model["name"]):
        raise ConfigError(f"model.name is {model['name']!r}; it names the run's folder, so give text with no slash")
    model["layers"] = expanded(model["layers"])
    for group, key in ((plain, "output_root"), (plain, "output_dir"), (plain["train"], "teacher")):
        if group[key] is not None or key == "output_root":
            group[key] = folder_name(key, group[key])
    return plain


def folder_name(key: str, value: object) -> str:
    """The setting `key` as a path's text, since Hydra reads a name such as 2024 as a number."""
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise ConfigError(f"{key} is {value!r}; give a folder's path, such as ./name")
    return str(value)


def _package_dir(name: str) -> str:
    """`${package_dir:NAME}` in a config is the folder of an installed package."""
    spec = find_spec(name) if name.isidentifier() else None
    if spec is None or spec.origin is None:
        raise ConfigError(f"there is no package {name!r}; install it, or give the folder's path")
    return str(Path(spec.origin).parent)
