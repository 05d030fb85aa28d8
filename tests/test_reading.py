import re

import numpy as np
import pytest
from reference import KAON

import dubio
from dubio.io.measurements import read_measurements

CLEAN = "label,value,error\nMüller,-1.5,0.25\nB,3,1e-1\n"


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "data.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("error", "error,Remarks").replace("0.25", "0.25\xa0,preliminary"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ").upper().replace("MÜLLER", "Müller"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("\n", ",,\n,,,,\n"),
        CLEAN.replace("-1.5", "−1.5").rstrip(),
        'My results, 2026\n\n# a value, with a " in it\n' + CLEAN + "# C,9,9\n",
        'error,note,value,label\n0.25,"two\nlines, here",-1.5,"Müller"\n"0.1",,+3.0,B\n',
    ],
)
def test_files_as_people_save_them(saved, content):
    data = read_measurements(saved(content))
    assert (data.labels, list(data.upper.values), list(data.upper.errors)) == (
        ["Müller", "B"],
        [-1.5, 3],
        [0.25, 0.1],
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", 'no header with a "value" column'),
        ("label,value,error\n", "no rows"),
        (CLEAN + "C,nan,1\n", "line 4: \"value\" is 'nan'"),
        (CLEAN + "C,1e999,1\n", "line 4: \"value\" is '1e999'"),
        (CLEAN + "C,1\n", 'line 4: "error" is empty'),
        (CLEAN + "C,1,0\n", 'line 4: "error" is 0'),
        (CLEAN + "C,1,-0.3\n", 'line 4: "error" is -0.3'),
        (CLEAN + "C,1,5,0,2\n", "line 4: '0' is in a column with no name"),
        (CLEAN + "#3,1,2\n", "line 4: a comment, or a label"),
        (CLEAN + '"C,1,2\n', "line 4: unexpected end of data"),
        (CLEAN + '"C,1,2\nD,1,2\n', "line 4: a quoted cell runs over"),
        (CLEAN + "C,429228004229873.1,0.2\n", "subtract a common offset"),
        ("A;1;2\n" + CLEAN, "line 1: numbers above the header"),
        ("label,value,error,note\nCDF, 2022,80433.5,9.4\n", 'line 2: "note" is the bare number'),
        ('value,error,note\n1,1,"3 inch\n2,1,x\n3,1,5"\n', "line 2: a quoted cell runs over"),
        ("A,1,2\n" + CLEAN, "line 1: numbers above the header"),
        ("value,error,epsilon\n1,1,-0.5\n", 'line 2: "epsilon" is -0.5'),
        ("value,error,theory\n1,1,1\n", "unknown column 'theory'"),
        ("value,error,error\n1,1,1\n", 'two columns are named "error"'),
        ("value,error,syst\n1,1,1\n", 'give "value" with "error", or'),
        ("value,stat,syst\n1,0,0\n", 'line 2: "stat" is 0'),
        ("value,stat,syst\n1,1,-1\n", 'line 2: "syst" is -1'),
        ("value,error_plus\n1,1\n", '"error_plus" with "error_minus"'),
        ("value,error,error_plus,error_minus\n1,1,1,1\n", 'give either "error", or'),
        ("value,error_plus,error_minus\n1,-1,2\n", 'line 2: "error_plus" is -1'),
        ("value,error_plus,error_minus\n1,1,0\n", "0 on one side"),
        ("label,value,error,group\nCDF, 2022,80433.5,9.4\n", '"group" is the bare number'),
        ("value,error,group\n1,1,beam\n2,1,Beam\n", "line 3: group 'Beam' is nearly 'beam'"),
        ("value;error\n80.360;9,5\n", "one decimal mark"),
        ("value;error\n80.360;9\n", "decimals or thousands"),
        ("value\terror\n80,360\t9\n", "decimals or thousands"),
        ('value,error\n"80,360",9\n', "\"value\" is '80,360'"),
        pytest.param("value,error\n" + "1,1\n" * 2001, "the limit is 2000", id="rows"),
        pytest.param(" " * 2**22, "larger than the limit", id="bytes"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(saved, content, message):
    with pytest.raises(dubio.InputError, match=r"data\.csv.*" + re.escape(message)):
        dubio.read(saved(content))


def test_epsilon_is_the_callers_else_the_files_else_one_half(saved):
    own = "value,error,epsilon\n1,1,0.1\n2,1,0.3\n"
    assert dubio.read(saved(own), epsilon=0).eoe.epsilon == [0]
    assert dubio.read(saved(own)).eoe.epsilon == pytest.approx([0.1, 0.3])
    assert dubio.read(saved(CLEAN)).eoe.epsilon == [0.5]


def test_syst_is_doubted_unless_the_total_is_asked_for(saved):
    path = saved("value,stat,syst\n1,3,4\n2,2,0\n")
    split, total = read_measurements(path), read_measurements(path, doubt="total")
    assert (split.doubt, split.epsilon, split.lower) == ("syst", 0.5, None)
    assert (list(split.upper.stat), list(split.upper.errors)) == ([3, 2], [4, 0])
    assert (total.doubt, list(total.upper.errors)) == ("total", [5, 2])
    with pytest.raises(dubio.InputError, match=r'data\.csv: there is no "syst" to doubt'):
        dubio.read(saved(CLEAN), doubt="syst")


def test_asymmetric_errors_and_groups(saved):
    rows = "1,3,+4,−0,bottle\n2,0,2,-1,beam\n3,0,1,2,bottle\n4,0,1,1,\n"
    data = read_measurements(saved("value,stat,Syst Plus,syst_minus,group\n" + rows), doubt="total")
    assert (list(data.upper.errors), list(data.lower.errors)) == ([5, 2, 1, 1], [3, 1, 2, 1])
    assert data.groups == {"bottle": [0, 2], "beam": [1]}
    assert read_measurements(saved("value,error,group\n1,1,7\n")).groups == {"7": [0]}


def test_the_shipped_data_give_their_check_values():
    kaon, g = dubio.read("example:kaon-mass"), dubio.read("example:newton-g")
    assert np.array_equal((kaon.values, kaon.errors), KAON)
    plain = dubio.weighted_mean(g.values, g.errors)
    assert (plain.mean, plain.chi_squared) == pytest.approx((6.6742898, 197.8399), rel=3e-7)
    ratio = dubio.read("example:epsilon-prime")
    found = dubio.posterior(
        dubio.independent(ratio.values, ratio.errors, dubio.ErrorOnError(1.3, 0.6))
    )
    # Regression values: they match D'Agostini's as remembered, and were not checked in his paper.
    assert (found.mean, found.std, found.median) == pytest.approx((22.68, 3.55, 22.95), abs=0.005)
