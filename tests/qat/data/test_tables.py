import warnings

import numpy as np
import pytest

from fewbits.inputs import read_inputs
from fewbits_base.errors import FewbitsError, InputError
from fewbits_base.readers import csv_file
from fewbits_base.readers.checks import DataWarning
from fewbits_base.readers.text import decode
from fiw.processing import InputSpec
from qat.data.quantiser import fit_input_spec
from qat.data.sources import load_data

pytestmark = pytest.mark.filterwarnings("error::fewbits_base.readers.checks.DataWarning")

NAMES = ("body mass", "pay", "town=Köln", "town=Rome")
SPEC = InputSpec((4,), (0, 3), feature_names=NAMES, fill=(7, 8, 0, 0))
PLAIN = "body mass,pay,town\n-1.5,1200,Köln\n0.25,30,Rome\n"
EXPECTED = [[-1.5, 1200, 1, 0], [0.25, 30, 0, 1]]


@pytest.fixture
def save(tmp_path):
    def write(content):
        path = tmp_path / "data.CSV"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def rows_of(data):
    splits = (data.train, data.validation, data.test)
    return sorted([*x, y] for split in splits for x, y in zip(split.x.tolist(), split.y.tolist(), strict=True))


@pytest.mark.parametrize(
    "content",
    [
        *(PLAIN.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-32")),
        *(f"\ufeff{PLAIN}".encode(encoding) for encoding in ("utf-16-be", "utf-32-be")),
        *(PLAIN.replace("\n", end) for end in ("\r\n", "\r", "\n\n", ",\n", "\n,,\n")),
        *(PLAIN.replace(",", delimiter) for delimiter in (";", "\t", "|", " , ")),
        PLAIN.replace("ö", "o\u0308"),
        PLAIN.replace("Rome", "ROME"),
        "sep=;\nbody mass;pay;town\n-1,5;1.200;Köln\n0,25;30;Rome",
        "Survey, 2024\npay,,\n\n" + PLAIN,
        "# " + PLAIN,
        PLAIN.replace("0.25", "body mass,pay,town\n0.25"),
        '"body\nmass" , "pay","town"\n"-150%","$1,200.00","Köln"\n"25%","3E+1","Rome"\n',
        "body mass;pay;town\n\u22121,5;1\u00a0200 €;Köln\n,25;'30;Rome\n",
        ",Town,note,PAY,Body_Mass\n0,Köln,a,1200,(1.5)\n1,Rome,,30,.25\n",
    ],
)
def test_spellings_of_one_table(save, content):
    assert read_inputs(save(content), SPEC).tolist() == EXPECTED


@pytest.mark.parametrize(
    ("content", "message", "expected"),
    [
        (PLAIN.encode("cp1252"), "read as Windows-1252", EXPECTED),
        ("n,body mass,pay,town\na,-1.5,1200,Köln\nb,.25,30,Rome\nTotal,-1.25,1230,\n", "line 4.*sums up", EXPECTED),
        (PLAIN.replace("0.25", "25%"), "line 3: column 'body mass' holds '25%'.*divided by 100.*'-1.5'", EXPECTED),
        (PLAIN.replace("1200", "N/A"), "1 missing value.*'pay'", [[-1.5, 8, 1, 0], EXPECTED[1]]),
        (PLAIN.replace("Rome", "Oslo"), "'Oslo', which count as none", [EXPECTED[0], [0.25, 30, 0, 0]]),
    ],
)
def test_changes_are_announced(save, content, message, expected):
    with pytest.warns(DataWarning, match=message):
        assert read_inputs(save(content), SPEC).tolist() == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("body mass,pay,town\n", "no row under its header"),
        (b"PK\x03\x04", "is a workbook"),
        (PLAIN.encode("utf-16")[:-1], "is not text"),
        (PLAIN.replace("pay", "wage"), "lacks the column.* 'pay'"),
        (PLAIN.replace("town", "pay"), "2 columns called 'pay'"),
        (PLAIN.replace("30", "3O"), "line 3: column 'pay' holds '3O'"),
        (PLAIN.replace("30", "18-"), "line 3: column 'pay' holds '18-'.*write it like -1.5"),
        (PLAIN.replace("1200", "$5").replace("30", "5%"), r"line 3: .*mixes units \('\$5', '5%'\); convert"),
        (PLAIN.replace("1200", "$5").replace("30", "5 €"), "line 3: column 'pay' holds '5 €'.*mixes units"),
        (PLAIN.replace("30", "1e999"), "not a finite number"),
        (PLAIN.replace("0.25", '"0,25"'), "line 3: column 'body mass' holds '0,25'"),
        (PLAIN.replace("1200", "1,200"), "line 2: there are 4 cell"),
        (PLAIN[:-6], "line 3: there are 2 cell"),
        (PLAIN.replace("Köln", '"Köln'), "line 2: .*quotation marks"),
        ("body mass;pay;town\n1;1.200;Rome\n", "line 2: column 'pay' holds '1.200'.*set decimal"),
        ("body mass,pay,town=Rome\n1,2,1\n", "lacks the column.* 'town'"),
    ],
)
def test_refusals_name_the_cause(save, content, message):
    with pytest.raises(FewbitsError, match=message):
        read_inputs(save(content), SPEC)


