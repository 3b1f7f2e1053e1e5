import zipfile

import numpy as np
import pytest
import torch
from PIL import Image

from fewbits.inputs import read_inputs
from fewbits_base.errors import FileError, InputError
from fewbits_base.readers import checks
from fewbits_base.readers.arrays import read_arrays
from fewbits_base.readers.checks import DataWarning
from fiw.processing import InputSpec
from qat.data.sources import load_data

X = np.arange(40.0).reshape(20, 2)
Y = np.arange(20) % 2
PIXELS = np.random.default_rng(0).integers(0, 256, (20, 3, 5, 6), dtype=np.uint8)


def assert_same(data, other):
    for part in ("train", "validation", "test"):
        np.testing.assert_array_equal(getattr(data, part).x, getattr(other, part).x, strict=True)
        np.testing.assert_array_equal(getattr(data, part).y, getattr(other, part).y, strict=True)


def test_splits_are_seeded_disjoint_and_stratified():
    x, y = np.arange(100.0), np.repeat([0, 1, 2], [60, 30, 10])
    data = load_data((x, y), seed=3)
    splits = (data.train, data.validation, data.test)
    assert [np.bincount(split.y).tolist() for split in splits] == [[43, 22, 7], [5, 2, 1], [12, 6, 2]]
    assert sorted(np.concatenate([split.x[:, 0] for split in splits])) == x.tolist()
    assert all((y[split.x[:, 0].astype(int)] == split.y).all() for split in splits)
    assert_same(data, load_data((x, y), seed=3))
    assert data.test.x.tolist() != load_data((x, y), seed=4).test.x.tolist()


@pytest.mark.parametrize("seed", range(5))
def test_every_class_stays_in_training(seed):
    with pytest.warns(DataWarning, match="only one example has the class.* '2'"):
        data = load_data((X, [0] * 17 + [1, 1, 2]), test=0.6, validation=0.9, seed=seed)
    assert data.train.y.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "source",
    [
        (X.tolist(), Y.tolist()),
        (X.astype(np.uint8), Y.astype(bool)),
        (X, Y[:, None].astype(float)),
        (X, np.eye(2)[Y]),
        (X.astype(object), np.array(["no", "yes"], object)[Y]),
        (torch.tensor(X, requires_grad=True).bfloat16(), torch.tensor(Y)),
        {"data": X, "target": Y},
        list(zip(X, Y, strict=True)),
        torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(Y)),
    ],
)
def test_forms_of_one_data_set(source):
    assert_same(load_data(source), load_data((X, Y)))


def test_images_get_their_channels_first():
    data = load_data((PIXELS, Y))
    last = PIXELS.transpose(0, 2, 3, 1)
    assert data.train.x.dtype == np.uint8
    assert_same(data, load_data((last, Y)))
    assert_same(data, load_data([(Image.fromarray(image), y) for image, y in zip(last, Y, strict=True)]))
    assert_same(data, load_data((PIXELS.reshape(20, -1), Y), shape=(3, 5, 6)))
    assert_same(load_data((PIXELS[:, 0], Y)), load_data((PIXELS[:, :1], Y)))
    assert load_data(data) is data


@pytest.mark.filterwarnings("ignore:no example has")
@pytest.mark.parametrize(
    ("labels", "options", "task", "names", "codes"),
    [
        ([0, 1, 2], {}, "classes", ("0", "1", "2"), [0, 1, 2]),
        ([1, -1], {}, "binary", ("-1", "1"), [1, 0]),
        ([0, 1], {"task": "classes"}, "classes", ("0", "1"), [0, 1]),
        ([0, 3], {"task": "classes"}, "classes", ("0", "1", "2", "3"), [0, 3]),
        ([0, 1], {"class_names": ["well", "ill"]}, "binary", ("well", "ill"), [0, 1]),
        ([0, 1], {"class_names": [1, 0]}, "binary", ("1", "0"), [1, 0]),
        (["ill", "well"], {"class_names": ["well", "ill"]}, "binary", ("well", "ill"), [1, 0]),
        ([0.5, 1, 7], {}, "regression", None, [0.5, 1, 7]),
        ([3, 5, 9], {"task": "regression"}, "regression", None, [3, 5, 9]),
    ],
)
def test_tasks(labels, options, task, names, codes):
    data = load_data((list(range(len(labels))) * 5, labels * 5), **options)
    assert (data.task, data.class_names) == (task, names)
    assert data.train.y.tolist() == [codes[int(i)] for i in data.train.x[:, 0]]
    assert data.train.y.dtype == (np.float64 if task == "regression" else np.int64)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ((X, np.arange(20) % 3 + 3), {}, "3 whole numbers from 3 to 5, which may be classes or quantities"),
        ((X, np.arange(20) % 3), {"task": "binary"}, "two classes, not 3"),
        ((X, ["a", "b"] * 10), {"task": "regression"}, "regression needs numbers"),
        ((X, ["a", "b"] * 10), {"class_names": ["a", "c"]}, "lacks the label.* 'b'"),
        ((X, 0 * Y), {}, "every example has the label '0'"),
        ((X, Y[1:]), {}, "20 inputs for 19 labels"),
        ((X, X[:, :, None]), {}, "one class, or one row of numbers"),
        ((X, X), {"task": "classes"}, "for classes give one"),
        ((X, Y), {"task": "multilabel"}, "several labels"),
        ((X, np.where(Y, np.nan, 1)), {}, "the labels holds nan"),
        ((np.where(X == 3, np.inf, X), Y), {}, r"inf at index \[1, 1\]"),
        ((np.where(X == 3, np.nan, X), Y), {"missing": "refuse"}, "missing value"),
        ((X * [1, np.nan], Y), {}, "no value in the training split"),
        ((X[:3], [0.5, 1, 2]), {"test": 0.9}, "too few examples"),
        ((X, Y), {"shape": [3]}, r"not \(count, 3\)"),
        ([([1], 0), ([1, 2], 1), ([1], 0)], {}, "example 1 has shape"),
        (X, {}, "not an .input, label. pair"),
        (torch.utils.data.DataLoader([(1, 0)]), {}, "pass its dataset"),
    ],
)
def test_refusals(source, options, message):
    with pytest.raises(InputError, match=message):
        load_data(source, **options)


