"""Read NumPy's files, with their sizes checked first and no pickles."""

import math
import tokenize
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from fewbits_base.errors import FewbitsError, FileError
from qat.data.checks import check_bytes

ARRAY_SUFFIXES = (".npy", ".npz")
_DAMAGE = (
    ValueError,
    TypeError,
    EOFError,
    RuntimeError,
    SyntaxError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


def read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    """The arrays of a .npz file by name, or that of a .npy file under the name "x"."""
    try:
        with path.open("rb") as file:
            if file.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX:
                return {"x": _read_array(file, path.stat().st_size, str(path))}
            with zipfile.ZipFile(file) as archive:
                members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
                check_bytes(sum(member.file_size for member in members), str(path))
                arrays = {}
                for member in members:
                    name = member.filename.removesuffix(".npy")
                    with archive.open(member) as stream:
                        arrays[name] = _read_array(stream, member.file_size, f"{name!r} in {path}")
                return arrays
    except FewbitsError:
        raise
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror or error}; check the path") from error
    except _DAMAGE as error:
        raise FileError(f"{path} is damaged, or not a NumPy file ({error}); save it again with numpy.savez") from error


def _read_array(stream: IO[bytes], size_bytes: int, what: str) -> NDArray[Any]:
    stream.seek(0)
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        raise FileError(f"{what} is pickled, and pickles can run code; save it with astype(float) or astype(str)")
    check_bytes(math.prod(shape) * max(dtype.itemsize, 1), what)
    if stream.tell() + math.prod(shape) * dtype.itemsize > size_bytes:
        raise FileError(f"{what} is cut short; copy or save it again")
    stream.seek(0)
    return np.asarray(npy.read_array(stream, allow_pickle=False))
