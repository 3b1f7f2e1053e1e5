"""What comes with the package: pretrained networks, a sample of MNIST, and the Hydra configs."""

from pathlib import Path
from typing import Literal, get_args, overload

from fewbits_base.errors import InputError
from fiw.network import Network
from fiw.real.network import AnyNetwork, ApproximateNetwork, load
from qat.data.dataset import Dataset
from qat.data.sources import load_data

_PACKAGE = Path(__file__).parent
MODELS = _PACKAGE / "models"
SAMPLE_ROOT = _PACKAGE / "sample"
# A wheel has the configs inside the package. A checkout has them beside it.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"

Approximate = Literal["resnet20-cifar-aespa"]


def pretrained_names(exact: bool = True) -> list[str]:
    """The names that `pretrained` takes: those of the exact networks, or else those of the approximate ones."""
    return sorted(path.stem for path in MODELS.glob("*.fbn") if (path.stem in get_args(Approximate)) != exact)


def all_names() -> list[str]:
    return pretrained_names() + pretrained_names(exact=False)


@overload
def pretrained(name: Approximate) -> ApproximateNetwork: ...  # type: ignore[overload-overlap]
@overload
def pretrained(name: str) -> Network: ...
def pretrained(name: str) -> AnyNetwork:
    """A shipped network, such as "hcnn-mnist-2bit". `fewbits train recipe=NAME` trains it again."""
    if name not in (names := all_names()):
        raise InputError(f"there is no pretrained model {name!r}; pick one of {', '.join(names)}")
    return load(MODELS / f"{name}.fbn")


def sample_mnist() -> Dataset:
    """6,000 + 1,000 images of MNIST, by LeCun, Cortes and Burges. They need no download."""
    return load_data("mnist", root=SAMPLE_ROOT, download=False)
