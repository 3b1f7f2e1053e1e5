"""Hydra's part in a sweep: the configs of the grid, and the launcher that runs them."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.errors import MissingConfigException
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf

from fewbits.shipped import CONFIGS
from fewbits.sweep.settings import GROUPS, KEYS, Config, check_sweep_keys
from fewbits_base.extras import require_extra
from fewbits_base.files import as_path
from qat.training.errors import ConfigError
from qat.training.hydra_adapter import BasicSweeper, Callbacks, Hydra
from qat.training.hydra_app import folder_name, plain_config, running_hydra
from qat.training.overrides import as_typed

_ROOT_CONFIG = "sweep"


@dataclass(frozen=True)
class Point:
    """One combination of values. `axes` holds the overrides in which it differs from the others."""

    overrides: tuple[str, ...]
    axes: tuple[str, ...]
    config: Config


@contextmanager
def open_grid(overrides: Sequence[str], config_dirs: Sequence[Path]) -> Iterator["SweepGrid"]:
    """Compose every config of a sweep. An unknown key, or a value of the wrong type, raises ConfigError."""
    for group, kind in GROUPS.items():
        ConfigStore.instance().store(name="defaults", group=group, node=kind)
    OmegaConf.register_new_resolver("experiment_name", _experiment_name, replace=True)
    with running_hydra([CONFIGS, *config_dirs], "sweep") as app:
        yield SweepGrid(app, as_typed(overrides, is_sweep=True))


class SweepGrid:
    """The product of the values that the command line and the experiment's `hydra.sweeper.params` list."""

    def __init__(self, app: Hydra, overrides: Sequence[str]) -> None:
        self._loader = app.config_loader
        try:
            self._master = app.compose_config(_ROOT_CONFIG, list(overrides), RunMode.MULTIRUN)
        except MissingConfigException as error:
            if re.match(r"hydra/launcher/(joblib|submitit)", error.missing_cfg_file or ""):
                require_extra("launchers", "this launcher")
            raise
        settings = self._master.hydra
        if settings.runtime.choices["hydra/sweeper"] != "basic":
            raise ConfigError("fewbits sweep runs whole grids; leave hydra/sweeper as it is")
        listed = [f"{key}={values}" for key, values in (settings.sweeper.params or {}).items()]
        parsed = OverridesParser.create(self._loader).parse_overrides(
            [*as_typed(listed, is_sweep=True), *settings.overrides.task]
        )
        if any(each.key_or_group == "experiment" and each.is_sweep_override() for each in parsed):
            raise ConfigError("a sweep takes one experiment; run each by itself, and gather their folders together")
        combinations = BasicSweeper.split_arguments(parsed, None)[0]
        if not combinations:
            raise ConfigError("an axis of the sweep has no values; give it at least one")
        common = set(combinations[0]).intersection(*combinations)
        self.points = [self._point(words, common) for words in combinations]
        if len(roots := {point.config["output_root"] for point in self.points}) > 1:
            raise ConfigError("the runs of a sweep share one output_root; give it one value")
        self.root = as_path(roots.pop()).absolute()
        self.one_at_a_time = settings.runtime.choices["hydra/launcher"] == "basic"

    def launch(self, jobs: Sequence[tuple[Point, Callable[[], None]]]) -> None:
        """Call each job through the launcher. Raises what the launcher raises when it loses one."""
        self._master.hydra.sweep.dir = str(self.root)
        context = HydraContext(config_loader=self._loader, callbacks=Callbacks(self._master))
        # A job takes its work by number, and not from the config: the files may be edited while it waits in a queue.
        task = partial(_call_by_number, dict(enumerate(job for _, job in jobs)))
        launcher = Plugins.instance().instantiate_launcher(context, task, self._master)
        for result in launcher.launch([point.overrides for point, _ in jobs], initial_job_idx=0):
            _ = result.return_value

    def _point(self, overrides: Sequence[str], common: set[str]) -> Point:
        composed = self._loader.load_sweep_config(self._master, list(overrides))
        tree = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
        tree.output_root = composed.output_root  # it may refer to Hydra's own settings
        config = plain_config(tree, KEYS)
        check_sweep_keys(config)
        if config["output_dir"] is not None:
            raise ConfigError("the runs of a sweep cannot share output_dir; set output_root instead")
        if config["network"] is not None:
            config["network"] = folder_name("network", config["network"])
        return Point(tuple(overrides), tuple(word for word in overrides if word not in common), config)


def _call_by_number(jobs: Mapping[int, Callable[[], None]], config: DictConfig) -> None:
    jobs[int(HydraConfig.get().job.num)]()


def _experiment_name(*, _root_: DictConfig) -> str:
    """`${experiment_name:}` in a config."""
    settings = _root_.hydra if "hydra" in _root_ else HydraConfig.get()
    return str(settings.runtime.choices.get("experiment") or "default")
