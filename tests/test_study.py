import json
import re
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from scipy import stats

import dubio
from dubio.study import methods, plan, run
from dubio.study.config import Study, load_study
from dubio.study.stored_model import are_alike, as_stored, from_stored


def finished(**settings):
    return run.run_study(Study(**{"seed": 1, "widths": 0} | settings))


def results(**settings):
    return finished(**settings).results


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
    for row in results(errors=[2.0], epsilon=0.5, cl=0.9, toys=20_000, widths=15):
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
    errors, names = np.linspace(1, 2, 5).tolist(), ["pdg", "wilks", "bartlett", "toys"]
    for row in results(errors=errors, epsilon=0.5, cl=[0.6827, 0.9545], methods=names, toys=30_000):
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


def test_results_do_not_depend_on_the_size_of_the_shards():
    settings = {
        "errors": [2.0],
        "shape": 1.3,
        "rate": 0.6,
        "cl": 0.9,
        "methods": ["wilks", "toys"],
        "toys": 3000,
        "widths": 15,
    }
    whole = results(**settings)
    for first, second in zip(whole, results(**settings, shard_toys=700), strict=True):
        assert first.pop("method") == second.pop("method")
        assert first == pytest.approx(second, rel=1e-12)


def test_a_method_is_one_function_and_its_failures_are_counted_and_replayed(monkeypatch):
    def fragile(models, levels):
        values = np.where(models.values[:, 0] > 2, np.nan, models.values[:, 0])
        reach = 2 * stats.norm.ppf((1 + levels[:, None]) / 2)
        return values, values[None] - reach, values[None] + reach

    monkeypatch.setitem(methods.METHODS, "pdg", methods.from_intervals(fragile, 1))
    study = finished(
        errors=[2.0], methods="pdg", cl=0.9, alternatives=100, toys=3000, widths=15, shard_toys=700
    )
    truth = dubio.independent([0], 2, dubio.ErrorOnError(1, 1))
    values = dubio.simulate(1, truth, 0, 3000).values[:, 0]
    bad, (row,), (power,) = np.flatnonzero(values > 2), study.results, study.power
    assert (row["failed"], row["toys"]) == (len(bad), 3000)
    assert row["coverage"] == np.mean((values <= 2) & (values > -2 * 1.644854))
    assert power["power"] == pytest.approx(1 - len(bad) / 3000)
    failure = study.failures[0]
    assert (failure["status"], failure["count"]) == ("not_finite", len(bad))
    assert failure["first_toys"] == bad[:10].tolist()
    replay = study.replay(failure["first_toys"][3])
    assert replay.model.values == pytest.approx([values[bad[3]]], rel=1e-14)
    assert replay.row["pdg_status"] == dubio.Status.NOT_FINITE
    with pytest.raises(dubio.InputError, match="from 0 to 2999"):
        study.replay(3000)


def test_the_power_of_one_measurement_follows_the_noncentral_t():
    reach = {
        "wilks": np.sqrt(2 * np.expm1(stats.chi2.ppf(0.9, 1) / 3)),
        "posterior": stats.t.ppf(0.95, 2),
        "toys": stats.t.ppf(0.95, 2),
    }
    study = finished(errors=[2.0], cl=0.9, methods=[*reach], alternatives=[-3, 6], toys=3000)
    assert len(study.power) == 6
    for row in study.power:
        law, end = stats.nct(2, row["alternative"] / 2), reach[row["method"]]
        assert row["power"] == pytest.approx(
            law.sf(end) + law.cdf(-end), abs=3 * row["power_error"]
        )
    assert len(study.plot().axes) == 2


def test_a_stored_model_is_the_same_model():
    for name in ("top-mass", "newton-g-correlated", "w-mass", "neutron-lifetime", "kaon-mass"):
        model = dubio.read(f"example:{name}")
        again = from_stored(json.loads(json.dumps(as_stored(model))))
        assert are_alike(as_stored(again), as_stored(model))
        for first, second in zip(jax.tree.leaves(again), jax.tree.leaves(model), strict=True):
            assert np.allclose(first, second, rtol=1e-12, atol=1e-13 * np.abs(second).max())


def test_a_data_file_is_read_once(tmp_path):
    (tmp_path / "data.csv").write_text("value,stat,syst\n1,2,1\n5,3,1\n")
    (tmp_path / "study.toml").write_text('data = "data.csv"')
    study = load_study(str(tmp_path / "study.toml"))
    (tmp_path / "data.csv").unlink()
    assert plan.Plan.of(study).model.stat.tolist() == [2, 3]


def test_errors_and_epsilon_come_from_a_data_file_beside_the_study(tmp_path):
    (tmp_path / "data.csv").write_text("value,error,epsilon\n1,2,0.3\n5,3,0.3\n")
    (tmp_path / "study.toml").write_text('data = "data.csv"\ntoys = 1e6\n', "utf-8-sig")
    study = load_study(str(tmp_path / "study.toml"))
    assert (study.errors, study.epsilon, study.toys) == ([2, 3], [0.3], 10**6)


