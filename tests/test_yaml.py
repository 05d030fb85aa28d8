import re

import numpy as np
import pytest
import yaml

import dubio
from dubio.io.formats import read_contents
from dubio.io.measurements import read_measurements

GVM = """\
global: {name: Two, n_meas: 2, n_syst: 3, matrix_dir: matrices}
data:
  measurements:
  - {label: no, central: 1.0e1, stat_error: 3e-1}
  - {label: 010, central: 11, stat_error: 0.4, reference: a paper}
syst:
- name: scale
  shift: {value: [1, -2], correlation: rho.txt}
  error-on-error: &law {value: 0.3, type: dependent}
- name: own
  shift: {value: [0.5, 0.6], correlation: diagonal}
  error-on-error: {<<: *law, value: [0.1, 0.2], type: independent}
- name: lumi
  shift: {value: [0.1, 0.1], correlation: ones}
"""
HEPDATA = """\
independent_variables:
- header: {name: PT, units: GEV}
  values: [{low: 0, high: 1}, {low: 1, high: 2}, {low: 2, high: .inf}]
dependent_variables:
- header: {name: SIG, units: FB}
  values:
  - value: 4.97
    errors:
    - {label: stat, symerror: 2.7%}
    - {label: sys, symerror: 3e-1}
    - {label: 'sys,lumi', symerror: -0.4}
  - {value: '-'}
  - value: 1.0e1
    errors:
    - {label: 'sys,lumi', asymerror: {plus: 0.8, minus: '-0.6'}}
    - {label: stat, symerror: '0.5'}
"""
STAT = np.array([0.13419, 0.5])


@pytest.fixture
def saved(tmp_path):
    (tmp_path / "matrices").mkdir()

    def save(content, name="data.yaml"):
        (tmp_path / name).write_text(content, "utf-8")
        return tmp_path / name

    save("# two by two\n1 0.5\n0.5 1\n", "matrices/rho.txt")
    save("0.09 0.06\n0.06 0.16\n", "matrices/stat.txt")
    return save


def test_a_gvm_file_keeps_its_own_epsilon(saved):
    data = read_measurements(saved(GVM))
    assert (data.title, data.labels, list(data.upper.values)) == ("Two", ["no", "010"], [10, 11])
    assert data.epsilon == {"scale": 0.3, "own": [0.1, 0.2]}
    expected = np.diag([0.09 + 0.25, 0.16 + 0.36]) + np.array([[1, -1], [-1, 4]]) + 0.01
    assert data.upper.covariance == pytest.approx(expected)
    assert [x.per_measurement for x in data.upper.sources] == [False, True, False]


def test_a_gvm_file_may_have_a_statistical_covariance_and_no_sources(saved):
    text = GVM.partition("syst:\n")[0].replace("n_syst: 3, matrix", "n_syst: 0, corr")
    data = read_measurements(saved(text + "  stat_cov_path: stat.txt\nsyst:\n"))
    assert data.upper.covariance == pytest.approx(np.array([[0.09, 0.06], [0.06, 0.16]]))
    assert data.epsilon == 0


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("n_meas: 2", "n_meas: 3", '"n_meas" is 3, but the file lists 2'),
        ("central: 11", "central: eleven", "entry 2, \"central\" is 'eleven'; it should be a num"),
        ("central: 11", "central: nan", "it should be a finite number"),
        ("central: 11", "central: 11,5", "a decimal comma"),
        ("central: 11, ", "", 'entry 2, "central" is missing'),
        ("stat_error: 0.4, ", "", 'measurement 2 ("010"): give "stat_error"'),
        ("error-on-error: &", "error_on_error: &", 'unknown key "error_on_error"'),
        ("[1, -2]", "[1]", "has 1 shifts; give 2"),
        ("value: 0.3", "value: [0.3, 0.2]", "has 2 values of ε"),
        ("diagonal", "ones", 'needs "correlation: diagonal"'),
        ("name: own", "name: lumi", "has the name of systematic 2"),
        ("rho.txt", "none.txt", "none.txt', which is not a file"),
        ("rho.txt", "../data.yaml", "line 1: give 2 numbers"),
        ("central: 11", "central: 11, central: 12", "line 5: the key 'central' is repeated"),
        ("*law", "*other", "*other refers to nothing"),
        ("[1, -2]", "[1, -2", "line 8: not valid YAML"),
        ("global", "settings", "neither a HEPData table"),
    ],
)
def test_a_bad_gvm_file_is_refused(saved, old, new, message):
    with pytest.raises(dubio.InputError, match=r"data\.yaml.*" + re.escape(message)):
        dubio.read(saved(GVM.replace(old, new)))


