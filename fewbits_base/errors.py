"""The errors that fewbits raises. Each message names the cause and the remedy."""


class FewbitsError(Exception):
    """The base of every error of ours."""


class InputError(FewbitsError, ValueError):
    """Data, or an argument, that cannot be used as it is."""


class NetworkError(FewbitsError, ValueError):
    """A network that is malformed, or that holds a layer with no integer form."""


class WidthError(FewbitsError):
    """Values too wide to evaluate."""


class CapacityError(FewbitsError):
    """Work that is past a stated limit, or past this machine's memory."""


class FileError(FewbitsError):
    """A file that is missing, damaged, of another kind, or that cannot be written."""


class MissingExtraError(FewbitsError, ImportError):
    """An optional part of the install is absent."""
