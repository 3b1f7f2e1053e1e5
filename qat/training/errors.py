"""The errors of training."""

from fewbits_base.errors import FewbitsError


class ConfigError(FewbitsError, ValueError):
    """A setting that is unknown, out of range, or at odds with another."""


class TrainingError(FewbitsError):
    """A run that ended without a usable network."""
