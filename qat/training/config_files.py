"""A folder of the user's own configs, for Hydra. A file may end in .yml, and have other lines above its header."""

import os
import re
from pathlib import Path

from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigLoadError, ConfigResult, ConfigSource
from omegaconf import OmegaConf

from fewbits_base.readers.text import decode

SUFFIXES = (".yaml", ".yml")


class UserConfigs(ConfigSource):
    @staticmethod
    def scheme() -> str:
        return "user"

    def load_config(self, config_path: str) -> ConfigResult:
        if (path := self._file(config_path)) is None:
            raise ConfigLoadError(f"{self.path} holds no config {config_path}")
        text = decode(path.read_bytes(), None, str(path))
        package = re.search(r"(?m)^[ \t]*#[ \t]*@package[ \t]+(\S+)", text)
        header = {"package": package and package[1]}
        return ConfigResult(self.provider, f"{self.scheme()}://{self.path}", OmegaConf.create(text), header)

    def available(self) -> bool:
        return self.is_group("")

    def is_group(self, config_path: str) -> bool:
        return Path(self.path, config_path).is_dir()

    def is_config(self, config_path: str) -> bool:
        return self._file(config_path) is not None

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        found: list[str] = []
        for name in os.listdir(Path(self.path, config_path)):
            self._list_add_result(found, os.path.join(config_path, name), name, results_filter)
        return sorted(set(found))

    def _file(self, config_path: str) -> Path | None:
        stem = config_path.removesuffix(".yaml").removesuffix(".yml")
        return next((path for suffix in SUFFIXES if (path := Path(self.path, stem + suffix)).is_file()), None)
