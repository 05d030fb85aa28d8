import re

import numpy as np
import pytest
from scipy import stats

import dubio
from dubio.study import run
from dubio.study.config import Study, load_study
from dubio.study.methods import Outcome
from dubio.study.tally import Tally


def results(**settings):
    return run.run_study(Study(seed=1, **settings))


@pytest.fixture(autouse=True)
def _few_widths(monkeypatch):
    monkeypatch.setattr(run, "WIDTH_EXPERIMENTS", 15)


def test_one_measurement_has_known_coverage_and_width():
    wilks = np.sqrt(2 * np.expm1(stats.chi2.ppf(0.9, 1) * np.array([1, 1.75]) / 3))
    exact = stats.t.ppf(0.95, 2)
    reach = {
        "weighted_mean": 1.644854,
        "pdg": 1.644854,
        "wilks": wilks[0],
        "bartlett": wilks[1],
        "posterior": exact,
        "toys": exact,
    }
    errors = dubio.simulate(1, dubio.independent([0], 2, dubio.ErrorOnError(1, 1)), 0, 15).errors
    for row in results(errors=[2.0], epsilon=0.5, cl=0.9, toys=20_000):
        half_width = reach.pop(row["method"])
        assert (row["toys"], row["failed"]) == (20_000, 0)
        assert row["coverage"] == pytest.approx(
            2 * stats.t.cdf(half_width, 2) - 1, abs=3 * row["coverage_error"]
        )
        assert row["coverage_error"] == pytest.approx(
            np.sqrt(row["coverage"] * (1 - row["coverage"]) / 20_000), rel=0.01
        )
        assert abs(row["bias"]) < 3 * row["bias_error"]
        assert row["bias_error"] == pytest.approx(2 * np.sqrt(np.pi / 2 / 20_000), rel=0.25)
        tolerance = 0.1 if row["method"] == "toys" else 1e-6
        assert row["median_width"] == pytest.approx(
            2 * half_width * np.median(errors), rel=tolerance
        )
    assert not reach


def test_only_the_calibrated_interval_covers_in_cowans_ensemble():
    errors, methods = np.linspace(1, 2, 5).tolist(), ["pdg", "wilks", "bartlett", "toys"]
    for row in results(
        errors=errors, epsilon=0.5, cl=[0.6827, 0.9545], methods=methods, toys=30_000
    ):
        if row["method"] == "toys":
            assert row["coverage"] == pytest.approx(row["cl"], abs=0.015)
        else:
            assert row["coverage"] < row["cl"] - 0.03


def test_the_assumed_epsilon_is_what_the_methods_use():
    rows = results(
        errors=[2.0],
        epsilon=[0.0, 0.5],
        assumed_epsilon=[0.0, 0.5],
        methods="posterior",
        toys=20_000,
    )
    laws = {0: stats.norm, 0.5: stats.t(2)}
    assert len(rows) == 4
    for row in rows:
        expected = 2 * laws[row["epsilon"]].cdf(laws[row["assumed_epsilon"]].ppf(1.6827 / 2)) - 1
        assert row["coverage"] == pytest.approx(expected, abs=3 * row["coverage_error"])


def test_results_do_not_depend_on_the_size_of_the_parts(monkeypatch):
    settings = {
        "errors": [2.0],
        "shape": 1.3,
        "rate": 0.6,
        "cl": 0.9,
        "methods": ["wilks", "toys"],
        "toys": 3000,
    }
    whole = results(**settings)
    monkeypatch.setattr(run, "_NUMBERS_PER_PART", 2**17)
    for first, second in zip(whole, results(**settings), strict=True):
        assert first.pop("method") == second.pop("method")
        assert first == pytest.approx(second, rel=1e-12)


def test_a_failed_experiment_is_counted_and_covers_nothing():
    tally = Tally(levels=1, scale=1.0)
    tally.add(Outcome(np.array([0.1, np.nan, -0.1, np.nan]), np.ones((1, 4))))
    summary = tally.summary(0)
    assert (summary["toys"], summary["failed"], summary["coverage"]) == (4, 2, 0.5)


def test_errors_and_epsilon_come_from_a_data_file_beside_the_study(tmp_path):
    (tmp_path / "data.csv").write_text("value,error,epsilon\n1,2,0.3\n5,3,0.3\n")
    (tmp_path / "study.toml").write_text('data = "data.csv"\ntoys = 1e6\n', "utf-8-sig")
    study = load_study(str(tmp_path / "study.toml"))
    assert (study.errors, study.epsilon, study.toys) == ([2, 3], [0.3], 10**6)


@pytest.mark.parametrize("name", ["under-coverage", "misjudged-epsilon"])
def test_the_shipped_studies_load(name):
    assert len(load_study(f"example:{name}").grid()) >= 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("errors = [1]\nepsilom = 0.5", 'unknown key "epsilom"'),
        ("errors = [1, 0]", '"errors" has 0'),
        ("errors = [1, nan]", '"errors" has nan'),
        ("errors = []", '"errors" is []'),
        ("errors = [1]\nepsilon = -0.5", '"epsilon" has -0.5'),
        ("errors = [1]\ncl = 95", '"cl" has 95'),
        ("errors = [1]\ncl = 0.999999", "toys calibrate"),
        ("errors = [1]\ntoys = true", '"toys" is True'),
        ('errors = [1]\nmethods = ["minos"]', "\"methods\" has 'minos'"),
        ("errors = [1]\nshape = 1", '"shape" with "rate"'),
        ("epsilon = 1", '"errors" or "data"'),
        ("errors = [1", "not valid TOML"),
    ],
)
def test_a_bad_study_names_the_key(tmp_path, content, message):
    (tmp_path / "study.toml").write_text(content)
    with pytest.raises(dubio.InputError, match=r"study\.toml.*" + re.escape(message)):
        load_study(str(tmp_path / "study.toml"))


def test_the_calibrated_interval_covers_with_known_errors():
    wilks, toys = results(errors=[1.0] * 3, stat=0.3, methods=["wilks", "toys"], toys=10_000)
    assert wilks["coverage"] == pytest.approx(0.501, abs=0.015)
    assert toys["coverage"] == pytest.approx(0.6827, abs=0.02)


def test_a_study_of_one_parameter_of_a_line_is_exact_without_doubt(tmp_path):
    rows = "".join(f"[[measurement]]\nvalue = 0\nerror = 2\nx = {x}\n" for x in (-1, 0, 1))
    (tmp_path / "line.toml").write_text("polynomial = 1\n" + rows)
    settings = {"data": str(tmp_path / "line.toml"), "epsilon": 0.0, "methods": ["weighted_mean"]}
    (row,) = results(**settings, parameter="c1", toys=4000)
    assert row["coverage"] == pytest.approx(0.6827, abs=3 * row["coverage_error"])
    assert row["median_width"] == pytest.approx(2 * 2 / 2**0.5, rel=1e-4)
    with pytest.raises(dubio.InputError, match="choose from c0, c1"):
        results(**settings)
