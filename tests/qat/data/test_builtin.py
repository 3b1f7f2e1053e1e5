import gzip
import io
import os
import pickle
import struct
import subprocess
import sys
import tarfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import yaml

from fewbits_base.errors import FileError, InputError, MissingExtraError
from qat.data import idx
from qat.data.dataset import Split, hold_out
from qat.data.sources import load_data

REPOSITORY = Path(__file__).parents[3]
SAMPLE = REPOSITORY / "fewbits" / "sample"
DIGITS = [7, 2, 1, 0, 4, 1, 4, 9, 5, 9, 0, 6]
CLOTHES = [9, 2, 1, 1, 6, 1, 4, 6, 5, 7, 4, 5]
PIXELS = np.random.default_rng(0).integers(0, 256, (12, 3072), dtype=np.uint8)
IMAGES = PIXELS[:, :784].reshape(12, 1, 28, 28)


@pytest.fixture(autouse=True)
def downloads(monkeypatch):
    """Stands in for torchvision, so that nothing is ever fetched. Holds the actions that replace downloads."""
    actions = []

    class Fetcher:
        url, filename, tgz_md5 = "unused", "unused", "unused"

        def __init__(self, *arguments, **options):
            actions.pop()(arguments, options)

    class torchvision:
        class datasets:
            MNIST = FashionMNIST = CIFAR10 = CIFAR100 = Fetcher

            class utils:
                download_and_extract_archive = Fetcher

    monkeypatch.setitem(sys.modules, "torchvision", torchvision)
    monkeypatch.setattr("fewbits_base.extras.has_extra", lambda extra: True)
    return actions


def write_idx(folder, labels, suffix=".gz"):
    folder.mkdir(parents=True, exist_ok=True)
    pack = gzip.compress if suffix else bytes
    for part in ("train", "t10k"):
        images = struct.pack(">4I", 0x803, 12, 28, 28) + IMAGES.tobytes()
        (folder / f"{part}-images-idx3-ubyte{suffix}").write_bytes(pack(images))
        (folder / f"{part}-labels-idx1-ubyte{suffix}").write_bytes(pack(struct.pack(">2I", 0x801, 12) + bytes(labels)))


def python2_pickle(pixels, key, labels):
    """The opcodes that Python 2 and its NumPy wrote for the official files."""
    array = (
        b"cnumpy.core.multiarray\n_reconstruct\nq\x03cnumpy\nndarray\nq\x04K\x00\x85U\x01b\x87Rq\x05(K\x01"
        + b"M%bM\x00\x0c\x86" % struct.pack("<H", len(pixels))
        + b"cnumpy\ndtype\nq\x06U\x02u1K\x00K\x01\x87Rq\x07(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
        + b"\x89T%b%btb" % (struct.pack("<I", pixels.size), pixels.tobytes())
    )
    items = b"".join(b"K%c" % label for label in labels)
    return b"\x80\x02}q\x01(U\x04dataq\x02%bU%c%b]q\x08(%beu." % (array, len(key), key.encode(), items)


def cifar_files(name, version):
    cuts = {f"data_batch_{i + 1}": slice(2 * i, 2 * i + 2) for i in range(5)} | {"test_batch": slice(10, 12)}
    key, coarse = "labels", b""
    if name == "cifar100":
        cuts, key, coarse = {"train": slice(10), "test": slice(10, 12)}, "fine_labels", b"\x13"
    files = {}
    for file, cut in cuts.items():
        pixels, labels = PIXELS[cut], DIGITS[cut]
        if version == "binary":
            records = [coarse + bytes([label]) + row.tobytes() for label, row in zip(labels, pixels, strict=True)]
            files[f"{file}.bin"] = b"".join(records)
        elif version == "python":
            files[file] = python2_pickle(pixels, key, labels)
        else:
            files[file] = pickle.dumps({b"data": pixels, key.encode(): labels}, protocol=version)
    return files


def write_files(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)


def assert_is_cifar(data):
    whole = Split(PIXELS[:10].reshape(10, 3, 32, 32), np.array(DIGITS[:10]))
    for split, expected in zip((data.train, data.validation), hold_out(whole, 0.1, 0), strict=True):
        np.testing.assert_array_equal(split.x, expected.x, strict=True)
        np.testing.assert_array_equal(split.y, expected.y, strict=True)
    np.testing.assert_array_equal(data.test.x.reshape(2, -1), PIXELS[10:])
    assert data.test.y.tolist() == DIGITS[10:]


def test_the_sample_is_a_balanced_root():
    data = load_data("mnist", root=SAMPLE)
    assert (data.name, data.train.x.shape, data.train.x.dtype) == ("mnist", (5400, 1, 28, 28), np.uint8)
    assert np.bincount(np.concatenate([data.train.y, data.validation.y])).tolist() == [600] * 10
    assert np.bincount(data.test.y).tolist() == [100] * 10


