import io
import os
import re
import sys
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dubio
from dubio.io.files import File
from dubio.io.formats import read_contents
from dubio.io.grouped import read_grouped
from dubio.io.measurements import read_at_epsilons, read_measurements
from dubio.study.config import load_study

SPLIT = [
    ("UCN 21", 877.75, {"stat": (0.28, 0.28), "syst": (0.22, 0.16)}),
    ("B", -880.0, {"stat": (1.1, 1.1), "syst": (0.5, 0.5)}),
]
WHOLE = [("A", 200.0, {"error": (5.0, 5.0)}), ("B", 12.5, {"error": (0.25, 0.25)})]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="data.txt"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


def stated(source):
    return [(row.label, row.value, row.errors) for row in read_contents(source).rows]


@pytest.mark.parametrize(
    "content",
    [
        "name,value\nUCN 21,877.75(28)(+22-16)\nB,−880.0(1.1)(5)",
        "Lab;Result\nUCN 21;877,75 ± 0,28 +0,22 -0,16\nB;-880 ± 0,5 (syst) ± 1,1 (stat)",
        "label,value,error\nUCN 21,877.75,±0.28 +0.22/-0.16\nB,-880,+-1.1 +-0.5",
        "Experiment,τ [s],Stat. err.,Syst. err.\nUCN 21,877.75,±0.28,+0.22 −0.16\nB,-880,1.1,0.5",
        "id,y,errStat,sys+,sys-\nUCN 21,877.75,0.28,+0.22,-0.16\nB,-880,1.1,0.5,0.5",
        "label,value,Type A,u_B up,u_B down\nUCN 21,877.75,.28,.22,.16\nB,-880,1.1,.5,.5",
        "label,value,stat,syst_a,syst (JES),lumi error\nUCN 21,877.75,.28,+.22-.16,0,–\n"
        "B,-880,1.1,0,.3,.4",
        "label,value,error (stat),error (syst),total\nUCN 21,877.75,.28,+.22-.16,+.36-.32\n"
        "B,-880,1.1,.5,1.2",
        "label   value   stat error   syst error\nUCN 21  877.75  0.28  +0.22 -0.16\n"
        "B  -880  1.1  0.5",
        'label value stat syst\n"UCN 21" 877.75 ± 0.28 +0.22 -0.16\nB -880 1.1 0.5 # late',
        'label value\n"UCN 21" 877.75 ± 0.28 (stat) +0.22 -0.16 (syst)\nB -880.0(11)(5)',
        "| label | value |\n|:--|--:|\n| UCN 21 | 877.75(28)(+22-16) |\n| B | -880.0(11)(5) |",
        "UCN 21,877.75(28)(+22-16)\nB,-880.0(11)(5)",
    ],
)
def test_stat_and_syst_however_they_are_written(saved, content):
    assert stated(saved(content)) == SPLIT


@pytest.mark.parametrize(
    "content",
    [
        "label,value,error\nA,200,2.5%\nB,12.5,2 %",
        "label,value,error (%)\nA,200,2.5\nB,12.5,2%",
        "label,value,rel_unc_pct\nA,200,2.5\nB,12.5,2",
        "label,value,relative uncertainty [ppm]\nA,200,25000\nB,12.5,20000",
        "label,value,error\nA,200 ± 2.5%,\nB,12.5,0.25",
        'label,value,error\nA,200,5\nB,"12,5","0,25"',
        "label,mass (MeV),mass_err\nA,200,5 MeV\nB,12.5,0.25",
        "label,mass_GeV,error_GeV\nA,200,5\nB,12.5,0.25",
        "label,value,unit\nA,200 ± 5 kg,kg\nB,12.50(25),kg",
        "Laboratory,x,u(x)\nA,200,5\nB,12.5,0.25",
        "Laboratory,x / mg,U (k=2)\nA,200,10\nB,12.5,0.5",
        "Laboratory,Mean,Expanded uncertainty,k\nA,200,10,2\nB,12.5,0.75,3",
        "detector,value,1σ,year,method\nA,200,5,1999,beam\nB,12.5,0.25,2004,trap",
        "label,value,+/-,note energy\nA,200,5,7.5\nB,12.5,0.25,13",
        "#,label,value,sigma\n1,A,200,5\n2,B,12.5,0.25",
        ",label,value,sd\n0,A,200,5\n1,B,12.5,0.25",
        ",value,StdErr\nA,200,5\nB,12.5,0.25",
        "# Two results\n# label value error\nA 2.000e+02 5.0e+00\nB 12.5 0.25",
        "Results\nValue and error of the mass\n\nlabel value error\n-----\nA 200 5\nB\t12.5\t0.25",
        "label   value error\n    A   200.0 5.00\n    B    12.5 0.25",
        "label value error note\nA 200 5\nB  12.5  0.25  a late result",
        "label\t\tvalue\terror\nA\t200\t5\nB\t\t\t12.5\t0.25",
        'label,value,error\n"# checked, twice",,\nA,200,5 # new\nB,12.5,0.25',
        "```csv\nsep=;\nlabel;value;error\nA;200;5\nB;12,5;0,25\n```",
        "A 200 ± 5\nB 12.50(25)",
        "label,\tvalue,\terror\nA,\t200,\t5\nB,\t12.5,\t0.25",
        "label;mass, MeV;error, MeV\nA;200;5\nB;12,5;0,25",
        "label,Mass ± error [eV]\nA,200 ± 5\nB,12.50(25)",
        "label value ± error\nA 200 ± 5\nB 12.5±0.25",
        "label,value,error,measured on\nA,２００,5,2021-03-04\nB,12.5,0.25,04.03.2022",
    ],
)
def test_whole_errors_however_they_are_written(saved, content):
    assert stated(saved(content)) == WHOLE


