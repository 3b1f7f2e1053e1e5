"""Programs that were written for commit 13993d6 keep working."""

import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from fewbits_base.aliases import ALIASES
from fewbits_base.extras import has_extra

DATA = Path(__file__).parent / "data"
RELEASED = {
    module: names for module, *names in map(str.split, (DATA / "released-imports.txt").read_text().splitlines())
}
"""Every module of that commit, with those of its names that still have a meaning."""


@pytest.mark.parametrize("module", RELEASED)
def test_a_released_module_imports_with_its_names(module):
    if "pyfhel" in module and not has_extra("pyfhel"):
        pytest.skip("the 'pyfhel' extra is not installed")
    found = import_module(module)
    assert [name for name in RELEASED[module] if not hasattr(found, name)] == []
    assert not hasattr(found, "never_released")


def test_the_table_has_only_released_paths():
    assert set(ALIASES) <= set(RELEASED)


@pytest.mark.parametrize(
    "line",
    [
        "from fiw.errors import FileError as old; from fewbits import FileError as new",
        "from fiw import container as old; from fewbits_base import container as new",
        "from bfv_runtime.errors import CapacityError as old; from fewbits import CapacityError as new",
        "import bfv_runtime.compiler.compile as m; old = m.compile; from fewbits import compile as new",
        "from qat.data.inputs import read_inputs as old; from fewbits import read_inputs as new",
        "from bfv_runtime.tasks import Agenda as old; from bfv_runtime.program.schedule import Schedule as new",
    ],
)
def test_an_old_path_works_as_the_first_import_and_gives_the_same_object(line):
    done = subprocess.run([sys.executable, "-c", f"{line}; assert old is new"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_released_way_to_try_a_layout():
    from unittest.mock import patch

    import numpy as np

    import fewbits as fb
    from bfv_runtime.compiler.diagonals import schedule
    from bfv_runtime.compiler.layouts import ABSENT, Layout
    from bfv_runtime.compiler.methods import METHODS, Method
    from fiw.graph import chain
    from fiw.layers import Dense, Square
    from fiw.processing import InputSpec

    class EveryOtherSlot(Method):
        def options(self, stage, sources, setting):
            address = np.where(stage.kept, 2 * np.arange(len(stage.kept)), ABSENT)
            return [schedule(stage, sources, Layout.of(address, setting.n), setting)]

    net = fb.Network(InputSpec(shape=(2,), range=(-5, 5)), chain([Dense([[1, 1], [1, -1], [0, 1]]), Square()]))
    with patch.dict(METHODS, auto=EveryOtherSlot()):
        plan = fb.compile(net)

    client = fb.Client(plan.client_spec)
    response = fb.Server(plan, client.evaluation_keys()).run(client.encrypt([[3, 2]]))
    assert client.decrypt(response).tolist() == [[25, 1, 4]]
    assert (np.diff(plan.client_spec.packing.outputs) == 2).all()