def test_reading_needs_numpy_alone(tmp_path):
    (tmp_path / "new.csv").write_text("a\n1\n")
    code = f"""
import sys
sys.modules.update(dict.fromkeys(["torch", "torchvision", "PIL", "sklearn"]))
from fiw.processing import InputSpec
from fewbits.inputs import read_inputs
from qat.data.sources import load_data
assert len(load_data("mnist", root={str(SAMPLE)!r}, download=False).test) == 1000
assert read_inputs({str(tmp_path / "new.csv")!r}, InputSpec((1,), (0, 1), feature_names=("a",))).tolist() == [[1]]
"""
    subprocess.run([sys.executable, "-c", code], cwd=REPOSITORY, check=True)


@pytest.mark.parametrize("folder", ["MNIST/raw", "MNIST", "mnist", "raw", "."])
@pytest.mark.parametrize("suffix", [".gz", ""])
def test_mnist_layouts(tmp_path, folder, suffix):
    write_idx(tmp_path / folder, DIGITS, suffix)
    before = sorted(tmp_path.rglob("*"))
    data = load_data("mnist", root=tmp_path)
    np.testing.assert_array_equal(data.test.x, IMAGES)
    assert data.test.y.tolist() == DIGITS
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    ("name", "folder", "labels"),
    [
        ("mnist", ".", CLOTHES),
        ("mnist", "MNIST/raw", CLOTHES),
        ("mnist", ".", [0] * 12),
        ("fashion-mnist", ".", DIGITS),
        ("fashion-mnist", "FashionMNIST/raw", DIGITS),
    ],
)
def test_one_set_never_passes_for_another(tmp_path, name, folder, labels):
    write_idx(tmp_path / folder, labels)
    with pytest.raises(FileError, match=f"does not hold all files of {name}"):
        load_data(name, root=tmp_path, download=False)


def test_fashion_mnist_in_a_bare_root(tmp_path):
    write_idx(tmp_path, CLOTHES)
    data = load_data("fashion-mnist", root=tmp_path)
    assert data.class_names[data.test.y[0]] == "Ankle boot"


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("train-images-idx3", lambda raw: raw[:-1], "cut short"),
        ("train-images-idx3", lambda raw: gzip.compress(raw)[:-9], "cut short"),
        ("train-images-idx3", lambda raw: b"<html>Not found</html>", "not an IDX file"),
        ("train-images-idx3", lambda raw: gzip.compress(raw + bytes(2**16)), "unpacks to more"),
        ("train-labels-idx1", lambda raw: raw[:-1] + b"\x0a", "the label 10"),
        ("train-labels-idx1", lambda raw: raw[:7] + b"\x0b" + raw[8:-1], "12 images for 11 labels"),
    ],
)
def test_damaged_mnist(tmp_path, monkeypatch, file, damage, message):
    monkeypatch.setattr(idx, "MAX_IDX_BYTES", 2**16)
    write_idx(tmp_path, DIGITS, "")
    path = tmp_path / f"{file}-ubyte"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(FileError, match=message):
        load_data("mnist", root=tmp_path)


@pytest.mark.parametrize(
    ("name", "folder", "version"),
    [
        ("cifar10", "cifar-10-batches-bin", "binary"),
        ("cifar10", ".", "binary"),
        ("cifar10", "cifar-10-batches-py", "python"),
        ("cifar10", "CIFAR10/cifar-10-batches-py", 2),
        ("cifar10", "cifar10", 4),
        ("cifar100", "cifar-100-binary", "binary"),
        ("cifar100", "cifar-100-python", "python"),
    ],
)
def test_cifar_versions(tmp_path, name, folder, version):
    write_files(tmp_path / folder, cifar_files(name, version))
    data = load_data(name, root=tmp_path)
    assert_is_cifar(data)
    assert (data.outputs, data.class_names[-1]) == {"cifar10": (10, "truck"), "cifar100": (100, "worm")}[name]