@pytest.mark.parametrize(
    "content",
    [
        "name,σ (pb),δσ (pb)\nA,200,5\nB,12.5,0.25",
        "name,mass (u),error (u)\nA,200,5\nB,12.5,0.25",
        "name m dm\nA 200 5\nB 12.5 0.25",
        "name,H0,e_H0\nA,200,5\nB,12.5,0.25",
        "Lab,x_i,u(x_i)\nA,200,5\nB,12.5,0.25",
        "Lab,value,relative error (‰)\nA,200,25\nB,12.5,20",
        "Lab\tValue, mg/kg\tError, mg/kg\nA\t200\t5\nB\t12,5\t0,25",
        "\tlabel,value,error\t\n\tA,200,5\n\tB,12.5,0.25",
        "|label|value|error|\n|-|-|-|\n|A|200|5|\n|B|12.5|0.25|",
        "label;value;error\nA;2,000E+02;5,000E+00\nB;1,250E+01;2,500E-01",
        "Branching fraction (%)\nlabel,value,error\nA,200,5\nB,12.5,0.25",
        "Mass, GeV\nerror_plus,error_minus,value,label\n5,5,200,A\n.25,.25,12.5,B",
        ",GeV,GeV\nlabel,value,error\nA,200,5\nB,12.5,0.25",
    ],
)
def test_symbols_titles_and_layouts_that_leave_no_doubt(saved, content):
    assert stated(saved(content)) == WHOLE


def test_a_hash_in_the_last_columns_text_is_no_comment(saved):
    data = read_measurements(saved("value,error,group\n1,1,Lab # 1\n2,1,Lab # 2"))
    assert data.groups == {"Lab # 1": [0], "Lab # 2": [1]}


def test_an_unsplit_error_beside_another_source_is_no_total(saved):
    ((*_, errors),) = stated(saved("value\n1.0 ± 0.2 (stat+syst) ± 0.2 (lumi)"))
    assert errors["syst"] == pytest.approx((0.08**0.5,) * 2)


@pytest.mark.parametrize("content", [b"M\x81ller", b"\x93c\x81A", b"\xef\xbb\xbf", b""])
def test_any_bytes_are_decoded_in_silence(content, caplog):
    assert "\ufffd" not in File("data", "", Path(), content).text
    assert not caplog.records


def test_rows_may_differ_in_their_kinds_of_error(saved):
    rows = stated(saved("value,error,stat,syst\n1,2,,\n3,,4,0\n"))
    assert [x[2] for x in rows] == [{"error": (2, 2)}, {"stat": (4, 4), "syst": (0, 0)}]


def test_a_label_may_be_several_words_or_a_number(saved):
    assert stated(saved("measurement,value\n2010,8(2)\n"))[0][:2] == ("2010", 8)
    assert stated(saved("label value error\nCDF Run II 8 2\n"))[0][:2] == ("CDF Run II", 8)