def test_a_note_under_the_table_is_no_example(save):
    spec = InputSpec((1,), (0, 3), feature_names=("a",), fill=(0,))
    with pytest.raises(InputError, match="line 3: every feature is missing"):
        read_inputs(save("name,a\nx,1\nSource: survey,\n"), spec)


def test_options_settle_doubts(save):
    path = save("body mass;pay;town\n1;1.200;Köln\n".encode("mac-roman"))
    assert read_inputs(path, SPEC, decimal=",", encoding="mac-roman").tolist() == [[1, 1200, 1, 0]]
    assert read_inputs(path, SPEC, decimal=".", encoding="mac-roman").tolist() == [[1, 1.2, 1, 0]]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_without_its_mark_needs_its_name(save, encoding):
    path = save(PLAIN.encode(encoding))
    assert read_inputs(path, SPEC, encoding=encoding).tolist() == EXPECTED
    with pytest.raises(FewbitsError, match=r"zero bytes.*set encoding"):
        read_inputs(path, SPEC)


@pytest.mark.parametrize("text", ["température (°C)\tµg/m³\t€\n1\t1\t1\n", "€|½\nÄÖÜ|£7\n", "1.5,2,3\né,1,é\né,é,1\n"])
def test_text_full_of_symbols_keeps_its_encoding(text):
    assert decode(text.encode(), None, "it") == text
    with pytest.warns(DataWarning, match="Windows-1252"):
        assert decode(text.encode("cp1252"), None, "it") == text


def test_zero_suits_any_unit(save):
    assert read_inputs(save("a\n0\n5%\n"), InputSpec((1,), (0, 3))).tolist() == [[0], [0.05]]


def test_missing_values_can_be_refused(save):
    path = save(PLAIN.replace("30", ""))
    with pytest.raises(InputError, match="line 3: column 'pay' holds '', a missing value"):
        read_inputs(path, SPEC, missing="refuse")
    with pytest.raises(InputError, match="a missing value"):
        read_inputs(path, InputSpec((4,), (0, 3), feature_names=NAMES))


@pytest.mark.parametrize("content", ["1.5,2\n3,4\n", "a,b\n1.5,2\n3,4\n", "1,5;2\n3;4\n"])
def test_columns_go_by_position_without_names(save, content):
    assert read_inputs(save(content), InputSpec((2,), (0, 3))).tolist() == [[1.5, 2], [3, 4]]
    with pytest.raises(InputError, match="give exactly its 3 inputs"):
        read_inputs(save(content), InputSpec((3,), (0, 3)))


def test_size_limits(save, monkeypatch):
    monkeypatch.setattr(csv_file, "MAX_CELLS", 8)
    with pytest.raises(InputError, match="9 cells and the limit is 8"):
        read_inputs(save(PLAIN), SPEC)
    monkeypatch.setattr(csv_file, "MAX_TABLE_BYTES", 8)
    with pytest.raises(FewbitsError, match="bytes and the limit is 8"):
        read_inputs(save(PLAIN), SPEC)


