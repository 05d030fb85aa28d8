import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import dubio
from dubio import ErrorOnError, Source
from dubio.io import files
from dubio.io.contents import Prediction
from dubio.io.correlations import as_matrix
from dubio.io.measurements import read_measurements
from dubio.io.toml_file import read_toml
from dubio.study.config import load_study

law = ErrorOnError.from_epsilon
VALUES, STAT = [1.0, 2.0, 4.0], np.array([0.3, 0.4, 0.5])
THREE = """measurement = [
  { label = "A", value = 1, stat = 0.3, group = "old" },
  { label = "B", value = 2, stat = 0.4, group = "old" },
  { label = "C", value = 4, stat = 0.5 },
]
"""
WHOLE = THREE.replace("stat", "error")
ONE = '[[measurement]]\nlabel = "A"\nvalue = 1\n'
MATRIX = [[1, 0.5, 0.2], [0.5, 1, 0.2], [0.2, 0.2, 1]]


def source(shifts="1", correlation='"full"', more="", name="scale"):
    return f'[[source]]\nname = "{name}"\nshifts = {shifts}\ncorrelation = {correlation}\n{more}\n'


def assert_same(found, expected):
    assert type(found) is type(expected)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-14)


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "data.toml").write_text(content, "utf-8")
        return tmp_path / "data.toml"

    return save


def test_a_file_without_sources_is_independent(saved):
    content = """title = "T"\nunit = "s"\ncaveats = "Careful."\nepsilon = 0.2
    measurement = [
      { value = 1, stat = 3, syst = { plus = 4, minus = -2 }, group = "x" },
      { value = 2, error = 1, epsilon = 0.4, group = "x" },
    ]
    prediction = [{ label = "P", value = 3 }, { label = "Q", value = 4, error = 1, epsilon = 0.3 }]
    """
    data = read_measurements(saved(content))
    assert_same(data.upper, dubio.independent([1, 2], [4, 1], law([0.2, 0.4]), stat=[3, 0]))
    assert_same(data.lower, dubio.independent([1, 2], [2, 1], law([0.2, 0.4]), stat=[3, 0]))
    assert (data.title, data.unit, data.caveats) == ("T", "s", ["Careful."])
    assert (data.labels, data.groups, data.parameters) == (["1", "2"], {"x": [0, 1]}, [])
    assert (data.doubt, data.epsilon) == ("syst", [0.2, 0.4])
    assert data.predictions == [Prediction("P", 3, 0, 0), Prediction("Q", 4, 1, 0.3)]
    total = read_measurements(saved(content), epsilon=0.1, doubt="total")
    assert_same(total.upper, dubio.independent([1, 2], [5, 1], law(0.1)))
    assert [prediction.epsilon for prediction in total.predictions] == [0, 0.1]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ('"none"', "none"),
        ("-0.25", -0.25),
        (str(MATRIX), MATRIX),
        ("[[1], [0.5, 1], [0.2, 0.2, 1]]", MATRIX),
        ('[["A", "B", 0.5], ["C", "A", 0.2], ["B", "C", 0.2]]', MATRIX),
        ('[["old", "old", 0.5], ["old", "C", 0.2]]', MATRIX),
        ('[[["old", "C"], ["old", "C"], 0.2], ["B", "A", 0.5]]', MATRIX),
        ('[["old", "old", [[1], [0.5, 1]]], ["old", "C", [[0.2], [0.2]]]]', MATRIX),
        ('[["old", "old", [[1, 0.4], [0.6, 1]]], ["C", "old", [[0.2, 0.2]]]]', MATRIX),
    ],
)
def test_the_forms_of_a_correlation(saved, written, meant):
    expected = [Source("scale", [1, -2, 3], meant, law(0.5))]
    assert_same(
        dubio.read(saved(THREE + source("[1, -2, 3]", written))),
        dubio.correlated(VALUES, np.diag(STAT**2), expected),
    )