def test_what_is_merged_or_unused_is_reported(saved):
    data = read_measurements(saved("label,m [eV],stat,syst1,syst2,method\nA,1,1,3,4,beam\n"))
    assert (data.unit, list(data.upper.errors)) == ("eV", [5])
    assert '"syst1", "syst2" are added in quadrature' in data.caveats[0]
    assert 'not used: "method"' in data.caveats[1]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("ε", "0.5 0.25 0"),
        ("Error on error (%)", "50 25 0"),
        ("syst_eps", "50% 0.25 0"),
        ("DoF", "2 8 inf"),
        ("ν_eff", "2 8 ∞"),
        ("repetitions", "3 9 Inf"),
    ],
)
def test_each_row_has_its_own_epsilon(saved, name, cells):
    rows = "".join(f"1,1,1,{cell}\n" for cell in cells.split())
    assert read_measurements(saved(f"value,stat,syst,{name}\n{rows}")).epsilon == [0.5, 0.25, 0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("label,value\nA,1.2(3)\nB,123", 'line 3: "value" is 123; it needs an error'),
        ("value\n1.2 ± 0.3e-5", "line 2: \"value\" is '1.2 ± 0.3e-5'; the power of ten"),
        ("value,error\n1.2(3),0.4", "errors in other columns too"),
        ("value,error\n1.2,(3)", "\"error\" is '(3)'; give an error"),
        ("value,error\n1.2,0.3 ± 0.1", "give an error"),
        ("value,stat,syst\n1,1,", '"syst" is empty; give the error, or 0'),
        ("value,stat,syst\n1,1 ± 2 (syst),1", "give an error"),
        ("value,stat,syst,total\n1,0.31,0.41,0.58", '"total" is 0.58, but the other errors add'),
        ("value,stat,syst,syst a,syst b\n1,1,5,3,4", "would count twice"),
        ("value,stat,syst total,syst a\n1,1,5,3", "would count twice"),
        ("value,stat,syst correlated\n1,1,1", "seems shared between rows"),
        ("value,stat,syst,syst_rho\n1,1,1,0.5", "unknown column 'syst_rho'"),
        ("value,stat,syst,lumi\n1,1,1,2%", "unknown column 'lumi'"),
        ("value,error²\n1,4", "unknown column 'error²'"),
        ("value,error,other error\n1,4,n/a", "unknown column 'other error'"),
        ("value,error,bias\n1,4,about 0.3\n2,4,<0.1", "unknown column 'bias'"),
        ("value,lower,upper\n5,4,6", "unknown column 'lower'"),
        ("value,x_err\n5,4", "unknown column 'x_err'"),
        ("x,y,error\n5,4,1", 'give that name to "x" or "y"'),
        ("value,sd,se\n5,4,1", 'two columns are named "sd" and "se"'),
        ("value,error,use\n5,4,no", "seems to select rows"),
        ("value (GeV),error (MeV)\n80.4,9", "seems to be in 'MeV'"),
        ("value (MeV),error (meV)\n80.4,9", "seems to be in 'meV'"),
        ("value_GeV,stat_GeV,syst_MeV\n80.4,0.01,9", "unknown column 'syst_MeV'"),
        (
            "value\n80.4(1) GeV\n80400(9) MeV",
            "line 3: \"value\" is '80400(9) MeV'; the first value",
        ),
        ("value,error,unit\n80.4,1,GeV\n80400,9,MeV", "line 3: \"unit\" is 'MeV'"),
        ("value,error\n80.4 GeV,9 MeV", "\"error\" is '9 MeV'"),
        ("value,error\nGeV,GeV\n80.4,1", "a unit goes in the header"),
        ("name,m,stat,sys1,sys2\n,-,-,-,-\nA,1,1,1,1", "line 2: the row has no number"),
        ("m\terror\n80,360.2\t9", "one decimal mark"),
        ("value,error,bias\n1,4,0.3*", "unknown column 'bias'"),
        ("value,stat,syst,exp\n1,1,1,0.3", "unknown column 'exp'"),
        ("value,total\n1,20", "unknown column 'total'"),
        ("label,value (k=2)\nA,1 ± 2", "read as 1σ"),
        ("label,value ± syst ± stat\nA,1 ± 2 ± 3", "stat before syst"),
        ("A -1,25(3)", "no header"),
        ("6.674 30(15)", "no header"),
        ("label,stat,syst,theory\nA,1,2,3", 'no "value" column'),
        *[
            (f"value,stat,{name}\n1,2,3", f"unknown column '{name}'")
            for name in ("syst x1000", "syst 95% CL", "syst 2 sigma", "syst_ppm", "syst_ms")
        ],
        ("value,error (95%)\n5,1", "seems not to be at 1σ"),
        ("value,error (2σ)\n5,1", "seems not to be at 1σ"),
        ("value (95% CL),error (95% CL)\n5,1", "seems not to be at 1σ"),
        ("value (k=2),error\n5,1", "seems not to be at 1σ"),
        ("value\n5.0 ± 0.1 k=2", "give a finite number"),
        ("value\n10.000012 ± 2 ppm", '"ppm" may be its unit'),
        ("value\n1.0 ± 0.1 (total) ± 0.2 (lumi)", '"total" is 0.1, but'),
        ("value,error,stat,syst\n1.0,0.1,0.2,0", '"error" is 0.1, but'),
        ("angle (°),error (″)\n5,1", "seems to be in '″'"),
        ("value,error ‰\n5,1", "seems to be in '‰'"),
        ("value_K,stat,syst_mK\n5,1,2", "unknown column 'syst_mK'"),
        ("x,u(x)/x\n5,0.1", "a fraction or a percentage"),
        ("σ (pb),precision (pb)\n5,1", 'give that name to "σ (pb)" or'),
        ("quantity,value,error\nm,5,1\nt,7,1", "run dubio averages for several"),
        ("mean,sd,repetitions\n5,1,9", "may be the scatter"),
        ("Errors are 2 sigma\nvalue,error\n5,1", "may describe the errors"),
        ("Uncertainties at 95% confidence\nvalue,error\n5,1", "may describe the errors"),
        (",MeV,keV\nlabel,value,error\nA,5,1", '"keV" above the header'),
        (",,%\nlabel,value,error\nA,5,1", '"%" above the header'),
        ("value,2 sigma\n5,1", "unknown column '2 sigma'"),
        ("value,U\n5,1", "a standard or an expanded uncertainty"),
        ("value,u,k\n5,1,2", "a standard or an expanded uncertainty"),
        ("value,relative error\n5,0.1", "a fraction or a percentage"),
        ("value (%),error (%)\n5,1", "may or may not be relative"),
        ("value,error\n5%,1%", "percentages too"),
        ("Errors in percent\nvalue,error\n5,1", "may describe the errors"),
        ("value,error,dof\n5,1,0", '"dof" is 0; give a number above 0'),
        ("value,error,dof,epsilon\n5,1,2,0.5", "two columns"),
        ("label,value,error,year\nCDF, 2022,80433.5,9.4", '"year" is the bare number 9.4'),
        ("label value error\nA 1.2 0.3 0.4", "line 2: it is unclear how"),
        ("label value error\nGall 1988 493.6 0.1", "line 2: it is unclear how"),
        ("label  value  error\nGall 1988  493.6", "line 2: it is unclear how"),
        ("label value error\nA < 1.2 0.3", "line 2: it is unclear how"),
        ("label value stat syst\nA 1.2 +0.3 -0.4", '"syst" is -0.4'),
        ("A 1.2 0.3\nB 1.4 0.2", "no header"),
        ("1,234(56)\n1,250(40)", "no header"),
        ("value\n1,234(56)", "decimals or thousands"),
        ("A 1.2(3)\nlabel value\nB 1.4(2)", "line 1: numbers above the header"),
        pytest.param("value,error" + ",a" * 500 + "\n1,1", "over 500 columns", id="columns"),
        pytest.param("value\n" + "1" * 60_000, "over 50000 characters", id="line"),
    ],
)
def test_what_is_unclear_is_refused_with_its_place(saved, content, message):
    with pytest.raises(dubio.InputError, match=r"data\.txt.*" + re.escape(message)):
        read_contents(saved(content))