def test_a_hepdata_table_has_independent_rows_and_says_so(saved):
    data = read_measurements(saved(HEPDATA.replace("lumi", "uncorr")))
    assert (data.labels, data.unit) == (["0 to 1", "2 to .inf"], "FB")
    assert list(data.upper.values) == [4.97, 10]
    assert data.upper.stat == pytest.approx(STAT)
    assert (list(data.upper.errors), list(data.lower.errors)) == ([0.5, 0.8], [0.5, 0.6])
    assert data.caveats[0].endswith("left out: 1 to 2.")
    assert data.caveats[1].endswith("independent between rows: sys; sys,uncorr.")


@pytest.mark.parametrize("name", ["lumi", "Correlated"])
def test_an_error_that_is_shared_by_its_label_does_not_average_away(saved, name):
    data = read_measurements(saved(HEPDATA.replace("lumi", name)))
    assert data.upper.covariance[0, 1] == pytest.approx(-0.4 * 0.8)
    assert data.caveats[1].endswith(f"fully correlated between rows: sys,{name}.")
    assert described(saved, 'label = "sys,lumi"\ncorrelation = "none"').upper.covariance[0, 1] == 0


@pytest.mark.parametrize(
    ("errors", "meant"),
    [
        ("{symerror: 2}", {"error": (2, 2)}),
        ("{symerror: 2, label: stat+sys}", {"error": (2, 2)}),
        ("{asymerror: {plus: -1, minus: 2}}", {"error": (2, 1)}),
        (
            "{symerror: 3, label: stat}, {symerror: 4, label: 'sys,MC stat'}, "
            "{symerror: 4, label: 'sys,total'}, {symerror: 5, label: total}",
            {"stat": (3, 3), "syst": (4, 4)},
        ),
        (
            "{symerror: 3, label: Stat.}, {asymerror: {plus: 3, minus: 1}, label: a}, "
            "{asymerror: {plus: '', minus: 4}, label: b}",
            {"stat": (3, 3), "syst": (5, 0)},
        ),
    ],
)
def test_the_kinds_and_sides_of_hepdata_errors(saved, errors, meant):
    text = f"dependent_variables: [{{header: {{}}, values: [{{value: 9, errors: [{errors}]}}]}}]"
    assert read_contents(saved(text)).rows[0].errors == meant


def described(saved, lines):
    saved(HEPDATA)
    return read_measurements(saved(f'hepdata = "data.yaml"\n[[error]]\n{lines}', "data.toml"))


def matrix(saved, elements, keys=None):
    keys = keys or [{"low": 0.0, "high": 1}, {"low": 1, "high": 2}, {"low": 2, "high": np.inf}]
    table = {
        "independent_variables": [
            {"header": {}, "values": [keys[x[axis]] for x in elements]} for axis in (0, 1)
        ],
        "dependent_variables": [
            {"header": {"units": "ab^2"}, "values": [{"value": x} for x in elements.values()]}
        ],
    }
    saved(yaml.safe_dump(table), "matrix.yaml")


def test_a_correlated_error_keeps_its_signs_and_sides(saved):
    data = described(saved, 'label = "sys,lumi"\ncorrelation = "full"\nepsilon = 0.2')
    assert data.epsilon == {"syst": 0.5, "sys,lumi": 0.2}
    for model, shifts in ((data.upper, [-0.4, 0.8]), (data.lower, [-0.4, 0.6])):
        expected = np.diag(STAT**2 + [0.09, 0]) + np.outer(shifts, shifts)
        assert model.covariance == pytest.approx(expected)


COVARIANCE = {(2, 2): 8e5, (0, 2): 1e5, (0, 1): 5.0, (1, 1): 7.0, (0, 0): 2.7e5}
TOTAL = 'label = "total"\ncovariance_table = "matrix.yaml"\n'


@pytest.mark.parametrize("keys", [None, [{"value": i} for i in (1, 2, 3)]])
def test_a_covariance_is_matched_by_bins_or_numbers(saved, keys):
    matrix(saved, COVARIANCE, keys)
    data = described(saved, TOTAL + "scale = 1e-6")
    assert data.upper.covariance == pytest.approx(np.array([[0.27, 0.1], [0.1, 0.8]]))
    assert (data.lower, data.doubt, len(data.upper.doubted)) == (None, "total", 1)


