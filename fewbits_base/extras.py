"""Say in one line that an optional part of the install is missing."""

from importlib.util import find_spec

from fewbits_base.errors import MissingExtraError

_MODULES = {
    "train": ("torch", "torchvision", "brevitas", "hydra", "filelock", "matplotlib", "safetensors", "textalloc"),
    "onnx": ("onnx",),
    "sklearn": ("sklearn",),
    "serve": ("fastapi", "uvicorn", "httptools", "prometheus_client"),
    "ray": ("ray",),
    "pyfhel": ("Pyfhel",),
    "launchers": ("joblib", "submitit"),
}


def has_extra(extra: str) -> bool:
    """Whether all packages of an extra are installed. Imports none of them."""
    return all(find_spec(module) is not None for module in _MODULES[extra])


def how_to_install(extra: str) -> str:
    """The remedy for a missing extra."""
    return f'run pip install ".[{extra}]" in a checkout of fewbits'


def require_extra(extra: str, purpose: str) -> None:
    """Raise MissingExtraError unless the extra that `purpose` needs is installed."""
    if not has_extra(extra):
        raise MissingExtraError(f"{purpose} needs the '{extra}' extra; {how_to_install(extra)}")