def test_training_and_prediction_encode_alike(save):
    rows = [
        f"{i},P{i},name {i} x,{'' if i == 3 else 5 + i % 2},{'ab'[i % 2]}=,{i % 2},{'ny'[i % 2]}" for i in range(20)
    ]
    path = save("\n".join(["row,PatientId,name,dose,a=b,ward,outcome", *rows]))
    with warnings.catch_warnings(record=True, action="always") as caught:
        data = load_data(path, label="Outcome", categorical=["ward"])
        again = read_inputs(path, fit_input_spec(data, 4, centred=True))
    assert "'row' (row numbers), 'PatientId' (an identifier), 'name' (different text" in str(caught[0].message)
    assert (data.task, data.class_names) == ("binary", ("n", "y"))
    assert data.feature_names == ("dose", "a=b=a=", "a=b=b=", "ward=0", "ward=1")
    median = np.median([dose for dose in data.train.x[:, 0] if dose in (5, 6)])
    expected = [[median if i == 3 else 5 + i % 2, *[1 - i % 2, i % 2] * 2] for i in range(20)]
    assert again.tolist() == expected
    assert rows_of(data) == sorted([*row, i % 2] for i, row in enumerate(expected))


def test_categories_come_from_the_training_split(save):
    data = load_data(save("kind,y\n" + "".join(f"k{i},{i}.5\n" for i in range(9))))
    assert data.feature_names == tuple(f"kind=k{int(y)}" for y in data.train.y)


def test_columns_can_be_chosen(save):
    path = save("id,a,b,target\n" + "1,2,3,0\n4,5,6,1\n" * 5)
    assert load_data(path, features=["b", "id"]).feature_names == ("b", "id")
    assert load_data(path, ignore=["id", "a"]).feature_names == ("b",)


def test_rows_without_a_label_are_left_out(save):
    with pytest.warns(DataWarning, match="1 row.* line 2"):
        data = load_data(save("a,y\n9,NA\n" + "1,0\n2,1\n" * 3))
    assert rows_of(data) == [[1, 0]] * 3 + [[2, 1]] * 3


@pytest.mark.parametrize(
    ("labels", "options", "task", "names"),
    [
        (["None", "Some", "all"], {}, "classes", ("all", "None", "Some")),
        (["007", "7", "12"], {}, "classes", ("007", "12", "7")),
        (["1", "2", "2b"], {"categorical": "y"}, "classes", ("1", "2", "2b")),
        (["0", "1.0", "1"], {}, "binary", ("0", "1")),
        (["10", "9", "3"], {"task": "classes"}, "classes", ("3", "9", "10")),
        (["1.5", "2", "3"], {}, "regression", None),
    ],
)
def test_labels(save, labels, options, task, names):
    with warnings.catch_warnings(action="ignore"):
        data = load_data(save("a,y\n" + "".join(f"1,{label}\n" for label in labels * 4)), **options)
    assert (data.task, data.class_names) == (task, names)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,0\n2,1\n", "set label to one of 'a', 'b'"),
        ("class,target\n1,0\n2,1\n", "does not show which column is the label"),
        ("1,0\n2,1\n", "has no header"),
        ("y\n0\n1\n", "no column of features"),
        ("a,a,y\n1,2,0\n1,2,1\n", "more than one column called 'a'"),
        ("a,y\n1,sick\n2,SICK\n3,well\n", "'SICK', 'sick' look like spellings of one class"),
        ("a,y\n18-,0\n25-,1\n40,1\n", "line 2: column 'a' holds '18-'.*categorical"),
        ("a,y\n$5,0\n5,1\n¥500,1\n", "line 4: column 'a' holds '¥500'.*mixes units"),
        ("a,y\n1,0\n<5,1\n3,1\n", "line 3: column 'a' holds '<5'.*categorical"),
        ("a,y\n" + "".join(f"{i} kg,{i % 2}\n" for i in range(12)), "'0 kg', a number with text"),
        ("a,y\n" + "".join(f"w{i // 2},{i % 2}\n" for i in range(202)), "101 different values"),
    ],
)
def test_tables_that_cannot_be_trained_on(save, content, message):
    with pytest.raises(InputError, match=message):
        load_data(save(content))
