"""The only module that imports Hydra's private names. pyproject.toml caps Hydra's version for its sake.

Hydra has no public way to put several folders ahead of the main one, to start a multirun without `@hydra.main`, to
expand a sweep without running it, or to make the callbacks that a launcher needs.
"""

from hydra._internal.callbacks import Callbacks
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path

__all__ = ["BasicSweeper", "Callbacks", "Hydra", "create_config_search_path"]