def test_a_groups_accents_may_be_stored_either_way(saved):
    path = saved("value,group\n1(1),Orl\xe9ans\n2(1),Orle\u0301ans\n")
    assert read_measurements(path).groups == {"Orl\xe9ans": [0, 1]}


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(
    rows=st.lists(
        st.tuples(
            st.sampled_from(["A", "Run 2", "CDF II", "Gall 1988", "7", "a, b", "K+ (old)", "e"]),
            st.integers(-(10**6), 10**6),
            *[st.integers(1, 10**4)] * 2,
        ),
        min_size=1,
        max_size=3,
    ),
    decimals=st.integers(0, 4),
    gap=st.sampled_from([",", ", ", ";", "\t", " | ", " ", "   "]),
    mark=st.sampled_from(".,"),
    form=st.sampled_from(
        [
            ("value@stat@syst", "{0}@{1}@{2}"),
            ("value@stat@syst", "{0}@± {1}@+{2} -{2}"),
            ("mass", "{0} ± {1} ± {2}"),
            ("value", "{0}({1})({2})"),
            ("value@error", "{0}@±{1} ±{2}"),
        ]
    ),
)
def test_a_typed_table_is_read_rightly_or_refused(rows, decimals, gap, mark, form):
    numbers = [[f"{Decimal(x).scaleb(-decimals):f}" for x in row[1:]] for row in rows]
    lines = [
        f"{row[0]}@{form[1].format(*texts).replace('.', mark)}"
        for row, texts in zip(rows, numbers, strict=True)
    ]
    text = "\n".join([f"label@{form[0]}", *lines]).replace("@", gap)
    try:
        found = stated(File("typed", "", Path(), text.encode()))
    except dubio.InputError:
        assert gap not in ("\t", " | ", "   ") or (mark, decimals) == (",", 3)
        return
    assert found == [
        (row[0], float(value), {"stat": (float(stat),) * 2, "syst": (float(syst),) * 2})
        for row, (value, stat, syst) in zip(rows, numbers, strict=True)
    ]