@pytest.mark.parametrize(
    ("written", "meant"),
    [("2", [2, 2, 2]), ("{ C = -1, A = 2 }", [2, 0, -1]), ("{ C = 1, old = 3 }", [3, 3, 1])],
)
def test_the_forms_of_shifts(saved, written, meant):
    assert read_toml(saved(THREE + source(written))).sources[0].shifts.tolist() == meant


def test_a_sources_options_and_the_statistical_correlation(saved):
    content = f"stat_correlation = {MATRIX}\n{THREE}{source('1', '0.5', 'rank = 2')}"
    content += source("2", '"none"', "per_measurement = true\nepsilon = 0.2", "own")
    expected = [
        Source("scale", [1, 1, 1], 0.5, law(0.5), rank=2),
        Source("own", [2, 2, 2], "none", law(0.2), per_measurement=True),
    ]
    known = np.outer(STAT, STAT) * MATRIX
    assert_same(dubio.read(saved(content)), dubio.correlated(VALUES, known, expected))


def test_linked_errors_share_a_scale(saved):
    data = read_measurements(saved('error_correlation = [["A", "C", 0.5]]\n' + WHOLE))
    expected = [
        Source("error", [0, 0.4, 0], "none", law(0.5), per_measurement=True),
        Source("error of A, C", [0.3, 0, 0.5], [[1, 0, 0.5], [0, 1, 0], [0.5, 0, 1]], law(0.5)),
    ]
    assert_same(data.upper, dubio.correlated(VALUES, np.zeros((3, 3)), expected))
    assert (data.doubt, data.epsilon, data.lower) == ("total", 0.5, None)


@pytest.mark.parametrize(
    ("own", "given", "meant", "reported"),
    [
        ((0.2, 0.4), None, (0.2, 0.4), {"a": 0.2, "b": 0.4}),
        ((0.2, 0), None, (0.2, 0), 0.2),
        ((0.2, 0), 0.7, (0.7, 0), 0.7),
        ((0.2, 0.4), 0, (0, 0), 0),
        ((0, 0), 0.7, (0.7, 0.7), 0.7),
    ],
)
def test_the_callers_epsilon_replaces_what_is_doubted(saved, own, given, meant, reported):
    content = f"epsilon = {own[0]}\n{THREE}{source(name='a')}"
    content += source(more=f"epsilon = {own[1]}", name="b")
    data = read_measurements(saved(content), epsilon=given)
    sources = [Source(name, [1, 1, 1], "full", law(x)) for name, x in zip("ab", meant, strict=True)]
    assert_same(data.upper, dubio.correlated(VALUES, np.diag(STAT**2), sources))
    assert (data.doubt, data.epsilon) == ("syst", reported)


def test_doubting_the_total_of_correlated_measurements_needs_one_epsilon(saved):
    path = saved(THREE + source() + source(more="epsilon = 0.2", name="other"))
    with pytest.raises(dubio.InputError, match="give one with --epsilon"):
        dubio.read(path, doubt="total")
    data = read_measurements(path, epsilon=0.3, doubt="total")
    assert (data.doubt, data.epsilon) == ("total", 0.3)


def with_terms(*terms, top=""):
    rows = (f"{{ value = {y}, error = 1, {term} }}" for y, term in zip(VALUES, terms, strict=True))
    return f"{top}\nmeasurement = [{', '.join(rows)}]\n"


TWO_PARAMETERS = with_terms('measures = "b"', 'measures = "a"', "measures = { a = 1, b = -1 }")
LINE = with_terms("x = 0", "x = 2", "x = 3", top="polynomial = 1")


@pytest.mark.parametrize(
    ("content", "parameters", "design"),
    [
        (TWO_PARAMETERS, ["b", "a"], [[1, 0], [0, 1], [-1, 1]]),
        (LINE, ["c0", "c1"], [[1, 0], [1, 2], [1, 3]]),
        (with_terms(*['measures = "m"'] * 3), [], None),
    ],
)
def test_designs(saved, content, parameters, design):
    data = read_measurements(saved(content))
    assert data.parameters == parameters
    assert_same(data.upper, dubio.independent(VALUES, 1, law(0.5), design=design))


