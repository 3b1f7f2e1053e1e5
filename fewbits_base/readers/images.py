"""Read image files as a viewer shows them, in one size and with one number of channels."""

import contextlib
import os
import struct
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from fewbits_base.arrays import Shape
from fewbits_base.errors import FewbitsError, FileError, InputError
from fewbits_base.readers.checks import check_bytes, existing_path, listing, warn

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_FILES = 1_000_000
IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".pbm", ".pgm", ".ppm", ".pnm"),
    *(".heic", ".heif"),  # these cannot be read, and must not pass for stray files
)
_CLUTTER = ("__macosx", "@eadir", "thumbs.db", "desktop.ini")
MAX_PIXELS = 2**26  # in one file
MAX_OWN_SIDE = 256  # larger images are read only at a size that the caller gives
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
_ORIENTATION = 0x0112  # the EXIF tag; its values 5 to 8 swap width and height
_TURNS = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE", 6: "ROTATE_270"}
_TURNS |= {7: "TRANSVERSE", 8: "ROTATE_90"}
_BITS, _PHOTOMETRIC = 258, 262  # TIFF's tags


def find_images(folder: Path) -> list[Path]:
    """The image files at any depth under `folder`, sorted by path."""
    images: list[Path] = []
    strays: list[Path] = []
    seen: set[str] = set()
    for parent, folders, files in os.walk(folder, onerror=_refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            raise FileError(f"{parent} is a link to a folder that was read before; remove the link")
        seen.add(real)
        folders[:] = filter(is_visible, folders)
        for path in (Path(parent, name) for name in filter(is_visible, files)):
            (images if path.suffix.lower() in IMAGE_SUFFIXES else strays).append(path)
        if len(images) + len(strays) + len(seen) > MAX_FILES:
            raise InputError(f"{folder} holds more than the limit of {MAX_FILES:,} files; give a smaller folder")
    if not images:
        raise FileError(f"{folder} holds no image files; give a folder of images, or a .csv or .npz file itself")
    if strays:
        warn(f"{folder}: left out {listing(sorted(path.relative_to(folder) for path in strays))}: not image files")
    return sorted(images)


def read_images(
    paths: Sequence[Path], shape: Shape | None, prepare: "Callable[[Image], Image] | None" = None
) -> NDArray[np.uint8]:
    """Pixels [count, C, H, W]. With no `shape`, they have the commonest size, and one channel if all are grey."""
    channels, height, width = shape or (3, *_commonest_size(paths))
    check_bytes(len(paths) * channels * height * width, f"{len(paths):,} images of {height} x {width} pixels")
    pixels = np.empty((len(paths), channels, height, width), np.uint8)
    for i, path in enumerate(paths):
        with _opened(path) as image:
            pixels[i] = to_pixels(image, (channels, height, width), str(path), prepare)
    if shape is None and all((image == image[0]).all() for image in pixels):
        return pixels[:, :1].copy()
    return pixels


def to_pixels(
    image: "Image", shape: Shape | None, source: str, prepare: "Callable[[Image], Image] | None" = None
) -> NDArray[np.uint8]:
    """One image as [C, H, W]: upright, opaque, 8 bits deep, prepared, and stretched to `shape` if one is given."""
    from PIL import Image

    if getattr(image, "is_animated", False) and image.format != "MPO":  # a camera's further frames are previews
        warn(f"{source} has several frames, and only the first was read")
    turn, image = _TURNS.get(_orientation(image, source)), _opaque(_eight_bits(image, source))
    image = image if turn is None else image.transpose(Image.Transpose[turn])
    image = image if prepare is None else prepare(image)
    if shape is not None:
        image = image.resize((shape[2], shape[1]), Image.Resampling.BILINEAR).convert("L" if shape[0] == 1 else "RGB")
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


def is_image_shape(shape: Shape) -> bool:
    """Whether grey or colour images can have this shape."""
    return len(shape) == 3 and shape[0] in (1, 3)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator["Image"]:
    from PIL import Image, UnidentifiedImageError

    Image.init()
    too_large = f"{path} has more than the limit of {MAX_PIXELS:,} pixels; scale it down"
    try:
        # Given a path in place of a stream, Pillow scrambles an uncompressed grey TIFF that EXIF turns sideways.
        with existing_path(path).open("rb") as stream:
            with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
                image = Image.open(stream, formats=[name for name in _FORMATS if name in Image.OPEN])
            if image.width * image.height > MAX_PIXELS:
                raise InputError(too_large)
            yield image
    except FewbitsError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(too_large) from error
    except UnidentifiedImageError as error:
        raise FileError(f"{path} is damaged, or in none of {', '.join(_FORMATS)}; save it as PNG") from error
    except (OSError, ValueError, SyntaxError, EOFError, struct.error) as error:
        raise FileError(f"cannot read the image {path} ({error}); replace or remove the file") from error


def _commonest_size(paths: Sequence[Path]) -> tuple[int, int]:
    sizes: Counter[tuple[int, int]] = Counter()
    for path in paths:
        with _opened(path) as image:
            sizes[image.size if _orientation(image, str(path)) > 4 else (image.height, image.width)] += 1
        if min(map(max, sizes)) > MAX_OWN_SIDE and sizes.total() >= 20:  # no need to open a whole album
            break
    (height, width), count = sizes.most_common(1)[0]
    if max(height, width) > MAX_OWN_SIDE:
        raise InputError(
            f"the images have {height} x {width} pixels, and sides over {MAX_OWN_SIDE} are too slow under encryption; "
            "set a shape to scale them to, such as shape=[3, 32, 32]"
        )
    if count < len(paths):
        warn(f"{len(paths) - count:,} image(s) were stretched to {height} x {width} pixels; to choose, set shape")
    return height, width


def _orientation(image: "Image", source: str) -> int:
    """The turn that is still due, as EXIF numbers it. Pillow turns a TIFF by itself, and reports its upright size."""
    try:
        found = 1 if image.format == "TIFF" else image.getexif().get(_ORIENTATION, 1)
    except (SyntaxError, ValueError, TypeError, struct.error):
        found = None
    if found is None or found not in range(9):
        warn(f"{source} has a damaged EXIF tag, and was read as it is stored; if that is sideways, save it again")
        return 1
    return int(found)


def _eight_bits(image: "Image", source: str) -> "Image":
    """Pillow's own conversion would clip deep grey pixels at 255, and it inverts only a TIFF of 8 bits or fewer."""
    from PIL import Image

    if image.mode != "F" and not image.mode.startswith("I"):
        return image
    values, tags = np.asarray(image, np.float64), getattr(image, "tag_v2", {})
    white = 1 if image.mode == "F" else 4095 if tags.get(_BITS) == (12,) else 65535
    if not 0 <= values.min() <= values.max() <= white:
        raise InputError(f"{source} has pixels outside 0 to {white}, so white is unknown; save it with 8 or 16 bits")
    if white == 65535 and 0 < values.max() < 2**14:
        bits = next(bits for bits in (8, 10, 12, 14) if values.max() < 2**bits)
        warn(
            f"{source} has 16 bits but no pixel over {2**bits - 1}, so it is almost black; "
            f"if it holds {bits}-bit values, scale them to the full range"
        )
    values = white - values if tags.get(_PHOTOMETRIC) == 0 else values
    return Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))


def _opaque(image: "Image") -> "Image":
    """The image in mode L or RGB, on white, or on black if nothing would show on white."""
    from PIL import Image

    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if not image.has_transparency_data:
        return image.convert(mode)
    layer = image.convert("RGBA")
    flat = Image.alpha_composite(Image.new("RGBA", layer.size, "white"), layer)
    if np.asarray(flat).min() == 255:
        flat = Image.alpha_composite(Image.new("RGBA", layer.size, "black"), layer)
    return flat.convert(mode)


def is_visible(name: str) -> bool:
    """Whether a file or a folder is the user's own, and not the system's."""
    return not name.startswith(".") and name.lower() not in _CLUTTER


def _refuse(error: OSError) -> None:
    raise FileError(f"cannot read {error.filename}: {error.strerror}; check the path and its permissions") from error
