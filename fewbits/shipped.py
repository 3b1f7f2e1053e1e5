"""What comes with the package: pretrained networks, a sample of MNIST, and the Hydra configs."""

from pathlib import Path

from fewbits_base.errors import InputError
from fiw.network import Network, load
from qat.data.dataset import Dataset
from qat.data.sources import load_data

_PACKAGE = Path(__file__).parent
MODELS = _PACKAGE / "models"
SAMPLE_ROOT = _PACKAGE / "sample"
# A wheel has the configs inside the package. A checkout has them beside it.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def pretrained_names() -> list[str]:
    """The names that `pretrained` takes."""
    return sorted(path.stem for path in MODELS.glob("*.fbn"))


def pretrained(name: str) -> Network:
    """A shipped network, such as "hcnn-mnist-2bit". `fewbits train recipe=NAME` trains it again."""
    if name not in (names := pretrained_names()):
        raise InputError(f"there is no pretrained model {name!r}; pick one of {', '.join(names)}")
    return load(MODELS / f"{name}.fbn")


def sample_mnist() -> Dataset:
    """6,000 + 1,000 images of MNIST, by LeCun, Cortes and Burges. They need no download."""
    return load_data("mnist", root=SAMPLE_ROOT, download=False)
