import numpy as np
import pytest
from PIL import Image

from fewbits.inputs import read_inputs
from fewbits_base.errors import FewbitsError, FileError, InputError
from fewbits_base.readers import checks, images
from fewbits_base.readers.checks import DataWarning
from fiw.processing import InputSpec
from qat.data.sources import load_data

pytestmark = pytest.mark.filterwarnings("error::fewbits_base.readers.checks.DataWarning")

GREY = np.array([[0, 40, 80], [120, 200, 255]], np.uint8)
SPEC = InputSpec((1, 2, 3), (0, 255), raw_type="uint8")


def write_images(folder, names, size=(3, 2), colour=9):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size, colour if isinstance(colour, tuple) else (colour,) * 3).save(folder / name)


@pytest.mark.parametrize(
    ("name", "image"),
    [
        *((f"a.{suffix}", Image.fromarray(GREY)) for suffix in ("png", "PNG", "bmp", "gif", "tif", "pgm")),
        *(("a.png", Image.fromarray(GREY).convert(mode)) for mode in ("RGB", "RGBA", "LA", "P")),
        *((f"a.{suffix}", Image.fromarray(GREY.astype(np.uint16) * 257)) for suffix in ("png", "tif", "pgm")),
        ("a.tif", Image.fromarray(GREY).convert("CMYK")),
        ("a.tif", Image.fromarray(GREY.astype(np.float32) / 255)),
        ("black-ink.png", Image.fromarray(np.dstack([0 * GREY] * 3 + [255 - GREY]))),
        ("white-ink.png", Image.fromarray(np.dstack([0 * GREY + 255] * 3 + [GREY]))),
    ],
)
def test_ways_to_save_one_image(tmp_path, name, image):
    image.save(tmp_path / name)
    np.testing.assert_array_equal(read_inputs(tmp_path / name, SPEC), GREY[None, None], strict=True)


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
def test_exif_rotation(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    for name in ("a/1", "a/2", "b/1", "b/2"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(np.rot90(GREY)).save(tmp_path / f"{name}.{suffix}", exif=exif, lossless=True)
    assert load_data(tmp_path).test.x.tolist() == [[GREY.tolist()]]


def test_size_and_channels_follow_the_network(tmp_path):
    write_images(tmp_path, ["b.png"], size=(30, 7), colour=(255, 0, 0))
    write_images(tmp_path, ["a/z.JPG"], colour=128)
    assert read_inputs(tmp_path, SPEC).reshape(2, 6).tolist() == [[128] * 6, [76] * 6]
    unit = InputSpec((3, 1, 1), (0, 3), scale=(1 / 3,))
    assert read_inputs(tmp_path / "b.png", unit).ravel().tolist() == [1, 0, 0]
    with pytest.raises(InputError, match="how pixels map to them is unknown"):
        read_inputs(tmp_path, InputSpec((3, 1, 1), (-2, 2)))
    with pytest.raises(InputError, match="not images"):
        read_inputs(tmp_path, InputSpec((3,), (0, 3)))


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("a.png", lambda raw: raw[:45], "cannot read the image .*a.png"),
        ("a.png", lambda raw: b"", "is damaged"),
        ("a.heic", lambda raw: b"ftypheic", "save it as PNG"),
        ("a.doc", lambda raw: raw, "of no known kind"),
    ],
)
def test_unreadable_images(tmp_path, name, damage, message):
    Image.fromarray(GREY).save(tmp_path / name, "PNG")
    (tmp_path / name).write_bytes(damage((tmp_path / name).read_bytes()))
    with pytest.raises(FileError, match=message):
        read_inputs(tmp_path / name, SPEC)


def test_a_folder_per_class(tmp_path):
    write_images(tmp_path, [f"train/{i}.png" for i in range(5)], colour=1)
    write_images(tmp_path, [f"car/red/{i}.png" for i in range(4)], colour=2)
    write_images(tmp_path, ["car/big.png"], size=(8, 8), colour=2)
    write_images(tmp_path, [".cache/a.png", "cover.png"])
    (tmp_path / "bus").mkdir()
    for name in ("car/notes.txt", "car/Thumbs.db", "car/._0.png"):
        (tmp_path / name).touch()
    with pytest.warns(DataWarning) as caught:
        data = load_data(tmp_path)
    assert [str(warning.message).removeprefix(f"{tmp_path}: ") for warning in caught] == [
        "left out 'car/notes.txt': not image files",
        "left out 'cover.png': not in the folder of a class",
        "'bus' hold(s) no image, and did not become a class",
        "1 image(s) were stretched to 2 x 3 pixels; to choose, set shape",
    ]
    assert (data.task, data.class_names, data.train.x.shape) == ("binary", ("car", "train"), (7, 1, 2, 3))
    assert data.train.x[:, 0, 0, 0].tolist() == (2 - data.train.y).tolist()


def test_split_folders(tmp_path):
    write_images(tmp_path, ["Train/a/1.png", "Train/b/1.png", "Train/c/1.png"], colour=(1, 2, 3))
    write_images(tmp_path, ["val/c/1.png", "test/b/1.png", "test/a/1.png"])
    data = load_data(tmp_path, shape=[3, 1, 1])
    assert [split.y.tolist() for split in (data.train, data.validation, data.test)] == [[0, 1, 2], [2], [0, 1]]
    assert data.train.x[0].ravel().tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "holds no image files"),
        (["1.png", "2.png"], "0 class folder"),
        (["train/1.png", "test/1.png"], "no classes under train"),
        (["train/a/1.png", "train/b/1.png", "extra/a/1.png"], "'extra' beside its splits"),
        ([f"{part}/{i}.png" for part in ("train/a", "train/b", "test/c") for i in (1, 2)], "no training example.*'c'"),
    ],
)
def test_folders_that_cannot_be_trained_on(tmp_path, names, message):
    write_images(tmp_path, names)
    with pytest.raises(FewbitsError, match=message):
        load_data(tmp_path)


def test_size_limits(tmp_path, monkeypatch):
    write_images(tmp_path, ["a/1.png", "b/1.png"], size=(257, 2))
    with pytest.raises(InputError, match=r"2 x 257 pixels.*set a shape"):
        load_data(tmp_path)
    monkeypatch.setattr(images, "MAX_PIXELS", 500)
    with pytest.raises(InputError, match="limit of 500 pixels"):
        read_inputs(tmp_path, SPEC)
    monkeypatch.setattr(checks, "MAX_DATA_BYTES", 11)
    with pytest.raises(InputError, match="12 bytes in memory"):
        read_inputs(tmp_path, SPEC)


def test_splits_under_other_names_do_not_become_classes(tmp_path):
    for split in ("training_set", "test_set"):
        for name in ("cats", "dogs"):
            (tmp_path / split / name).mkdir(parents=True)
            Image.new("L", (4, 4)).save(tmp_path / split / name / "1.png")
    with pytest.raises(InputError, match="look like splits; name them train"):
        load_data(tmp_path)