MANY = "[[measurement]]\nvalue = 1\nerror = 1\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no measurements"),
        ("measurement = [", "not valid TOML"),
        ("errors = [1, 2]", "run it with dubio study"),
        ("[[measurements]]\nvalue = 1", 'unknown key "measurements" (the keys are title'),
        ("measurement = [1]", '"measurement" has 1: it should be a table'),
        (ONE + "eror = 1", 'measurement 1 ("A"): unknown key "eror"'),
        (ONE, 'measurement 1 ("A"): give "error", or both'),
        (ONE + "error = 1\nstat = 1", 'give either "error", or'),
        (ONE + "error = nan", '"error" is nan: it should be a finite number'),
        (ONE + "error = -1", '"error" is -1: it should be greater than or equal to 0'),
        (ONE + 'error = "1"', "\"error\" is '1'"),
        (ONE + "error = 0", '"error" is 0; give a positive error'),
        (ONE + "error = { plus = 1 }", '"error": "minus" is missing'),
        (ONE + "error = { plus = 1, minus = 0 }", '"error" is 0 on one side'),
        (ONE + "stat = 1\nepsilon = 1\n" + source(), '"epsilon" applies to "error" or "syst"'),
        (ONE + source("1e200"), "the error is 1e+200; use a larger unit"),
        ("caveats = [{ a = 1 }]", "\"caveats\" has {'a': 1}: it should be text"),
        (ONE + source("0"), '"error" is missing'),
        (WHOLE.replace('"C"', '"A"'), 'measurement 3 ("A") has the name of measurement 1'),
        (THREE + source() * 2, 'source 2 ("scale") has the name of source 1'),
        (WHOLE + source(name="error"), 'source "error" is named like'),
        (THREE + '[[source]]\nname = "s"\nshifts = 1', 'source 1 ("s"): "correlation" is missing'),
        (THREE + source("[1, 2]"), '"shifts" has length 2 for 3 measurements'),
        (THREE + source("[1, inf, 2]"), '"shifts" has inf'),
        (THREE + source("{ D = 1 }"), "names 'D', which is no label or group; choose from old, A"),
        (THREE + source("{ old = 1, A = 2 }"), 'names "A" twice'),
        (THREE.replace('"C"', '"old"') + source("{ old = 1 }"), "a label and also a group"),
        (THREE + source("1", '"ful"'), '"correlation" is \'ful\'; give "none", "full"'),
        (THREE + source("1", "1.5"), "has 1.5; give a coefficient from −1 to 1"),
        (THREE + source("1", "true"), "has True; give a coefficient"),
        (THREE + source("1", "[[1, 0], [0, 1]]"), "has 2 rows; give 3"),
        (THREE + source("1", "[[1], [0, 1], [0, 1]]"), "row 3 has length 2; give 3"),
        (THREE + source("1", "[[1], [nan, 1], [0, 0, 1]]"), "row 2 has nan"),
        (THREE + source("1", '[["A", "B"]]'), "entry 1 is ['A', 'B']; give [label, label, ρ]"),
        (THREE + source("1", '[["A", "A", 0.5]]'), "with itself must be 1"),
        (THREE + source("1", '[["A", "B", 0.5], ["B", "A", 0.6]]'), "entry 1 has no effect"),
        (THREE + source("1", "[[1], [0.9, 1], [0.9, -0.9, 1]]"), "scale"),
        (THREE + source(more="per_measurement = true"), 'needs correlation = "none"'),
        ("stat_correlation = 0.5\n" + WHOLE, 'no measurement has "stat"'),
        ("error_correlation = 0.5\n" + WHOLE.replace("0.5", "0.5, epsilon = 1"), "give them one ε"),
        (with_terms('measures = "a"', 'note = ""', 'note = ""'), '2: "measures" is missing'),
        (LINE.replace("polynomial = 1", ""), '"x" needs a degree'),
        (LINE.replace("polynomial = 1", "polynomial = 3"), "3 measurements cannot fix 4"),
        (LINE + '[[prediction]]\nlabel = "P"\nvalue = 1', "a prediction is for one parameter"),
        pytest.param(MANY * 2001, "the limit is 2000", id="independent"),
        pytest.param(MANY * 301 + source(), "the limit is 300", id="correlated"),
        pytest.param(MANY + source() * 501, "the limit is 500", id="sources"),
        pytest.param(MANY.replace("1", "nan") * 50, "and 96 more", id="problems"),
    ],
)
def test_a_bad_file_is_refused_in_one_line(saved, content, message):
    with pytest.raises(dubio.InputError, match=r"^.*data\.toml: .*" + re.escape(message) + ".*$"):
        read_measurements(saved(content))


