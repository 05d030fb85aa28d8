"""The parts of `dubio combine` that need no compiling."""

import numpy as np
import pytest
from rich.console import Console

import dubio
from dubio.combining import comparisons
from dubio.fitting import asymmetric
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


def test_a_parameters_name_in_a_title_stays_text():
    console = Console()
    with console.capture() as printed:
        console.print(table(["m[/top]\x1b"], []))
    assert r"m[/top]\x1b" in printed.get()
