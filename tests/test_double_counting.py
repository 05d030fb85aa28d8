import re

import pytest

import dubio
from dubio.io.grouped import read_grouped
from dubio.io.kinds import is_shared
from dubio.io.measurements import read_measurements

LEP = "ALEPH,80440,51\nDELPHI,80336,67\nL3,80270,55\nOPAL,80415,52\n"
HADRONS = "D0,80375,23\nCDF,80433.5,9.4\nLHCb,80354,32\n"
ATLAS = "ATLAS e,80350,28\nCMS,80360,10\nATLAS μ,80382,24\n"


@pytest.fixture
def saved(tmp_path):
    def save(rows, header="label,value,error\n", name="data.csv"):
        (tmp_path / name).write_text(header + rows, "utf-8")
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "label",
    ["World average", "Combined", "AVERAGE:", "Total", "PDG average", "PDG (2024)", "Our fit"],
)
def test_a_summary_is_refused_until_it_is_left_out_or_declared(saved, label):
    message = f"line 5: {label!r} looks like a summary of the other rows, so its data would count"
    with pytest.raises(dubio.InputError, match=re.escape(message)):
        dubio.read(saved(f"{HADRONS}{label},80369,13"))
    assert dubio.read(saved(f"{HADRONS}# {label},80369,13")).size == 3
    assert dubio.read(saved(f"{HADRONS}{label} (independent),80369,13")).size == 4


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (HADRONS + "Total,241162.5,", "'Total' looks like a summary"),
        (HADRONS + LEP + "LEP combined,80376,33", "rows 'ALEPH', 'DELPHI', 'L3'"),
        ("LEP avg.,80376,33\n" + LEP + HADRONS, "line 2: 'LEP avg.' looks like a summary"),
        (ATLAS + "ATLAS combined,80370,19", "rows 'ATLAS e', 'ATLAS μ', so"),
        ("A,10,1\nB,14,1\nWeighted mean (S=2.8),12,2", "summary of the other rows"),
        ("Fit A,10,1\nFit B,14,1\nTotal,12,2", "'Total' looks like a summary"),
        ("Fit 1,10,1\nFit 2,14,1\nTotal,12,2", "'Total' looks like a summary"),
        ("ATLAS combined,10,1\nCMS combined,14,1\nMean,12,2", "'Mean' looks like a summary"),
        ("A,10,1\nB,14,1\nCombined (BLUE),12,0.9", "summary of the other rows"),
        ("A,10,1\nB,11,1\nLHC combination,10.5,0.9", "rows 'A', 'B', so"),
        ("A,10,1\nC,3,1\nB,11,1\nTotal (A+B),10.2,0.9", "rows 'A', 'B', so"),
    ],
)
def test_a_row_that_holds_the_data_of_others_is_refused(saved, rows, message):
    with pytest.raises(dubio.InputError, match=re.escape(message)):
        dubio.read(saved(rows))


@pytest.mark.parametrize(
    "rows",
    [
        HADRONS + "ATLAS combined,80370,19\nLEP combined,80376,33",
        LEP + "Tevatron combination,80387,16",
        ATLAS + "ATLAS combined,80370,40",  # an earlier one, as it is less precise
        "World average,80369,13\nThis work,80360,10",
        "Combined 2011,1,1\nCombined 2012,2,1\nCombined 2016,1,2",
        "Fit 1,10,1\nFit 2,10,1\nSmith 2020,11,1",
        "Comb,10,1\nCavity,11,1",
        "Meaney,1,1\nTotal absorption,2,1\nSumner,1,2\nSumner,1.5,2",
    ],
)
def test_a_combination_of_other_data_is_a_measurement(saved, rows):
    assert dubio.read(saved(rows)).size == len(rows.splitlines())


@pytest.mark.parametrize(
    ("expected", "labels"),
    [
        (True, "lumi; sys,Lumi2015; sysCorr; sys,corr1; fully correlated syst. error"),
        (
            False,
            "sys (excl. lumi); syst w/o lumi; sys,indep. of lumi; sys,UnCorr; lumi_uncorr; JES",
        ),
        (None, "sys,50% correlated; sys,QED corr; sys,corr,parton shower; sys incl. lumi"),
    ],
)
def test_only_a_plain_label_makes_an_error_shared(expected, labels):
    assert {is_shared(x) for x in labels.split("; ")} == {expected}


def test_an_error_that_may_be_shared_must_be_described(saved):
    row = "{value: 1, errors: [{symerror: 1, label: stat}, {symerror: 2, label: QED corr}]}"
    table = f"""
independent_variables: [{{header: {{}}, values: [{{value: ee}}, {{value: mm}}]}}]
dependent_variables: [{{header: {{}}, values: [{row}, {row}]}}]"""
    with pytest.raises(dubio.InputError, match='may share the error "QED corr"'):
        dubio.read(saved(table, "", "table.yaml"))
    entry = '[[error]]\nlabel = "QED corr"\ncorrelation = 0.5'
    model = dubio.read(saved(entry, 'hepdata = "table.yaml"\n', "a.toml"))
    assert model.covariance.ravel() == pytest.approx([5, 2, 2, 5])


def test_each_of_many_averages_is_judged_alone(saved):
    rows, header = "a,A,1,1\nb,A,1,1\nb,B,2,1\nc,Combined,1,1\n", "group,label,value,error\n"
    assert len(read_grouped(saved(rows, header)).values) == 4
    with pytest.raises(dubio.InputError, match="line 6: 'Mean' looks like a summary"):
        read_grouped(saved(rows + "b,Mean,1.5,0.7", header))


def test_the_rows_of_a_hepdata_table_can_be_chosen(saved):
    values = ", ".join(f"{{value: {x}, errors: [{{symerror: 1}}]}}" for x in (1, 3, 2))
    table = f"""
independent_variables: [{{header: {{}}, values: [{{value: ee}}, {{value: mm}}, {{value: Comb.}}]}}]
dependent_variables: [{{header: {{}}, values: [{values}]}}]"""
    with pytest.raises(dubio.InputError, match=r"row 3: 'Comb.' looks like a summary.*rows = "):
        dubio.read(saved(table, "", "table.yaml"))

    def chosen(rows):
        return read_measurements(saved(f"rows = {rows}", 'hepdata = "table.yaml"\n', "a.toml"))

    assert (chosen([1, 2]).labels, chosen([1, 2, 3]).upper.size) == (["ee", "mm"], 3)
    with pytest.raises(dubio.InputError, match='"rows" has 4'):
        chosen([1, 4])