@pytest.mark.parametrize("name", ["example:kaon-mass", "example:w-mass"])
def test_measurements_are_not_a_study(name):
    with pytest.raises(dubio.InputError, match="run it with dubio combine"):
        load_study(name)


def test_the_manuals_files_are_valid(saved):
    manual = (Path(__file__).parents[1] / "docs/files.md").read_text("utf-8")
    whole_files = [x for x in re.findall("```toml\n(.*?)```", manual, re.S) if "value" in x]
    assert [read_measurements(saved(x)).upper.size for x in whole_files] == [2, 3]


def least_squares(name):
    """Return the mean, its error and χ² from a shipped file's figures, all taken as exact."""
    contents = read_toml(f"example:{name}")
    values, size = np.array([row.value for row in contents.rows]), len(contents.rows)
    parts = [(x.shifts, as_matrix(x.correlation, size)) for x in contents.sources]
    for kind in ("error", "stat", "syst"):
        parts.append((contents.errors(kind).mean(0), contents.correlations.get(kind, np.eye(size))))
    inverse = np.linalg.inv(sum(np.outer(x, x) * (rho + rho.T) / 2 for x, rho in parts))
    mean = (inverse @ values).sum() / inverse.sum()
    return mean, inverse.sum() ** -0.5, (values - mean) @ inverse @ (values - mean)


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("w-mass", "80390.24 5.81 40.85"),
        ("muon-g-2", "2071.5 14.41 0.08"),
        ("muon-g-2-pipi", "366.812 1.115 29.96"),
        ("s8", "0.8091 0.0073 6.06"),
        ("top-mass", "172.5134 0.3293 7.564"),
        ("newton-g-correlated", "6.6743004 0.0000379 195.68"),
    ],
)
def test_the_shipped_files_give_their_check_values(name, printed):
    for found, expected in zip(least_squares(name), printed.split(), strict=True):
        assert f"{found:.{len(expected.partition('.')[2])}f}" == expected
    assert read_measurements(f"example:{name}").caveats


def test_the_bottles_give_the_pdgs_neutron_lifetime():
    data = read_measurements("example:neutron-lifetime", doubt="total")
    bottles = data.groups["bottle"]
    columns = (data.upper.values, data.upper.errors, data.lower.errors)
    average = dubio.pdg_average(*(column[bottles] for column in columns))
    assert (average.mean, average.scale_factor) == pytest.approx((878.34745, 1.81153), abs=1e-5)


def test_examples_are_listed_under_their_command_without_jax():
    command = [sys.executable, "-X", "importtime", "-m", "dubio", "examples"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    commands = {name: verb for verb, name in re.findall(r"dubio (\w+) example:(\S+)", done.stdout)}
    assert commands.keys() == files.examples().keys()
    assert [commands[x] for x in ("kaon-mass", "top-mass")] == ["combine"] * 2
    assert commands["under-coverage"] == "study"
    assert "jax" not in done.stderr