def test_the_fill_comes_from_the_training_split():
    arrays = {"x_train": [1, 2, 9, np.nan], "x_val": [100], "x_test": [np.nan]}
    with pytest.warns(DataWarning, match="2 missing value"):
        data = load_data(arrays | {"y_train": [0, 1, 0, 1], "y_val": [0], "y_test": [1]})
    assert (data.train.x.ravel().tolist(), data.test.x.tolist()) == ([1, 2, 9, 2], [[2]])


@pytest.mark.parametrize(
    "keys", [("x_train", "y_train", "X_test", "y_test"), ("arr_0", "arr_1", "test_x", "test_labels")]
)
def test_npz(tmp_path, keys):
    path = tmp_path / "own.npz"
    arrays = dict(zip(keys, (X[:16], Y[:16], X[16:], Y[16:]), strict=True))
    np.savez_compressed(path, **arrays, feature_names=["a", "b"], class_names=[b"well", b"ill"])
    data = load_data(path)
    assert (data.feature_names, data.class_names) == (("a", "b"), ("well", "ill"))
    assert (len(data.train), len(data.validation), data.test.x.tolist()) == (14, 2, X[16:].tolist())
    assert read_inputs(path, InputSpec((2,), (0, 3), feature_names=("b", "a"))).tolist() == X[16:, ::-1].tolist()


@pytest.mark.parametrize("array", [PIXELS[:1], PIXELS[0], PIXELS[0].transpose(1, 2, 0), PIXELS[:1].reshape(1, -1)])
def test_npy_inputs(tmp_path, array):
    np.save(tmp_path / "x.npy", array)
    spec = InputSpec((3, 5, 6), (0, 255), raw_type="uint8")
    np.testing.assert_array_equal(read_inputs(tmp_path / "x.npy", spec), PIXELS[:1], strict=True)


def test_the_unpacked_size_of_an_archive_is_limited(tmp_path, monkeypatch):
    np.savez_compressed(tmp_path / "zeros.npz", x=np.zeros(10_000))
    monkeypatch.setattr(checks, "MAX_DATA_BYTES", 5000)
    with pytest.raises(InputError, match=r"80,\d+ bytes in memory and the limit is 5,000"):
        load_data(tmp_path / "zeros.npz")


def test_labels_that_are_not_utf_8_are_refused():
    with pytest.raises(InputError, match="is not UTF-8; decode the names"):
        load_data((X, np.array([b"K\xf6ln", b"K\xe4ln"])[Y]))


def test_a_tiny_file_cannot_hold_endless_empty_names(tmp_path):
    np.savez(path := tmp_path / "names.npz", x=X, y=Y)
    with zipfile.ZipFile(path, "a") as archive, archive.open("class_names.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<U0", "fortran_order": False, "shape": (2**40,)})
    with pytest.raises(InputError, match="bytes in memory and the limit is"):
        read_arrays(path)


def test_bad_numpy_files(tmp_path):
    path, spec = tmp_path / "bad.npz", InputSpec((2,), (0, 3))
    np.savez(path, x=X.astype(object), y=Y)
    with pytest.raises(FileError, match="is pickled"):
        load_data(path)
    np.savez(path, a=X, b=Y)
    with pytest.raises(InputError, match="holds 'a', 'b'; give x and y"):
        load_data(path)
    with pytest.raises(InputError, match="call the inputs x"):
        read_inputs(path, spec)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(FileError, match="is damaged"):
        load_data(path)
    for rows, message in ((3, "cut short"), (2**40, "is damaged")):
        with (tmp_path / "x.npy").open("wb") as file:
            np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (rows, 2)})
        with pytest.raises((FileError, InputError), match=message):
            read_inputs(tmp_path / "x.npy", spec)