@pytest.mark.parametrize("writer", ["to_csv", "to_string", "to_excel"])
def test_what_pandas_writes(tmp_path, writer):
    frame = pd.DataFrame({"label": ["A", "B"], "value": [200, 12.5], "error": [5, 0.25]})
    path = tmp_path / ("data.xlsx" if writer == "to_excel" else "data")
    getattr(frame, writer)(path, index=writer != "to_string")
    assert stated(path) == WHOLE


def workbook(*sheets, edit=None):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    if edit:
        edit(sheet)
    book.save(stream := io.BytesIO())
    return stream.getvalue()


SHEET = [["Masses"], [], [None, "Label", "Value", "Error"], [None, "A", 200, 5]]


def test_a_workbook_gives_what_its_cells_show(saved):
    def edit(sheet):
        sheet["D4"].value, sheet["D4"].number_format = 0.025, "0.0%"

    content = workbook([["Read me"]], [*SHEET, [], [None, "B", 12.5, "0,25"]], edit=edit)
    assert stated(saved(content, "data.xlsx")) == WHOLE


def test_a_workbooks_commented_measurements_are_named(saved):
    path = saved(workbook([*SHEET, ["# a remark"], ["# 1", "B", 12.5, 0.25]]), "data.xlsx")
    assert stated(path) == WHOLE[:1]
    assert read_contents(path).caveats == ['These rows begin with "# ", and are not used: 6.']


def test_a_hidden_sheet_is_not_read(saved):
    content = workbook(SHEET, SHEET, edit=lambda sheet: setattr(sheet, "sheet_state", "hidden"))
    assert stated(saved(content, "data.xlsx")) == WHOLE[:1]


def repacked(old, new):
    with zipfile.ZipFile(io.BytesIO(workbook(SHEET))) as book:
        parts = {name: book.read(name).replace(old, new) for name in book.namelist()}
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return stream.getvalue()


ENTITY = b'<!DOCTYPE worksheet [<!ENTITY a "aaaa">]><worksheet'


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: workbook(SHEET, SHEET), "each hold a table"),
        (lambda: workbook([[1, 2]]), "no sheet has a header"),
        (lambda: workbook([*SHEET, [None, "B", 1, "=D4"]]), "D5 has no saved result"),
        (lambda: workbook([*SHEET, [None, "=B4", "=C4", "=D4"]]), "B5 has no saved result"),
        (lambda: workbook([*SHEET, [None, "B", True, 1]]), "row 5: \"Value\" is 'True'"),
        (lambda: workbook([*SHEET, [None, "B", 1, 1, 1]]), "row 5: '1' is in a column with no"),
        (lambda: workbook(SHEET)[:-100], "not a readable xlsx"),
        (lambda: repacked(b"<sheetData>", b" " * 2**23 + b"<sheetData>"), "unpacked, it is larger"),
        (lambda: repacked(b'<row r="4"', b'<row r="999999999999"'), "span over"),
        (lambda: repacked(b"<worksheet", ENTITY), "not a readable xlsx"),
        (lambda: b"\xd0\xcf\x11\xe0", "save it as xlsx or CSV"),
    ],
)
def test_a_bad_workbook_is_refused(saved, content, message):
    with pytest.raises(dubio.InputError, match=r"data\.xlsx.*" + re.escape(message)):
        read_contents(saved(content(), "data.xlsx"))


