import logging
import os

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")
os.environ.pop("COLUMNS", None)  # the workers of xdist inherit one, and commands would fit their output to it


@pytest.fixture(autouse=True, scope="module")
def _restore_logging():
    """Hydra sets the root logger to INFO, with a handler on a stream that pytest closes after the test."""
    root = logging.getLogger()
    level, handlers = root.level, root.handlers.copy()
    yield
    root.setLevel(level)
    root.handlers[:] = handlers