def test_a_correlation_table_in_percent(saved):
    matrix(saved, {(0, 0): 100, (2, 0): -30, (2, 2): 100})
    data = described(saved, 'label = "stat"\ncorrelation_table = "matrix.yaml"\nscale = 0.01')
    assert data.upper.covariance[0, 1] == pytest.approx(-0.3 * STAT.prod() - 0.4 * 0.8)  # and lumi


@pytest.mark.parametrize(
    ("elements", "lines", "message"),
    [
        (COVARIANCE, TOTAL, "the values are in 'FB' and the matrix in 'ab^2'"),
        (COVARIANCE, TOTAL.replace("total", "stat") + "scale = 1e-6", "the table gives 0.1342"),
        (COVARIANCE, TOTAL.replace("covariance", "correlation"), "1 on its diagonal"),
        (COVARIANCE | {(0, 2): 9e5}, TOTAL, "means a correlation of 1.94"),
        ({(0, 0): 0.27, (2, 2): 0.8}, TOTAL, "no element for the bins '0 to 1' and '2 to .inf'"),
        (COVARIANCE, TOTAL.replace("matrix", "data"), "needs two independent variables"),
        (COVARIANCE, 'label = "lumi"\ncorrelation = 1', 'choose from "stat", "sys", "sys,lumi"'),
        (COVARIANCE, 'label = "sys"', 'give one of "correlation"'),
    ],
)
def test_a_bad_description_is_refused(saved, elements, lines, message):
    matrix(saved, elements)
    with pytest.raises(dubio.InputError, match=re.escape(message)):
        described(saved, lines)


def test_one_of_several_columns_must_be_chosen(saved):
    second = HEPDATA.partition("\ndependent_variables:\n")[2].replace("4.97", "5")
    with pytest.raises(dubio.InputError, match=r"2 columns \(1: SIG; 2: SIG\)"):
        read_contents(saved(HEPDATA + second))
    assert read_contents(saved('hepdata = "data.yaml"\ncolumn = 2', "a.toml")).rows[0].value == 5


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("4.97", "4,97", "row 1: \"value\" is '4,97'"),
        ("4.97", "4.9.7", "row 1: \"value\" is '4.9.7'"),
        ("3e-1", "small", "row 1: the error \"sys\" is 'small'"),
        ("symerror: 3e-1", "symerr: 3e-1", 'unknown key "symerr"'),
        ("3e-1", "0,3", "a decimal comma"),
        ("label: sys,", "label: total,", '"total" is 0.3, but the other errors add up to 0.422'),
        ("label: sys,", "label: stat,", 'two errors are labelled "stat"'),
        ("value: '-'", "value: 3", 'row 2: "error" is missing'),
        ("  - {value: '-'}\n", "", "'PT' has 3 entries for 2 values"),
    ],
)
def test_a_bad_hepdata_table_is_refused(saved, old, new, message):
    with pytest.raises(dubio.InputError, match=r"data\.yaml.*" + re.escape(message)):
        dubio.read(saved(HEPDATA.replace(old, new)))


def aliases(width, levels):
    return "a0: &a0 x\n" + "".join(
        f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * width}]\n" for i in range(levels)
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.yaml", aliases(9, 12), "with its aliases written out"),
        ("a.yaml", aliases(1, 5000), "nested deeper"),
        ("a.yaml", "&a [*a]", "refers to nothing"),
        ("a.yaml", "[" * 100, "nested deeper"),
        ("a.yaml", "[" * 10**6, "nest"),
        ("a.yaml", "- " * 10**6, "nested deeper"),
        ("a.yaml", "a: !!python/name:os.getcwd ''", "neither a HEPData table"),
        ("a.toml", "a = " + "[" * 10**6, "nested deeper"),
        ("a.toml", "a = " + "{a = " * 10**5, "nested deeper"),
        ("a.toml", "a" + '. "a".b' * 10**5 + " = 1", "nested deeper"),
        ("a.toml", "[a" + ".a" * 10**5 + "]", "nested deeper"),
        ("a.toml", "epsilon = 0x" + "f" * 10**5, "over 200 characters"),
    ],
    ids=lambda x: x[:12],
)
def test_a_file_past_the_limits_is_refused(saved, name, content, message):
    with pytest.raises(dubio.InputError, match=message):
        read_contents(saved(content, name))


def test_brackets_and_dots_in_text_are_not_nesting(saved):
    text = "[a." * 30
    lines = f"# {text}\ntitle = '''\n{text}'''\nunit = \"\\\"{text}\"\n"
    path = saved(lines + "measurement = [{ value = 1, error = 1 }]", "a.toml")
    assert read_contents(path).title == text