@pytest.mark.parametrize("name", ["under-coverage", "misjudged-epsilon", "five-sigma", "power"])
def test_the_shipped_studies_load(name):
    assert plan.Plan.of(load_study(f"example:{name}")).shard_count >= 3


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
        ("errors = [1]\ntail = -1", '"tail" has -1'),
        ("errors = [1]\nsampling = 'plain'", '"sampling" goes with "tail"'),
        ("errors = [1]\ntail = 9\nalternatives = 1", '"alternatives" need "methods"'),
        ("errors = [1]\nper_toy = true\nshard_toys = 1e7", "1,048,576 at most"),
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
    (row,) = results(**settings, parameter="c1", toys=4000, widths=15)
    assert row["coverage"] == pytest.approx(0.6827, abs=3 * row["coverage_error"])
    assert row["median_width"] == pytest.approx(2 * 2 / 2**0.5, rel=1e-4)
    with pytest.raises(dubio.InputError, match="choose from c0, c1"):
        results(**settings)


@pytest.mark.slow
def test_power_tail_and_replay_of_a_line_without_doubt_are_gaussian(tmp_path):
    rows = "".join(f"[[measurement]]\nvalue = 0\nerror = 2\nx = {x}\n" for x in (0, 1, 2))
    (tmp_path / "line.toml").write_text("polynomial = 1\n" + rows)
    settings = {"data": str(tmp_path / "line.toml"), "parameter": "c0", "epsilon": 0.0}
    study = finished(**settings, methods=["wilks", "toys"], alternatives=2, tail=25, toys=4000)
    error = 2 * np.sqrt(5 / 6)
    for row in study.power:
        expected = stats.norm.cdf(2 / error - 1) + stats.norm.cdf(-2 / error - 1)
        assert row["power"] == pytest.approx(expected, abs=3 * row["power_error"])
    (tail,) = study.tails
    assert tail["p_value"] == pytest.approx(stats.chi2.sf(25, 1), abs=3 * tail["p_value_error"])
    assert tail["p_value_error"] < 0.2 * tail["p_value"]
    replay = study.replay(77)
    for model, q in ((replay.model, replay.row["q"]), (replay.tail_model, replay.row["tail_q"])):
        assert (np.polyfit([0, 1, 2], model.values, 1)[1] / error) ** 2 == pytest.approx(q)


@pytest.mark.slow
def test_the_hierarchical_methods_are_the_verbs_on_each_experiment():
    names = ["hyperprior", "added_variance", "profiled_epsilon", "profiled_variance"]
    errors, law = [1.0, 1.5, 2.0, 3.0], dubio.ErrorOnError(1, 1)
    rows = results(errors=errors, epsilon=0.5, methods=names, cl=[0.5, 0.9], toys=15, widths=15)
    toys = dubio.simulate(1, dubio.independent(np.zeros(4), errors, law), 0, 15)
    models = dubio.with_hyperprior(toys), dubio.with_added_variance(toys)
    found = [dubio.posterior(x).interval(0.9) for x in models]
    found += [dubio.interval(x, 0.9, toys=2000) for x in models]
    for row, ends, tolerance in zip(rows[1::2], found, (1e-6, 1e-6, 0.15, 0.15), strict=True):
        assert (row["cl"], row["failed"]) == (0.9, 0)
        assert row["median_width"] == pytest.approx(np.median(ends.upper - ends.lower), tolerance)
        covered = np.mean((ends.lower <= 0) & (ends.upper >= 0))
        assert row["coverage"] == pytest.approx(covered, abs=tolerance)


@pytest.mark.slow
def test_each_experiment_has_posterior_draws_of_its_own():
    source = dubio.Source("shared", [1.0, 2.0], "full", dubio.ErrorOnError(1, 1))
    same = dubio.correlated(np.zeros((2, 2)), np.eye(2), [source])
    part = SimpleNamespace(
        models=lambda: same,
        inner_words=lambda: np.array([[1, 2], [1, 3]], np.uint32),
        once=lambda _, compute: compute(),
        levels=np.array([0.68]),
        truth=same,
        count=2,
    )
    ((first, second),) = methods.METHODS["posterior"].widths(part)
    assert 0 < abs(first / second - 1) < 0.1


def test_a_large_grid_has_the_results_of_a_small_one():
    settings = {"errors": [1.0, 2.0], "methods": "weighted_mean", "toys": 200, "shard_toys": 100}
    large = results(epsilon=np.linspace(0.5, 1, 65).tolist(), **settings)
    np.testing.assert_equal(large[0], results(epsilon=0.5, **settings)[0])