@pytest.mark.parametrize(
    "content",
    [
        "label\tvalue\terror\r\nA\t200\t5\r\n".encode("utf-16"),
        b'[[measurement]]\nlabel = "A"\nvalue = 200\nerror = 5',
        b'{"independent_variables": [{"header": {}, "values": [{"value": "A"}]}], "dependent_variab'
        b'les": [{"header": {}, "values": [{"value": 2e2, "errors": [{"symerror": 5}]}]}]}',
        workbook(SHEET),
    ],
    ids=["tsv", "toml", "json", "xlsx"],
)
def test_standard_input_takes_any_format_and_is_kept(monkeypatch, content):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert stated("-") == stated("-") == WHOLE[:1]


def test_a_study_takes_its_data_from_standard_input(monkeypatch, saved):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"1.0(2)\n1.0(3)\n")))
    assert load_study(str(saved('data = "-"', "study.toml"))).errors == [0.2, 0.3]


def test_a_pipe_is_read_once_for_all_epsilons():
    reader, writer = os.pipe()
    os.write(writer, b"value error\n1 2\n")
    os.close(writer)
    assert [x.epsilon for x in read_at_epsilons(f"/dev/fd/{reader}", [None, 0.1])] == [0.5, 0.1]
    os.close(reader)


def test_a_long_table_has_a_unit_for_each_group(saved):
    rows = read_grouped(saved("quantity,value,dof\nm,1.0(3)(4) eV,2\nτ,2 +1 -3 s,8\nm,3(1) eV,2\n"))
    assert (rows.groups, rows.separates_syst) == ({"m": [0, 2], "τ": [1]}, True)
    assert (rows.values.tolist(), rows.epsilon.tolist()) == ([1, 2, 3], [0.5, 0.25, 0.5])
    assert rows.error.tolist() == [[0, 1, 1], [0, 3, 1]]
    assert (rows.stat.tolist(), rows.syst.tolist()) == ([[0.3, 0, 0]] * 2, [[0.4, 0, 0]] * 2)


@pytest.mark.parametrize(
    ("content", "title"),
    [
        ('sep=,\n"Masses, 2026",,\nby me\nlabel,value,error\nA,1,1', "Masses, 2026"),
        ("# a comment\nKaon  masses\n\nlabel value error\nA 1 1", "Kaon masses"),
        (",MeV,MeV\nlabel,value,error\nA,1,1", ""),
        (workbook([["Masses"], ["label", "value", "error"], ["A", 1, 1]]), "Masses"),
    ],
    ids=["csv", "spaced", "units", "xlsx"],
)
def test_the_line_above_the_header_is_the_title(saved, content, title):
    assert read_measurements(saved(content)).title == title


def test_a_long_tables_units_reach_its_averages(saved):
    path = saved("quantity,value,u,unit\nm,1,1,kg\nt,2,1,s\nm,3,1,kg")
    assert read_grouped(path).facts["unit"].tolist() == ["kg", "s"]


def test_a_long_table_may_pass_the_limit_of_one_average(saved):
    values = np.random.default_rng(0).normal(size=5000)
    lines = [f"{i % 1000 / 10},{x},1\n" for i, x in enumerate(values)]
    rows = read_grouped(saved("group,value,error\n" + "".join(lines)))
    assert np.array_equal(rows.values, values)
    assert rows.groups["0.7"] == [7, 1007, 2007, 3007, 4007]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,1(1)\n,2(1)", 'line 3: no "group"'),
        ("a,1(1) eV\nb,1(1) s\na,2(1) keV", "line 4: \"value\" is '2(1) keV'"),
        ("a,1(1)\nA,2(1)", "line 3: group 'A' is nearly 'a'"),
        ("a,1(1)\na,2 +1 -0", 'line 3: "error" is 0 on one side'),
    ],
)
def test_a_bad_long_table_is_refused(saved, rows, message):
    with pytest.raises(dubio.InputError, match=re.escape(message)):
        read_grouped(saved("group,value\n" + rows))


def test_the_manuals_tables_are_read(saved):
    manual = (Path(__file__).parents[1] / "docs/tables.md").read_text("utf-8")
    tables = re.findall("```\n(.*?)```", manual, re.S)
    assert [stated(saved(x))[0][1] for x in tables] == [493.636, 877.75]
