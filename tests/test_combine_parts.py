"""The parts of `dubio combine` that need little compiling."""

import types

import numpy as np
import pytest
from rich.console import Console

import dubio
from dubio.combining import comparisons, verb
from dubio.fitting import asymmetric
from dubio.inference.ties import tied_fit
from dubio.io.measurements import read_measurements
from dubio.report.text import table


@pytest.mark.parametrize(("name", "count"), [("muon-g-2", 2), ("neutron-lifetime", 3), ("s8", 1)])
def test_each_pair_of_groups_and_each_prediction_gets_a_model(name, count):
    data = read_measurements(f"example:{name}")
    pairs, (apart,), _ = comparisons.comparisons(data, data.upper)
    assert (len(pairs), apart.batch_shape, apart.parameter_shape) == (count, (count,), (2,))
    assert np.all(apart.is_valid)
    if data.predictions:
        assert apart.values[:, -1].tolist() == [1810, 2033]
        assert apart.total_errors[:, -1].tolist() == [43, 62]


def test_a_scan_over_a_correlation_says_what_it_changes_and_refuses_the_impossible():
    data = read_measurements("example:w-mass")
    points, (note,) = comparisons.correlation_scan(data, "syst", [0, 1])
    assert [varied.upper.sources[1].rank.item() for _, varied in points] == [9, 1]
    assert "one scale for all" in note
    with pytest.raises(dubio.InputError, match=r"at -0\.2: .* from -0\.125 to 1"):
        comparisons.correlation_scan(data, "syst", [0, -0.2])


def test_asymmetric_totals_keep_what_the_measurements_share(tmp_path):
    (tmp_path / "data.toml").write_text(
        "measurement = [{value = 1, stat = 1, syst = {plus = 3, minus = 1}},"
        "{value = 2, stat = 1}]\n"
        'source = [{name = "shared", shifts = 2, correlation = "full"}]'
    )
    data = read_measurements(tmp_path / "data.toml", doubt="total")
    mixed = asymmetric._mixed(data.upper, data.lower, np.full(2, 0.25))
    np.testing.assert_allclose(mixed.covariance, [[8, 4], [4, 5]])


def test_a_shared_asymmetric_source_gives_one_model_whatever_is_doubted(tmp_path, monkeypatch):
    def least_squares(model):  # the fit at ε = 0
        weights = np.linalg.solve(model.covariance, np.ones(model.size))
        return types.SimpleNamespace(mu=weights @ model.values / weights.sum())

    monkeypatch.setattr(asymmetric, "fit", least_squares)
    errors = "[{symerror: 1, label: stat}, {asymerror: {plus: %s, minus: -%s}, label: sys}]"
    rows = (f"{{value: {y}, errors: {errors % (a, b)}}}" for y, a, b in ((1, 3, 1), (5, 1, 2)))
    (tmp_path / "table.yaml").write_text(
        f"dependent_variables: [{{header: {{name: y}}, values: [{', '.join(rows)}]}}]"
    )
    path = tmp_path / "data.toml"
    path.write_text('hepdata = "table.yaml"\nerror = [{label = "sys", correlation = "full"}]')
    syst, total = (dubio.read(path, epsilon=0, doubt=x).covariance for x in ("syst", "total"))
    np.testing.assert_allclose(total, syst, rtol=1e-9)
    assert total[0, 1] ** 2 == pytest.approx((total[0, 0] - 1) * (total[1, 1] - 1))
    (source,) = dubio.read(path, epsilon=0.3, doubt="total").doubted
    assert source.name == "linked total 1"


def test_a_second_maximum_as_high_is_named():
    def notes(errors, epsilon, values=(0.0, 10.0)):
        model = dubio.independent(values, errors, dubio.ErrorOnError.from_epsilon(epsilon))
        best = float(dubio.fit(model).mu)
        return best, verb._tie(model, best)

    best, (note,) = notes([1.0, 1.0], [0.5, 0.5])
    assert abs(best - 5) == pytest.approx(23**0.5)  # where μ (10 − μ) = ν = 2
    assert note.startswith(f"{10 - best:.2f} fits as well")
    assert not notes([1.0, 1.001], [0.5, 0.5])[1]
    assert not notes([1.0, 1.0], [0.5, 0.4])[1]
    assert not notes([1.0, 1.0], [0.5, 0.5], (0.0, 1.0))[1]


def test_equal_doubted_errors_tie_whatever_the_known_ones():
    model = dubio.independent([0.0, 10.0], 1.0, dubio.ErrorOnError(1, 1), stat=[1.0, 0.1])
    best = float(dubio.fit(model).mu)
    other = float(tied_fit(model, best))
    assert abs(other - best) > 5
    assert dubio.log_likelihood(model, other) == pytest.approx(dubio.log_likelihood(model, best))


def test_a_parameters_name_in_a_title_stays_text():
    console = Console()
    with console.capture() as printed:
        console.print(table(["m[/top]\x1b"], []))
    assert r"m[/top]\x1b" in printed.get()