@pytest.mark.parametrize("version", ["binary", "python"])
def test_cifar_in_its_archive(tmp_path, version):
    path = tmp_path / f"cifar-10-{version}.tar.gz"
    with tarfile.open(path, "w:gz") as archive:
        for name, content in cifar_files("cifar10", version).items():
            member = tarfile.TarInfo(f"batches/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    assert_is_cifar(load_data("cifar10", root=tmp_path))
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(FileError, match="cut short"):
        load_data("cifar10", root=tmp_path)


@pytest.mark.parametrize(
    ("version", "damage", "message"),
    [
        ("binary", lambda raw: raw[:-1], "not whole records"),
        ("binary", lambda raw: raw[:3073], "cut short .*data_batch_1 1, data_batch_2 2"),
        ("binary", lambda raw: b"\x0a" + raw[1:], "label outside 0 to 9"),
        ("python", lambda raw: raw[:3000], "cut short"),
        ("python", lambda raw: pickle.dumps({"data": [1]}), "lacks the pixels"),
    ],
)
def test_damaged_cifar(tmp_path, version, damage, message):
    files = cifar_files("cifar10", version)
    first = next(iter(files))
    write_files(tmp_path, files | {first: damage(files[first])})
    with pytest.raises(FileError, match=message):
        load_data("cifar10", root=tmp_path)


def test_a_pickle_runs_nothing(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    write_files(tmp_path, cifar_files("cifar10", "python") | {"test_batch": pickle.dumps(MakesFolder())})
    with pytest.raises(FileError, match=r"asks to run '\w+.mkdir'"):
        load_data("cifar10", root=tmp_path)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "content",
    [
        b"\x80\x02Nr\xff\xff\xff\x7f.",  # a memo of 2^31 entries
        b"\x80\x04\x95" + (2**40).to_bytes(8, "little") + b"N.",  # a frame of a terabyte
        b"\x80\x05\x96" + (2**33).to_bytes(8, "little") + b".",  # a bytearray of 8 GiB
        b"\x80\x04" + b"\x8f" * 2**19 + b".",  # empty sets
        b"\x80\x02}N" + b"\x85" * 2**18 + b"Ns.",  # a key that is nested past the C stack
        b"\x80\x02\x82\x01.",  # an extension code
    ],
    ids=["memo", "frame", "bytearray", "sets", "nesting", "extension"],
)
def test_a_small_pickle_takes_little_memory(tmp_path, content):
    write_files(tmp_path, cifar_files("cifar10", "python") | {"data_batch_1": content})
    tracemalloc.start()
    try:
        with pytest.raises(FileError, match="is damaged or cut short"):
            load_data("cifar10", root=tmp_path)
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


def test_missing_sets_are_downloaded_once_into_the_cache(tmp_path, monkeypatch, downloads):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    downloads.append(lambda given, _: write_files(Path(given[1], "cifar-10-batches-py"), cifar_files("cifar10", 2)))
    downloads.append(lambda given, _: write_idx(Path(given[0], "MNIST/raw"), DIGITS))
    for _ in range(2):
        assert load_data("mnist").test.y.tolist() == DIGITS
        assert_is_cifar(load_data("cifar10"))
    assert sorted(os.listdir(tmp_path / "fewbits/data")) == ["MNIST", "cifar-10-batches-py"]


def test_a_failed_download_says_why(tmp_path, downloads):
    def fail(*_):
        raise RuntimeError("no\nroute")

    downloads.append(fail)
    with pytest.raises(FileError, match=r"the download failed \(no route\)"):
        load_data("mnist", root=tmp_path)


def test_downloading_needs_the_extra(tmp_path, monkeypatch):
    monkeypatch.setattr("fewbits_base.extras.has_extra", lambda extra: False)
    with pytest.raises(MissingExtraError, match="downloading them needs the 'train' extra"):
        load_data("mnist", root=tmp_path)


@pytest.mark.parametrize("name", ["mnist", "fashion-mnist", "cifar10", "cifar100", "files"])
def test_each_config_is_a_call(tmp_path, name):
    options = yaml.safe_load((REPOSITORY / f"configs/data/{name}.yaml").read_text()) | {"root": tmp_path}
    write_idx(tmp_path / "MNIST", DIGITS)
    write_idx(tmp_path / "FashionMNIST", CLOTHES)
    write_files(tmp_path, cifar_files("cifar10", "binary") | cifar_files("cifar100", "binary"))
    if name == "files":
        (tmp_path / "own.csv").write_text("a,label\n" + "1,0\n2,1\n" * 5)
        options["source"] = "own.csv"
    assert load_data(**options).name == options["source"]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("cifar-10", {}, "no data set or folder 'cifar-10'.*'cifar10'"),
        ("absent.csv", {}, "no file or folder"),
        ("mnist", {"validation": 10}, "not a share"),
        ("mnist", {"seed": -1}, "seed=-1 is unsupported; give a whole number of 0 or more"),
        ("mnist", {"task": "ranking"}, "is unknown"),
        ("mnist", {"label": "a", "task": "binary"}, "'task', 'label' do not apply to mnist"),
        (3, {}, "is not data"),
    ],
)
def test_bad_arguments(source, options, message):
    with pytest.raises((InputError, FileError), match=message):
        load_data(source, **options)
